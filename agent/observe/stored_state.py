"""Reads what a snapshot tells of the past: stored state, the kernel log and failed tasks."""

import time
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from typing import TypeVar

from agent.allocation.assignment import variable_for
from agent.allocation.formats import Fates, Waiter
from agent.allocation.waiting import AWAITS_CLEARANCE
from agent.config.schema import Config
from agent.gate import waiters
from agent.gpus import health
from agent.host import gate
from agent.host.kernel import Kernel
from agent.host.machine import Docker
from agent.host.state_files import Stores
from agent.host.store import Store
from agent.model.health import Overruled
from agent.model.snapshot import FailedStart, Gpu, SeenGpus, Snapshot, SourceFailure, WaitingTask
from agent.model.stored import Cordons, KeptXids, KnownCards, Ledger, Pause
from agent.observe import failed_starts
from agent.observe.crashes import Crashes
from agent.setup.runtime import gate_is_on
from agent.util.durations import LONGEST
from agent.util.errors import NoAnswerError

T = TypeVar("T")
_WORTH_A_FINDING = 60.0


class StoredState:
    """Adds stored state to snapshots. A file that cannot be read becomes a source failure."""

    def __init__(self, stores: Stores, kernel: Kernel) -> None:
        self._stores = stores
        self._kernel = kernel
        self._config = Config()
        self._counted: tuple[str, ...] = ()
        self._variables: tuple[str, ...] = ()  # Swarm's, for GPUs
        self._crashes = Crashes()
        self._failures: dict[object, SourceFailure] = {}
        self._current_failed_starts: tuple[FailedStart, ...] | None = ()
        self.failed_starts: list[FailedStart] = []  # all that Docker and the gate still know of
        self.xids_watched = False
        self.kept_xids = KeptXids()

    @property
    def failures(self) -> list[SourceFailure]:
        """Returns a failure for each source that could not be read at the last try."""
        return list(self._failures.values())

    def refresh(self, docker: Docker, config: Config, kind: str, running: Set[str]) -> None:
        """Reads what is too slow for every snapshot. `running` are the services just listed."""
        self._config = config
        self._counted = gate.counted_by_wrapper(config.gate.path)
        self._variables = (variable_for(kind), *self._counted)
        try:
            in_docker = docker.failed_starts(self._variables)
        except NoAnswerError as error:
            self._current_failed_starts = None
            self._failures["docker"] = SourceFailure("docker", error.cause, error.fix)
            return
        self._failures.pop("docker", None)
        self.failed_starts = failed_starts.merged(in_docker, gate.read_refusals(config.paths.run))
        ids = {failure.container for failure in in_docker}
        self._current_failed_starts = failed_starts.current(
            self.failed_starts, ids, time.time(), config.verify.resync
        )
        self._crashes.add(docker.crashes(self._variables), time.time())
        self._crashes.keep_to(docker.stopped_services().union(running))

    def note_exits(self, docker: Docker, container_ids: Sequence[str]) -> None:
        """Notes which of these containers have crashed, before Swarm can remove them."""
        self._crashes.add(docker.crashes(self._variables, container_ids), time.time())

    def complete(self, snapshot: Snapshot) -> Snapshot:
        """Returns the snapshot with the stored state, the Xids and the gate's line added."""
        pause, ledger = self.pause(), self.ledger()
        self.kept_xids = kept = self._xids()
        known, cordoned = self.cards(), self._read(self._stores.cordons) or Cordons()
        problem = gate.inventory_problem(self._config.paths.run) if gate_is_on(snapshot) else ""
        run_folder = str(self._config.paths.run)
        fates = waiters.read_fates(run_folder)
        return replace(
            snapshot,
            waiting=waiting_tasks(waiters.in_line(run_folder), fates, time.monotonic()),
            fates=dict(fates.tasks),
            unsaved=self._stores.unsaved(),
            pause=pause,
            ledger=ledger,
            xids=tuple(health.faults(kept, snapshot.gpus or self.gpus(), known)),
            xids_watched=self.xids_watched,
            overruled=self._read(self._stores.overruled) or Overruled(),
            crashes=self._crashes.recent(time.time(), snapshot.gpus, self._config.paths.run),
            failed_starts=self._current_failed_starts,
            inventory_problem=problem,
            gate_failed=gate_is_on(snapshot) and gate.has_failed(self._config.paths.run),
            counted=self._counted,
            cordons=health.in_force(cordoned, snapshot.gpus).cordons,
            gaps=(*snapshot.gaps, *self.failures),
        )

    def pause(self) -> Pause | None:
        """Returns the pause that is in force now, if any."""
        pause = self._read(self._stores.pause)
        return pause.within(LONGEST) if pause is not None and pause.is_active(time.time()) else None

    def ledger(self) -> Ledger | None:
        """Returns the record of replaced containers, or None if its file cannot be read."""
        return self._read(self._stores.ledger)

    def gpus(self) -> tuple[Gpu, ...]:
        """Returns the GPUs that were stored as last seen, since a lost one tells no UUID."""
        return (self._read(self._stores.seen_gpus) or SeenGpus()).gpus

    def cards(self) -> KnownCards:
        """Returns which card was last seen at each bus id."""
        return self._read(self._stores.cards) or KnownCards()

    def _xids(self) -> KeptXids:
        try:
            logged = self._kernel.xids()
        except NoAnswerError as error:
            logged = None
            self._failures["kernel-log"] = SourceFailure("kernel-log", error.cause, error.fix)
        else:
            self._failures.pop("kernel-log", None)
        self.xids_watched = logged is not None
        stored = self._read(self._stores.xids) or KeptXids()
        return health.remember(stored, logged or (), self._kernel.boot_id, self._config.health.xids)

    def _read(self, store: Store[T]) -> T | None:
        try:
            record = store.read()
        except NoAnswerError as error:
            is_unrelated = store in (
                self._stores.ledger,
                self._stores.pause,
                self._stores.overruled,
            )
            self._failures[store] = SourceFailure(
                "state", error.cause, error.fix, is_unrelated=is_unrelated
            )
            return None
        self._failures.pop(store, None)
        return record


def waiting_tasks(line: Iterable[Waiter], fates: Fates, now: float) -> tuple[WaitingTask, ...]:
    """Describes the gate's line for a snapshot. `now` is by the monotonic clock."""
    return tuple(
        WaitingTask(
            container=waiter.container,
            task_id=waiter.task_id,
            name=waiter.name,
            service=waiter.service,
            since=waiter.since,
            reason=waiter.reason,
            is_overdue=now - waiter.came_at > _WORTH_A_FINDING
            and waiter.reason != AWAITS_CLEARANCE,
            manager_problem=fates.problem if waiter.task_id in fates.tasks else "",
        )
        for waiter in line
    )
