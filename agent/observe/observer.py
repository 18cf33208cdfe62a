"""Gathers every source's latest answer into one snapshot."""

import contextlib
import math
import time
from collections.abc import Sequence

from agent.config.schema import Config
from agent.gpus import no_gpu
from agent.host.machine import Machine
from agent.host.nvidia import devices
from agent.host.state_files import Stores
from agent.model.snapshot import Gpu, NvmlReading, Snapshot
from agent.observe.containers import Containers
from agent.observe.gpu_users import GpuUsers
from agent.observe.health_watch import HealthWatch
from agent.observe.setup_watch import SetupWatch
from agent.observe.stored_state import StoredState
from agent.util.errors import NoAnswerError


class Observer:
    """Reads the node's sources, each when it is told to, and builds snapshots from the answers."""

    def __init__(self, machine: Machine, config: Config, config_problem: str = "") -> None:
        self._machine = machine
        self.config = config
        self.config_problem = config_problem  # why `config` is not what the file says
        self.containers = Containers(machine, after_update=self._trace)
        self.stores = Stores(config.paths)
        self.stored = StoredState(self.stores, machine.kernel)
        self.health = HealthWatch(self.stores.health)
        self.reading = NvmlReading()
        self._gpus: tuple[Gpu, ...] = ()
        self._users = GpuUsers(machine.kernel, self.containers)
        self.setup = SetupWatch(machine, config)
        self._lost: tuple[int, ...] = ()  # outlasts a pause
        self._wsl = False
        self._as_old_as_gpus: set[str] = set()

    @property
    def daemon_json(self) -> bytes | None:
        """Returns daemon.json's bytes, which stay out of the snapshot as they can hold secrets."""
        return self.setup.config.file.raw if self.setup.config else None

    def scan_once(self) -> Snapshot:
        """Reads every source, waits for NVML, and returns the snapshot."""
        self._machine.nvml.request(with_health=True)  # NVML starts up while Docker is being read
        self.resync()
        self.collect_nvml(wait=math.inf)
        if self._users.needs_second_reading:
            self._machine.nvml.request()
            self.collect_nvml(wait=math.inf)
        return self.snapshot()

    def resync(self) -> None:
        """Lists the containers in full, and reads the set-up and the failed starts again."""
        self.containers.relist()
        self._users.forget_changed()
        self._trace()
        self.setup.read(self.config, self.containers.engine)
        running = {container.service for container in self.containers.by_id.values()}
        self.stored.refresh(self._machine.docker, self.config, self.setup.kind, running)

    def take_changes(self, container_ids: Sequence[str]) -> None:
        """Takes in what Docker's events say has changed."""
        self.containers.update(container_ids)
        if ended := [key for key in container_ids if key not in self.containers.by_id]:
            self.stored.note_exits(self._machine.docker, ended)

    def collect_nvml(self, wait: float = 0.0) -> bool:
        """Takes in NVML's answer to the open request, waiting up to `wait` seconds for it.

        Returns whether the request was answered, or has now timed out.
        """
        reading = self._machine.nvml.take(wait)
        if reading is None:
            return False
        if self._has_no_gpu(reading):
            reading = NvmlReading(complete=True)
        self.reading, self._lost, self._wsl = reading, reading.lost, reading.wsl
        self._as_old_as_gpus = set(self.containers.by_id)
        self._users.take_reading(reading)
        self.health.take_reading(reading, self.config.health)
        self._trace(is_reading_new=True)
        # A GPU that stops answering keeps its number, so reach can still be judged.
        remembered = () if reading.complete else self._gpus
        if reading.lost:
            remembered += tuple(gpu for gpu in self.stored.gpus() if gpu.index in reading.lost)
        answered = {gpu.board for gpu in reading.gpus}  # and so have named all their instances
        silent = (gpu for gpu in remembered if gpu.board not in answered)
        gpus = {gpu.uuid: gpu for gpu in (*silent, *reading.gpus)}
        self._gpus = tuple(sorted(gpus.values(), key=lambda gpu: gpu.index))
        return True

    def _has_no_gpu(self, reading: NvmlReading) -> bool:
        """Tells whether the node has no GPU at all.

        It must have no NVIDIA device, remember no GPU, and have dockerd advertise none.
        """
        engine, advertised = self.containers.engine, None
        if self.setup.config is not None:
            advertised = (*self.setup.config.resources, *(engine.resources if engine else ()))
        if not no_gpu.may_have_none(reading, advertised, self.setup.kind):
            return False
        with contextlib.suppress(NoAnswerError):
            had_gpus = self._gpus or self.stores.cards.read().uuids or self.stored.gpus()
            return not (had_gpus or devices.may_be_present())
        return False

    def forget_nvml(self) -> None:
        """Drops NVML's last answer, which goes stale once NVML is closed for a pause."""
        self.reading = NvmlReading()
        self._users.take_reading(self.reading)
        self.health.take_reading(self.reading, self.config.health)
        self._users.trace()

    def _trace(self, *, is_reading_new: bool = False) -> None:
        """Joins NVML's answer with the containers. It follows each change to either."""
        self._users.trace()
        computing = set()
        # Once a container has come, the one before it on that GPU must be asked for certain.
        if is_reading_new and self.containers.by_id.keys() == self._as_old_as_gpus:
            computing = {use.container for use in self._users.uses}
        self.containers.notice_exits(computing)

    def snapshot(self) -> Snapshot:
        """Returns what has been observed so far. It asks neither Docker nor NVML."""
        engine, setup = self.containers.engine, self.setup
        failures = (
            *self.containers.failures,
            self.reading.failure,
            self._users.failure,
            *setup.failures,
        )
        snapshot = Snapshot(
            node=self._machine.kernel.hostname(),
            kind=setup.kind,
            gpus=self._gpus,
            gpus_complete=self.reading.complete,
            use_known=self._users.fully_traced,
            uses=self._users.uses,
            containers=None if engine is None else tuple(self.containers.by_id.values()),
            engine=engine,
            configured=setup.config.resources if setup.config else None,
            dockerd=setup.dockerd,
            toolkit=setup.toolkit,
            gaps=tuple(filter(None, failures)),
            lost=self._lost,
            driver_mismatch=self.reading.driver_mismatch,
            signals=self.health.signals,
            health=self.health.health(self.config.health),
            wsl=self._wsl,
            newer_than_gpus=self._newer_than_gpus(),
            config_problem=self.config_problem,
            taken_at=time.time(),
        )
        return self.stored.complete(snapshot)

    def _newer_than_gpus(self) -> tuple[str, ...]:
        """Returns the containers that are newer than NVML's last answer, on a node with MIG.

        MIG instances come and go while NVML is closed. Whole GPUs do not.
        """
        if not any(gpu.mig or gpu.mig_enabled for gpu in self._gpus):
            return ()
        return tuple(key for key in self.containers.by_id if key not in self._as_old_as_gpus)
