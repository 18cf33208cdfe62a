"""Describes what one scan observes of a node. Start with `Snapshot`, near the end."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from agent.allocation.assignment import gpu_variables, variable_for
from agent.allocation.formats import Claim, Fate
from agent.allocation.nodes import DXG, Node, cap
from agent.model.activity import Load
from agent.model.health import Health, Overruled, Signals
from agent.model.setup import DockerdSetup, Toolkit
from agent.model.stored import Cordon, Ledger, Pause, Xid
from agent.util.durations import parse_timestamp

Source = Literal["nvml", "docker", "access", "dockerd-config", "kernel-log", "state"]
CRASH_WINDOW = 600.0


@dataclass(frozen=True)
class SourceFailure:
    """Describes a source of evidence that gave no answer, or only part of one."""

    source: Source
    cause: str
    fix: str
    container: str = ""  # if it concerns only this one
    gpus: tuple[int, ...] = ()  # the indexes of those that NVML failed on
    is_unrelated: bool = False  # a state file that bears on neither cordons nor faults

    def is_only_about(self, lost: Iterable[int]) -> bool:
        """Tells whether these lost GPUs are the failure's only cause."""
        return bool(self.gpus) and set(self.gpus).issubset(lost)


@dataclass(frozen=True)
class Link:
    """Describes how a GPU is connected to one other, over PCIe and NVLink."""

    peer: str
    pcie: str | None  # as `nvidia-smi topo -m` names it: PIX, PXB, PHB, NODE or SYS
    nvlinks: int = 0  # direct ones


@dataclass(frozen=True)
class Mig:
    """Describes where a MIG instance sits on its GPU."""

    parent: str  # its GPU's UUID
    index: int  # among that GPU's instances, as nvidia-smi numbers them
    gpu_instance: int
    compute_instance: int
    caps: tuple[int, ...] = ()  # the minors of its two nvidia-caps nodes


@dataclass(frozen=True)
class Gpu:
    """Describes a whole GPU, or a MIG instance, which has its parent's index, minor and bus id.

    A GPU in MIG mode is listed itself only while it has no instances.
    """

    uuid: str
    index: int
    minor: int | None  # the N of /dev/nvidiaN, which need not equal the index
    name: str
    memory_bytes: int | None = None
    bus_id: str | None = None  # as sysfs spells it: 0000:3b:00.0
    mig_enabled: bool = False  # then nothing can compute on it
    links: tuple[Link, ...] = ()
    switch_links: int = 0  # NVLinks that end at an NVSwitch
    numa_node: int | None = None
    mig: Mig | None = None

    @property
    def board(self) -> str:
        """Returns the UUID of the physical GPU."""
        return self.mig.parent if self.mig else self.uuid

    @property
    def number(self) -> str:
        """Returns its index as the toolkit writes it: 0 for a GPU, 0:1 for an instance."""
        return f"{self.index}:{self.mig.index}" if self.mig else str(self.index)

    @property
    def nodes(self) -> set[Node] | None:
        """Returns the device nodes that a container needs to reach it, or None if not known.

        WSL has other nodes, which `Snapshot.nodes_of` allows for.
        """
        if self.minor is None:
            return None
        return {self.minor, *map(cap, self.mig.caps if self.mig else ())}


@dataclass(frozen=True)
class NvmlReading:
    """Holds one answer from NVML: the GPUs, their processes and load, and what failed."""

    gpus: tuple[Gpu, ...] = ()
    complete: bool = False  # every GPU on the node is in `gpus`
    pids: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by UUID, where it answered
    failure: SourceFailure | None = None
    lost: tuple[int, ...] = ()  # by index, since a lost GPU tells nothing else
    driver_mismatch: bool = False
    wsl: bool = False  # the GPUs share one node, and list no processes
    asked_at: float = field(default=math.inf, compare=False)  # in seconds since boot
    load: Load = field(default_factory=dict, compare=False)
    signals: dict[str, Signals] = field(default_factory=dict, compare=False)  # by card, if asked


@dataclass(frozen=True)
class Process:
    """Describes a process, and the containers to which it may belong."""

    pid: int
    name: str
    container_ids: tuple[str, ...]  # those in its cgroup path, outermost first; then its ancestors'
    born: float = 0.0  # in seconds since boot; it tells the holders of one PID apart
    is_cuda_test: bool = False  # it has the name of the daemon's own, and its user
    uid: int | None = field(default=None, compare=False)  # the real one


@dataclass(frozen=True)
class GpuUse:
    """Describes one process that was seen on one GPU."""

    gpu: str
    pid: int
    process: str
    container: str  # empty for a host process
    by_exec: bool = False  # `docker exec` or a health check started it, or an ancestor of it
    uid: int | None = None  # only of a host process


@dataclass(frozen=True)
class Access:
    """Lists the device nodes that lead a container to GPUs."""

    visible: tuple[Node, ...] = ()  # in the container's /dev
    allowed: tuple[Node, ...] | None = ()  # and let through by its cgroup; None if it was not asked


@dataclass(frozen=True)
class Container:
    """Describes a live container, with its reservation, its device access and its claim."""

    id: str
    name: str
    image: str
    pid: int
    started_at: str = ""  # RFC 3339, as Docker gives it; for arithmetic, use `started`
    state: Literal["running", "paused", "stopping"] = "running"
    service: str = ""  # empty unless Docker vouches that this is a Swarm task
    task: str = ""  # "train.2"
    runtime: str = ""
    privileged: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    resources: dict[str, str] = field(default_factory=dict)  # its DOCKER_RESOURCE_* variables
    access: Access | None = None
    claim: Claim | None = None  # None: the gate gave it nothing, if `claim_known`
    claim_known: bool = True
    told_to_stop: bool | None = False  # Docker calls it running all the while that it shuts down
    task_id: str = ""

    @property
    def started(self) -> float | None:
        """Returns the time of its start, or None if that is unknown."""
        return parse_timestamp(self.started_at) or None

    @property
    def title(self) -> str:
        """Returns the name of its Swarm task, or else its own."""
        return self.task or self.name


@dataclass(frozen=True)
class WaitingTask:
    """Describes a Swarm task that waits at the gate for its GPUs. Docker lists it as created."""

    container: str
    task_id: str
    name: str
    service: str
    since: float
    reason: str
    is_overdue: bool = False
    manager_problem: str = ""  # why no manager tells whether it is wanted

    @property
    def outlook(self) -> str:
        """Says what the task waits for, and whether that may end in a refusal."""
        if not self.manager_problem:
            return f"{self.reason}."
        return (
            f"{self.reason}. Unless a manager's agent answers, it is refused after gate.wait. "
            f"{self.manager_problem}"
        )


@dataclass(frozen=True)
class FailedStart:
    """Describes a container that asked for a GPU, and that the runtime would not start."""

    container: str
    name: str
    service: str
    at: float
    error: str
    retried: bool = False  # something starts it again by itself, or was meant to


@dataclass(frozen=True)
class Crash:
    """Describes a GPU task that started, and then failed without being told to stop."""

    container: str
    service: str
    at: float
    exit_code: int
    is_out_of_memory: bool = False
    gpus: tuple[str, ...] = ()  # empty if they are not known
    is_service_gone: bool = False  # none of its containers is left on this node


@dataclass(frozen=True)
class Membership:
    """Holds what any node, even a worker, knows of its place in a swarm."""

    node_id: str = ""  # empty outside a swarm
    address: str = ""  # where the other nodes reach it
    is_manager: bool = False
    managers: tuple[tuple[str, str], ...] = ()  # the id and address of each
    certificates: str = ""  # the folder of its own
    trust_root: str = field(default="", repr=False)  # the swarm's, which only a manager tells


@dataclass(frozen=True)
class Engine:
    """Describes the running dockerd."""

    version: str
    resources: tuple[str, ...] = ()  # KIND=value, as advertised now
    default_runtime: str = "runc"
    in_swarm: bool = False
    manager: bool = False
    labels: tuple[str, ...] = ()
    cgroup_driver: str | None = None
    live_restore: bool = False
    membership: Membership | None = None  # a saved snapshot leaves it out


@dataclass(frozen=True)
class Snapshot:
    """Holds everything that one scan observed. Rules see the node through this record alone."""

    node: str
    kind: str
    gpus: tuple[Gpu, ...] = ()
    gpus_complete: bool = False
    use_known: tuple[str, ...] = ()  # the GPUs whose process lists can be trusted
    uses: tuple[GpuUse, ...] = ()
    containers: tuple[Container, ...] | None = None
    engine: Engine | None = None
    configured: tuple[str, ...] | None = None  # KIND=value, for dockerd's next start
    dockerd: DockerdSetup | None = None
    toolkit: Toolkit | None = None
    gaps: tuple[SourceFailure, ...] = ()  # source failures; saved snapshots fix this name
    lost: tuple[int, ...] = ()  # GPU indexes
    driver_mismatch: bool = False
    xids: tuple[Xid, ...] = ()  # hardware Xids that nobody has cleared
    xids_watched: bool = True
    signals: dict[str, Signals] = field(default_factory=dict)  # the latest, by the card's UUID
    health: Health = field(default_factory=Health)
    overruled: Overruled = field(default_factory=Overruled)
    crashes: tuple[Crash, ...] = ()  # within `CRASH_WINDOW`, oldest first
    pause: Pause | None = None  # None: not paused
    ledger: Ledger | None = field(default_factory=Ledger)
    wsl: bool = False
    newer_than_gpus: tuple[str, ...] = ()  # containers that may be on MIG instances not yet listed
    failed_starts: tuple[FailedStart, ...] | None = ()
    inventory_problem: str = ""  # why the gate cannot read its inventory
    gate_failed: bool = False  # its Python did, the last time that it was needed
    counted: tuple[str, ...] = ()  # variables that the gate's wrapper script takes for GPU counts
    cordons: tuple[Cordon, ...] = ()
    waiting: tuple[WaitingTask, ...] = ()  # in the order in which they came
    fates: dict[str, Fate] = field(default_factory=dict)  # of the tasks asked about, by their ids
    unsaved: tuple[str, ...] = ()  # state files that could be written only to the run folder
    config_problem: str = ""  # why the config file is not the one in force
    taken_at: float = field(default=0.0, compare=False)

    @property
    def reading(self) -> NvmlReading:
        """Returns as much of NVML's answer as decides what is advertised."""
        return NvmlReading(self.gpus, self.gpus_complete, wsl=self.wsl)

    @property
    def knows_outages(self) -> bool:
        """Tells whether the files that keep cordons and faults could be read."""
        return all(failure.is_unrelated for failure in self.gaps if failure.source == "state")

    def reservation_of(self, container: Container) -> dict[str, str]:
        """Returns the variables by which Swarm has promised GPUs to a container."""
        return gpu_variables(container.resources, variable_for(self.kind))

    def nodes_of(self, gpu: Gpu) -> set[Node] | None:
        """Returns the device nodes that a container needs to reach a GPU, or None if not known."""
        return {DXG} if self.wsl else gpu.nodes

    def gpus_behind(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """Returns the UUIDs of the GPUs that these device nodes are known to lead to."""
        have = set(nodes)
        usable = (gpu for gpu in self.gpus if have and not gpu.mig_enabled)
        return tuple(gpu.uuid for gpu in usable if (need := self.nodes_of(gpu)) and need <= have)


@dataclass(frozen=True)
class SeenGpus:
    """Stores the GPUs that were seen earlier, since a lost GPU no longer tells its UUID."""

    gpus: tuple[Gpu, ...] = ()
