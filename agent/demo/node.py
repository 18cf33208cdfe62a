"""Simulates a node in memory: two GPUs, a Docker engine, a toolkit and jobs."""

import hashlib
import itertools
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from agent.advertise.rules import gate
from agent.allocation.allocate import allocate
from agent.allocation.assignment import DEFAULT_KIND, variable_for
from agent.allocation.formats import RUNTIME_NAME, Claim, load_inventory
from agent.allocation.request import Reservation
from agent.config.schema import Config
from agent.demo.kernel import SimulatedKernel
from agent.gpus import offer
from agent.host.docker import daemon_json
from agent.host.machine import Machine
from agent.model.activity import GpuLoad, ProcessLoad
from agent.model.documents import timestamp
from agent.model.health import Signals
from agent.model.setup import GateWrapper, Launch, Toolkit
from agent.model.snapshot import Access, Container, Crash, Engine, FailedStart, Gpu, NvmlReading

_MODEL, _GIB = "NVIDIA H100 80GB HBM3", 2**30
_JOB_MEMORY, _JOB_UTILIZATION = 36 * _GIB, 97
_BUSY, _IDLE = Signals(celsius=68, watts=612), Signals(celsius=31, watts=72)
GPUS = (
    Gpu("GPU-3f9c1a52-7be4-4d10-9a6e-52c8d1f07b33", 0, 0, _MODEL, 80 * _GIB, "0000:18:00.0"),
    Gpu("GPU-a81d64e0-25cf-4b97-8c02-e7b3946d5a18", 1, 1, _MODEL, 80 * _GIB, "0000:2a:00.0"),
)
_VARIABLE = variable_for(DEFAULT_KIND)


class SimulatedNode:
    """Plays Docker and dockerd. Only daemon.json is real, in a scratch folder."""

    def __init__(self, folder: Path) -> None:
        self.daemon_json = folder / "daemon.json"
        self.daemon_json.write_text(
            '{\n  "default-runtime": "nvidia",\n'
            '  "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}\n}\n'
        )
        self._started_at = time.time() + 0.001
        self.toolkit = Toolkit("1.18.1", swarm_resource=(_VARIABLE,))
        self._engine = Engine("simulated", default_runtime="nvidia", in_swarm=True)
        # Replaced whole on each change, because the daemon reads it from another thread.
        self._containers: dict[str, Container] = {}
        self._events: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.failures: list[FailedStart] = []
        self.asleep: frozenset[str] = frozenset()  # tasks that keep their memory, and do no work
        self._wrapper: GateWrapper | None = None
        self._pids = itertools.count(4101)
        self.kernel = SimulatedKernel(lambda: self._containers)

    def connect(self, _config: Config, on_nvml_reply: Callable[[], None]) -> Machine:
        """Returns a `Machine` for this node, in the place of `this_machine`."""
        nvml = _Nvml(self, on_nvml_reply)
        return Machine(
            nvml,
            self,
            self,
            self.kernel,
            lambda *_: self.toolkit,
            self._has_wrapper,
            self._install_wrapper,
        )

    def start_task(self, task: str, gpu: str, owner: str = "") -> None:
        """Starts a task to which Swarm has assigned that GPU.

        Toolkit 1.18 gives a CUDA image every GPU, unless the gate has named some.
        """
        runtime = self._engine.default_runtime
        claim = self._pass_gate(gpu) if runtime == RUNTIME_NAME else None
        ignored = self.toolkit.version == "1.18.1" and claim is None
        given = claim.gpus if claim else (gpu,)
        minors = tuple(g.index for g in GPUS if g.uuid in given or ignored)
        pid = next(self._pids)
        container = Container(
            id=hashlib.sha256(str(pid).encode()).hexdigest(),
            name=task,
            image="pytorch",
            pid=pid,
            started_at=timestamp(time.time()),
            labels={"owner": owner} if owner else {},
            service=task.partition(".")[0],
            task=task,
            runtime=runtime,
            resources={_VARIABLE: gpu},
            access=Access(minors, minors),
            claim=claim,
        )
        self._containers = self._containers | {container.id: container}
        self._events.put(container.id)

    def remove_tasks(self) -> None:
        """Ends every container, and sends a Docker event for each."""
        ended, self._containers = self._containers, {}
        for container_id in ended:
            self._events.put(container_id)

    def _pass_gate(self, gpu: str) -> Claim:
        """Makes the gate's real choice, from the inventory that the daemon wrote."""
        assert self._wrapper is not None
        inventory = load_inventory(Path(self._wrapper.inventory).read_bytes())
        holders = {key: c.claim for key, c in self._containers.items() if c.claim}
        return allocate(Reservation((_VARIABLE,), (gpu,)), inventory, holders)

    def _has_wrapper(self, wrapper: GateWrapper) -> bool:
        return wrapper == self._wrapper

    def _install_wrapper(self, wrapper: GateWrapper) -> None:
        Path(wrapper.path).touch()
        self._wrapper = wrapper

    def pids_on(self, gpu: Gpu) -> tuple[int, ...]:
        """Returns the PIDs on a GPU. A job uses the first GPU that it can reach, as CUDA does."""
        containers = self._containers.values()
        return tuple(c.pid for c in containers if c.access and c.access.visible[0] == gpu.minor)

    def load_on(self, pids: Sequence[int], span: float) -> GpuLoad:
        """Returns the load that these jobs put on a GPU over `span` seconds."""
        sleepers = {c.pid for c in self._containers.values() if c.task in self.asleep}
        jobs = {pid: ProcessLoad(_JOB_MEMORY, pid not in sleepers, span) for pid in pids}
        worked = any(job.worked for job in jobs.values())
        utilization = _JOB_UTILIZATION if worked else 0
        return GpuLoad(_JOB_MEMORY * len(jobs), utilization, worked, jobs, span)

    # Docker

    def engine(self, last: Engine | None = None) -> Engine:
        """Returns the engine as the last reload or restart left it."""
        return self._engine

    def states(self) -> dict[str, str]:
        """Lists every container as running."""
        return dict.fromkeys(self._containers, "running")

    def inspect(self, container_ids: Sequence[str]) -> dict[str, Container]:
        """Returns those of the containers that still exist, by id."""
        return {key: c for key, c in self._containers.items() if key in container_ids}

    def failed_starts(self, variables: Sequence[str]) -> list[FailedStart]:
        """Returns the failed starts that have been put in `failures`."""
        return list(self.failures)

    def crashes(self, variables: Sequence[str], ended: Sequence[str] = ()) -> list[Crash]:
        """Returns none, as no simulated job fails."""
        return []

    def stopped_services(self) -> set[str]:
        """Returns none, as a container that ends is gone at once."""
        return set()

    def events(self) -> Iterator[str]:
        """Yields the id of each container that starts or ends, and blocks in between."""
        return iter(self._events.get, "")

    def kill(self, container_id: str) -> None:
        """Ends a container, and starts its task again with the same GPU, as Swarm would."""
        old = self._containers[container_id]
        self._containers = {key: c for key, c in self._containers.items() if c is not old}
        self._events.put(container_id)
        self.start_task(old.task, old.resources[_VARIABLE], old.labels.get("owner", ""))

    restart_container = kill

    def close(self) -> None:
        """Does nothing, as there is no connection to close."""

    # dockerd

    def launch(self) -> Launch:
        """Describes a dockerd with no flags, which reads the scratch daemon.json."""
        return Launch("dockerd", str(self.daemon_json), {}, True, self._started_at)

    def known_flags(self, launch: Launch) -> frozenset[str]:
        """Returns no flags, as there is no dockerd program to ask."""
        return frozenset()

    def objection(self, launch: Launch, text: str) -> str | None:
        """Accepts every draft of daemon.json."""
        return None

    def joined_swarm(self, data_root: str) -> bool:
        """Says that the node is in a swarm, as it always is."""
        return True

    def reload(self, launch: Launch) -> None:
        """Takes up the default runtime from daemon.json."""
        default = gate.default_runtime(daemon_json.read(self.daemon_json).settings)
        self._engine = replace(self._engine, default_runtime=default)

    def restart(self, launch: Launch, last_check: Callable[[], None]) -> None:
        """Takes up the advertised GPUs from daemon.json, unless `last_check` raises."""
        last_check()
        resources = offer.configured(launch, daemon_json.read(self.daemon_json).settings)
        self._engine = replace(self._engine, resources=resources)


class _Nvml:
    is_open = is_asked = False

    def __init__(self, node: SimulatedNode, on_reply: Callable[[], None]) -> None:
        self._node = node
        self._on_reply = on_reply
        self._reading: NvmlReading | None = None
        self._read_at = time.monotonic()

    def request(self, *, with_health: bool = False) -> None:
        """Reads the simulated GPUs, and reports the reply at once."""
        pids = {gpu.uuid: self._node.pids_on(gpu) for gpu in GPUS}
        before, self._read_at = self._read_at, time.monotonic()
        load = {
            gpu: self._node.load_on(on_it, self._read_at - before) for gpu, on_it in pids.items()
        }
        signals = {gpu: _BUSY if load[gpu].worked else _IDLE for gpu in load if with_health}
        self._reading = NvmlReading(GPUS, complete=True, pids=pids, load=load, signals=signals)
        self._on_reply()

    def take(self, wait: float = 0.0) -> NvmlReading | None:
        """Returns the latest reading, only once."""
        reading, self._reading = self._reading, None
        return reading

    def release(self) -> None:
        """Does nothing, as a simulated driver blocks nothing."""

    close = release
