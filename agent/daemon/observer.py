"""Gathers every source's latest answer into one snapshot."""

import math
import time

from agent.allocation.formats import RUNTIME_NAME
from agent.config import Config
from agent.daemon.containers import Containers
from agent.daemon.dockerd_config import DockerdConfig, resource_kind
from agent.daemon.gpu_users import GpuUsers
from agent.daemon.machine import Machine
from agent.daemon.recall import Recall
from agent.daemon.stores import Stores
from agent.errors import AgentError
from agent.model import Gap, Gpu, NvmlReading, Snapshot, Toolkit


class Observer:
    def __init__(self, machine: Machine, config: Config) -> None:
        self._machine = machine
        self.config = config
        self.containers = Containers(machine)
        self.stores = Stores(config.paths)
        self.recall = Recall(self.stores, machine.kernel)
        self.reading = NvmlReading()
        self._gpus: tuple[Gpu, ...] = ()
        self._users = GpuUsers(machine.kernel, self.containers)
        self._dockerd: DockerdConfig | Gap | None = None
        self._kind = resource_kind(config, None, None)
        self._lost: tuple[int, ...] = ()  # outlasts a pause
        self._gate_gap: Gap | None = None
        self._toolkit: Toolkit | None = None

    @property
    def daemon_json(self) -> bytes | None:
        """Kept out of the snapshot, as it can hold secrets."""
        return self._dockerd.file.raw if isinstance(self._dockerd, DockerdConfig) else None

    def look_once(self) -> Snapshot:
        self._machine.nvml.request()  # NVML starts up while Docker is being read
        self.resync()
        self.collect_nvml(wait=math.inf)
        if self._users.needs_second_reading:
            self._machine.nvml.request()
            self.collect_nvml(wait=math.inf)
        return self.snapshot()

    def resync(self) -> None:
        self.containers.relist()
        self._users.forget_owners()
        self._toolkit = self._machine.toolkit()
        known = self._dockerd if isinstance(self._dockerd, DockerdConfig) else None
        engine = self.containers.engine
        try:
            self._dockerd = known = DockerdConfig.read(self._machine, engine, known)
        except AgentError as error:
            self._dockerd, known = Gap("dockerd-config", error.cause, error.fix), None
        self._kind = resource_kind(self.config, known, engine)
        self._gate_gap = None
        if engine and engine.default_runtime == RUNTIME_NAME and not self.config.gate.path.exists():
            cause = f"The gate is gone from {self.config.gate.path}, so no container can start."
            self._gate_gap = Gap("dockerd-config", cause, "Run `swarm-gpu-agent sync`.")

    def collect_nvml(self, wait: float = 0.0) -> bool:
        """Whether the open request was answered, or has now timed out."""
        reading = self._machine.nvml.take(wait)
        if reading is None:
            return False
        self.reading, self._lost = reading, reading.lost
        self._users.take_reading(reading.pids)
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
        self._users.take_reading({})

    def snapshot(self) -> Snapshot:
        uses = tuple(self._users.uses())
        self.containers.notice_exits()
        engine = self.containers.engine
        dockerd = self._dockerd
        pause, ledger = self.recall.pause(), self.recall.ledger()
        xids = self.recall.xids(self.config.health.xids).xids
        gaps = (
            *self.containers.gaps,
            self.reading.gap,
            self._users.gap,
            dockerd,
            self._gate_gap,
            *self.recall.gaps,
        )
        return Snapshot(
            node=self._machine.kernel.hostname(),
            kind=self._kind,
            gpus=self._gpus,
            gpus_complete=self.reading.complete,
            use_known=self._users.fully_traced,
            uses=uses,
            containers=None if engine is None else tuple(self.containers.by_id.values()),
            engine=engine,
            configured=dockerd.resources if isinstance(dockerd, DockerdConfig) else None,
            toolkit=self._toolkit,
            gaps=tuple(gap for gap in gaps if isinstance(gap, Gap)),
            lost=self._lost,
            driver_mismatch=self.reading.driver_mismatch,
            xids=xids,
            xids_watched=self.recall.xids_watched,
            pause=pause,
            ledger=ledger,
            taken_at=time.time(),
        )
