"""Traces the PIDs that NVML lists to their containers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from agent.host.kernel import Kernel
from agent.model.phrases import listing
from agent.model.snapshot import GpuUse, NvmlReading, Process, SourceFailure
from agent.observe import foreign_pids
from agent.observe.containers import Containers


@dataclass(slots=True)
class _User:
    process: Process
    container: str = ""
    by_exec: bool = False
    uses: dict[str, GpuUse] = field(default_factory=dict)  # by UUID, so that each is made once

    def use_of(self, gpu: str) -> GpuUse:
        if gpu not in self.uses:
            pid, name = self.process.pid, self.process.name
            uid = None if self.container else self.process.uid
            self.uses[gpu] = GpuUse(gpu, pid, name, self.container, self.by_exec, uid)
        return self.uses[gpu]


class GpuUsers:
    """Works out which process, in which container, uses each GPU.

    `trace` does the work, and leaves its result in `uses`, `fully_traced` and `failure`.
    """

    def __init__(self, kernel: Kernel, containers: Containers) -> None:
        self._kernel = kernel
        self._containers = containers
        self._reading = NvmlReading()
        self._stamps: dict[int, int | None] = {}  # of every listed PID, at the reading
        self._users: dict[int, _User] = {}
        self._other_engines: set[str] = set()  # the ids of containers that are not this engine's
        self._newborn: set[int] = set()  # younger than the reading, which may mean another
        self._missing: set[int] = set()  # once, it may just have ended
        self._hidden: set[int] = set()  # twice, it is there but out of sight
        self._never_seen: set[int] = set()  # missing, and not there at the reading before either
        self._doubt: SourceFailure | None = None
        self.uses: tuple[GpuUse, ...] = ()
        self.fully_traced: tuple[str, ...] = ()
        self.failure: SourceFailure | None = None

    @property
    def needs_second_reading(self) -> bool:
        """Tells whether a PID has just gone missing, or is younger than the reading."""
        return self._missing != self._hidden or bool(self._newborn)

    def take_reading(self, reading: NvmlReading) -> None:
        """Takes in NVML's new lists, and notes which PIDs are missing. Call `trace` next."""
        before = self._stamps
        stamps = {pid: self._kernel.stamp(pid) for pids in reading.pids.values() for pid in pids}
        self._reading, self._stamps, self._newborn = reading, stamps, set()
        self._users = {
            pid: user for pid, user in self._users.items() if stamps.get(pid) == before[pid]
        }
        missing = {pid for pid, stamp in stamps.items() if stamp is None}
        self._hidden, self._missing = missing & self._missing, missing
        self._never_seen = {pid for pid in missing if before.get(pid) is None}

    def forget_changed(self) -> None:
        """Forgets the processes that were renamed or moved, as no event tells of that."""
        is_unchanged = self._kernel.is_unchanged
        self._users = {pid: user for pid, user in self._users.items() if is_unchanged(user.process)}
        self._other_engines.clear()

    def trace(self) -> None:
        """Finds the container of each listed PID, and may ask Docker to do so.

        It reads /proc only for a process that is new, or has no container.
        """
        users, live = self._users, self._containers.by_id
        for pid, stamp in self._stamps.items():
            if stamp is None or (pid in users and users[pid].container in live):
                continue
            users.pop(pid, None)
            with contextlib.suppress(PermissionError):  # hidepid; the lack of root is reported
                if user := self._identify(pid):
                    users[pid] = user
        untraced = self._hidden | self._newborn
        lists = self._reading.pids
        self.uses = tuple(self._uses())
        self.fully_traced = tuple(gpu for gpu, pids in lists.items() if untraced.isdisjoint(pids))
        self.failure = self._hidden_failure()
        if not self._kernel.in_initial_pid_namespace:
            self._withhold_foreign_pids()

    def _identify(self, pid: int) -> _User | None:
        """Returns a PID's process and container, or None if it has ended since NVML listed it."""
        process = self._kernel.process(pid)
        if process is None:
            return None
        if process.born > self._reading.asked_at:
            self._newborn.add(pid)
            return None
        may_be_ours = not self._other_engines.issuperset(process.container_ids)
        if not self._owner(process) and may_be_ours and self._containers.engine is not None:
            # Its container may be so new that the start event has yet to arrive.
            self._containers.look_up(process.container_ids)
            if not self._owner(process):
                self._other_engines.update(process.container_ids)
            if not self._kernel.is_alive(pid):
                return None
        if owner := self._owner(process):
            return _User(process, owner, self._kernel.is_exec(pid, self._containers.by_id[owner]))
        return _User(process)

    def _owner(self, process: Process) -> str:
        """Returns the outermost container that this engine knows, as Docker can run in Docker."""
        return next((key for key in process.container_ids if key in self._containers.by_id), "")

    def _uses(self) -> Iterator[GpuUse]:
        for gpu, pids in self._reading.pids.items():
            for user in filter(None, map(self._users.get, pids)):
                if user.container or not user.process.is_cuda_test:
                    yield user.use_of(gpu)

    def _hidden_failure(self) -> SourceFailure | None:
        if not self._hidden:
            return None
        return SourceFailure(
            "nvml",
            f"NVML lists PID {listing(sorted(self._hidden))}, which the agent cannot see.",
            "Run it as root. If it is, a process has left its context to a child: find that "
            "with `fuser -v /dev/nvidia*`.",
        )

    def _withhold_foreign_pids(self) -> None:
        containers = self._containers
        evidence = foreign_pids.Evidence(
            self.uses, self._reading.gpus, containers.by_id, containers.nodes_seen, self._hidden
        )
        self._doubt = foreign_pids.doubt(self._doubt, evidence)
        self.failure = self._doubt if self._stamps else None  # an empty list needs no tracing
        # The next reading tells whether a PID that was never seen is foreign, or has ended.
        if self.failure or self._never_seen:
            self.uses, self.fully_traced = (), ()
