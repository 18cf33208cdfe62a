"""Traces the PIDs that NVML lists to their containers."""

import contextlib
import math
from collections.abc import Iterator

from agent.host.kernel import Kernel
from agent.model.seen import Gap, GpuUse, Process
from agent.observe.containers import Containers
from agent.phrases import listing

Pids = dict[str, tuple[int, ...]]  # by GPU


class GpuUsers:
    def __init__(self, kernel: Kernel, containers: Containers) -> None:
        self._kernel = kernel
        self._containers = containers
        self._pids: Pids = {}
        self._asked_at = math.inf
        self._newborn: set[int] = set()  # younger than the reading, which may mean another
        self._processes: dict[int, Process] = {}
        self._foreign_ids: set[str] = set()  # of containers that are not this engine's
        self._found: set[int] = set()
        self._missing: set[int] = set()  # once, it may just have ended
        self._hidden: set[int] = set()  # twice, it is there but out of sight

    def needs_second_reading(self) -> bool:
        self._trace()
        return self._missing != self._hidden or bool(self._newborn)

    @property
    def fully_traced(self) -> tuple[str, ...]:
        untraced = self._hidden | self._newborn
        return tuple(gpu for gpu, pids in self._pids.items() if untraced.isdisjoint(pids))

    @property
    def gap(self) -> Gap | None:
        if not self._hidden:
            return None
        return Gap(
            "nvml",
            f"NVML lists PID {listing(sorted(self._hidden))}, which the agent cannot see.",
            "Run it as root in the host's PID namespace. If it does, a process has left its "
            "context to a child: find that with `fuser -v /dev/nvidia*`.",
        )

    def take_reading(self, pids: Pids, asked_at: float = math.inf) -> None:
        self._pids, self._asked_at, self._newborn = pids, asked_at, set()
        is_same = self._kernel.still_has_its_pid
        self._processes = {pid: known for pid, known in self._processes.items() if is_same(known)}
        listed = {pid for each in pids.values() for pid in each}
        self._found = {pid for pid in listed if pid in self._found or self._kernel.exists(pid)}
        self._hidden = (listed - self._found) & self._missing
        self._missing = listed - self._found

    def forget_owners(self) -> None:
        self._processes.clear()
        self._foreign_ids.clear()

    def uses(self) -> Iterator[GpuUse]:
        self._trace()
        for gpu, pids in self._pids.items():
            for process in filter(None, map(self._processes.get, pids)):
                yield GpuUse(gpu, process.pid, process.name, self._owner(process))

    def _trace(self) -> None:
        self._processes = {pid: known for pid in self._found if (known := self._identify(pid))}

    def _identify(self, pid: int) -> Process | None:
        """None for a process that has ended since NVML listed it."""
        known = self._processes.get(pid)
        if known is not None and self._owner(known):
            return known
        with contextlib.suppress(PermissionError):  # hidepid; the lack of root is reported
            process = self._kernel.process(pid)
            if process is not None and process.born > self._asked_at:
                self._newborn.add(pid)
                return None
            if process is None or self._owner(process) or self._containers.engine is None:
                return process
            if self._foreign_ids.issuperset(process.container_ids):
                return process
            # Its container may be so new that the start event has yet to arrive.
            self._containers.update(process.container_ids)
            if not self._owner(process):
                self._foreign_ids.update(process.container_ids)
            return process if self._kernel.is_alive(pid) else None
        return None

    def _owner(self, process: Process) -> str:
        """The outermost container that this engine knows, as Docker can run inside Docker."""
        return next((key for key in process.container_ids if key in self._containers.by_id), "")
