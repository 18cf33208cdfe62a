"""Gathers every source's latest answer into one snapshot."""

import contextlib
import math
import time
from collections.abc import Iterator

from agent.config import Config
from agent.daemon.containers import Containers
from agent.daemon.dockerd_config import DockerdConfig, resource_kind
from agent.daemon.machine import Machine
from agent.daemon.recall import Recall
from agent.daemon.stores import Stores
from agent.errors import AgentError
from agent.model import Gap, Gpu, GpuUse, NvmlReading, Process, Snapshot, Toolkit


class Observer:
    def __init__(self, machine: Machine, config: Config) -> None:
        self._machine = machine
        self.config = config
        self.containers = Containers(machine)
        self.stores = Stores(config.paths)
        self.recall = Recall(self.stores, machine.kernel)
        self.reading = NvmlReading()
        self._gpus: tuple[Gpu, ...] = ()
        self._processes: dict[int, Process] = {}
        self._foreign_ids: set[str] = set()  # of containers that are not this engine's
        self._dockerd: DockerdConfig | Gap | None = None
        self._kind = resource_kind(config, None, None)
        self._toolkit: Toolkit | None = None

    @property
    def daemon_json(self) -> bytes | None:
        """Kept out of the snapshot, as it can hold secrets."""
        return self._dockerd.file.raw if isinstance(self._dockerd, DockerdConfig) else None

    def look_once(self) -> Snapshot:
        self._machine.nvml.request()  # NVML starts up while Docker is being read
        self.resync()
        self.collect_nvml(wait=math.inf)
        return self.snapshot()

    def resync(self) -> None:
        self.containers.relist()
        self._processes.clear()
        self._foreign_ids.clear()
        self._toolkit = self._machine.toolkit()
        known = self._dockerd if isinstance(self._dockerd, DockerdConfig) else None
        engine = self.containers.engine
        try:
            self._dockerd = known = DockerdConfig.read(self._machine, engine, known)
        except AgentError as error:
            self._dockerd, known = Gap("dockerd-config", error.cause, error.fix), None
        self._kind = resource_kind(self.config, known, engine)

    def collect_nvml(self, wait: float = 0.0) -> bool:
        """Whether the open request was answered, or has now timed out."""
        reading = self._machine.nvml.take(wait)
        if reading is None:
            return False
        self.reading = reading
        # A GPU that stops answering keeps its number, so reach can still be judged.
        remembered = () if reading.complete else self._gpus
        if reading.lost:
            remembered += tuple(gpu for gpu in self.recall.gpus() if gpu.index in reading.lost)
        gpus = {gpu.uuid: gpu for gpu in (*remembered, *reading.gpus)}
        self._gpus = tuple(sorted(gpus.values(), key=lambda gpu: gpu.index))
        return True

    def forget_nvml(self) -> None:
        """Once NVML is closed for a pause, its last answer says nothing of the present."""
        self.reading = NvmlReading()

    def snapshot(self) -> Snapshot:
        uses = tuple(self._uses())
        self.containers.notice_exits()
        engine = self.containers.engine
        dockerd = self._dockerd
        pause, ledger = self.recall.pause(), self.recall.ledger()
        xids = self.recall.xids(self.config.health.xids).xids
        gaps = (*self.containers.gaps, self.reading.gap, dockerd, *self.recall.gaps)
        return Snapshot(
            node=self._machine.kernel.hostname(),
            kind=self._kind,
            gpus=self._gpus,
            gpus_complete=self.reading.complete,
            use_known=tuple(self.reading.pids),
            uses=uses,
            containers=None if engine is None else tuple(self.containers.by_id.values()),
            engine=engine,
            configured=dockerd.resources if isinstance(dockerd, DockerdConfig) else None,
            toolkit=self._toolkit,
            gaps=tuple(gap for gap in gaps if isinstance(gap, Gap)),
            lost=self.reading.lost,
            driver_mismatch=self.reading.driver_mismatch,
            xids=xids,
            xids_watched=self.recall.xids_watched,
            pause=pause,
            ledger=ledger,
            taken_at=time.time(),
        )

    def _uses(self) -> Iterator[GpuUse]:
        listed = {pid for pids in self.reading.pids.values() for pid in pids}
        self._processes = {pid: known for pid in listed if (known := self._identify(pid))}
        for gpu, pids in self.reading.pids.items():
            for process in filter(None, map(self._processes.get, pids)):
                yield GpuUse(gpu, process.pid, process.name, self._owner(process))

    def _identify(self, pid: int) -> Process | None:
        """None for a process that has ended since NVML listed it."""
        known = self._processes.get(pid)
        if known is not None and self._owner(known):
            return known
        with contextlib.suppress(PermissionError):  # hidepid; the lack of root is reported
            process = self._machine.kernel.process(pid)
            if process is None or self._owner(process) or self.containers.engine is None:
                return process
            if self._foreign_ids.issuperset(process.container_ids):
                return process
            # Its container may be so new that the start event has yet to arrive.
            self.containers.update(process.container_ids)
            if not self._owner(process):
                self._foreign_ids.update(process.container_ids)
            return process if self._machine.kernel.is_alive(pid) else None
        return None

    def _owner(self, process: Process) -> str:
        """The outermost container that this engine knows, as Docker can run inside Docker."""
        return next((key for key in process.container_ids if key in self.containers.by_id), "")
