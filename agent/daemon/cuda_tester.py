"""Decides when the daemon tries CUDA on which GPU, and keeps the gate off that GPU meanwhile."""

import math
import time
from collections.abc import Callable
from typing import TextIO

from agent.config.schema import Config
from agent.daemon.nvml_watch import NvmlWatch
from agent.gpus import condition, cuda
from agent.gpus.health import faulty_gpus
from agent.host.linux import procfs
from agent.host.nvidia.cuda import Probe, StartProbe, lacks_uvm, reserve
from agent.model.health import CudaOutcome
from agent.model.snapshot import Snapshot
from agent.observe.health_watch import HealthWatch
from agent.part import NodeState
from agent.verify.gpu_status import testable_gpus

_DEFAULT_MODE = 0  # in any other compute mode, a context could lock a job out
_MOST_RESERVED = 8  # GPUs at once, as a container that gets one may wait for the tests of all


class CudaTester:
    """Tests one free GPU at a time, without ever making the scanner wait.

    A GPU is due at the start, after a pause, after a crash on it, and while it is faulty. One that
    lacked nvidia-uvm is due once a job has had that loaded.
    """

    def __init__(
        self,
        start: StartProbe | None,
        health: HealthWatch,
        nvml: NvmlWatch,
        wake: Callable[[], None],
    ) -> None:
        self._start_probe = start
        self._health = health
        self._nvml = nvml
        self._wake = wake
        self._tested_at: dict[str, float] = {}  # of the GPUs that are not due
        self._crashes: set[str] = set()
        self._failed_once: set[str] = set()
        self._reserved: dict[str, TextIO] = {}
        self._probe: Probe | None = None
        self._is_abandoned = False  # that probe's outcome is of no use
        self._changed_at = 0.0  # in seconds since boot; a reading from before is too old to go by

    @property
    def is_running(self) -> bool:
        """Tells whether a test has yet to end, even one that is stuck."""
        return self._probe is not None

    def collect(self) -> None:
        """Records the outcome of a test that has ended or is overdue. Call it before each scan."""
        probe = self._probe
        if probe is None:
            return
        if probe.output is not None:
            self._probe, self._changed_at = None, procfs.uptime()
            if not self._is_abandoned:
                self._conclude(probe.uuid, cuda.parse(probe.output))
        elif probe.is_overdue and not self._is_abandoned:
            self.abandon()
            self._record(probe.uuid, CudaOutcome("timeout"))

    def advance(self, state: NodeState, await_inventory: Callable[[NodeState], None]) -> None:
        """Starts or stops a test, as the node's latest state calls for."""
        config = state.scan.config
        wanted = self._due(state.assessment.snapshot, config)
        if wanted:
            wanted = [uuid for uuid in testable_gpus(state.assessment, config) if uuid in wanted]
            wanted = sorted(wanted, key=lambda uuid: uuid not in self._reserved)[:_MOST_RESERVED]
        if self._probe is not None and self._probe.uuid not in wanted:
            self.abandon()
        if self._probe is not None and self._is_abandoned:
            wanted = []  # no second test starts beside one that may be stuck
        if done := self._reserved.keys() - wanted:
            await_inventory(state)  # the gate must hear of a failure before it gets the GPU
            for uuid in done:
                self._reserved.pop(uuid).close()
        for uuid in wanted:
            if uuid not in self._reserved and (file := reserve(config.paths.run, uuid)):
                self._reserved[uuid], self._changed_at = file, procfs.uptime()
        if self._reserved and self._probe is None:
            self._start(next(iter(self._reserved)), state)

    def abandon(self) -> None:
        """Ends the test that is running, if any, and discards its outcome."""
        if self._probe is not None and not self._is_abandoned:
            self._is_abandoned = True
            self._probe.stop()

    def _due(self, snapshot: Snapshot, config: Config) -> list[str]:
        if snapshot.pause is not None or not (config.health.cuda_test and self._start_probe):
            self._tested_at.clear()
            return []
        for crash in snapshot.crashes:
            if crash.container not in self._crashes:
                self._make_due(*crash.gpus)
        self._crashes = {crash.container for crash in snapshot.crashes if crash.gpus}
        put_off = [uuid for uuid, each in snapshot.health.cuda.items() if each.step == "module"]
        if put_off and not lacks_uvm():
            self._make_due(*put_off)
        faulty = set(faulty_gpus(snapshot))
        if faulty:
            failed = cuda.failed(snapshot)
            is_settling = any(outcome.is_settling for outcome in snapshot.health.cuda.values())
            intervals = 1 if is_settling else condition.LASTING
            again = time.monotonic() - intervals * config.health.interval
            recent = {u for u in faulty & failed if self._tested_at.get(u, -math.inf) > again}
            self._make_due(*(faulty - recent))
        return [gpu.uuid for gpu in snapshot.gpus if gpu.uuid not in self._tested_at]

    def _make_due(self, *uuids: str) -> None:
        for uuid in uuids:
            self._tested_at.pop(uuid, None)

    def _start(self, uuid: str, state: NodeState) -> None:
        """Starts a test, once a reading that is newer than the reservation shows the GPU idle."""
        reading = state.scan.reading
        if not (
            state.scan.is_reading_new and reading.signals and reading.asked_at > self._changed_at
        ):
            self._nvml.request(with_health=True)
            return
        board = next(gpu.board for gpu in state.assessment.snapshot.gpus if gpu.uuid == uuid)
        signals = reading.signals.get(board)
        depth = "memory" if signals and signals.compute_mode == _DEFAULT_MODE else "init"
        if lacks_uvm():
            self._record(uuid, CudaOutcome("module"))
            return
        assert self._start_probe is not None
        try:
            self._probe = self._start_probe(
                uuid, depth, state.scan.config.nvml.open_timeout, self._wake
            )
        except OSError:
            self._record(uuid, CudaOutcome("crash"))
        self._is_abandoned = False

    def _conclude(self, uuid: str, outcome: CudaOutcome) -> None:
        """Records an outcome, but for a first failure, which a new process must confirm."""
        if cuda.blames_gpu(outcome) and uuid not in self._failed_once:
            self._failed_once.add(uuid)
        else:
            self._record(uuid, outcome)

    def _record(self, uuid: str, outcome: CudaOutcome) -> None:
        self._failed_once.discard(uuid)
        self._tested_at[uuid] = time.monotonic()
        self._health.take_outcome(uuid, outcome)
        self._wake()
