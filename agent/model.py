"""The records that every layer shares. `None` always means unknown, never "none"."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from agent.allocation.formats import Claim
from agent.allocation.nodes import DXG, Node, cap
from agent.memory import Ledger, Pause, Xid
from agent.setup import DockerdSetup, Place, Toolkit

Severity = Literal["info", "warning", "critical"]
Verdict = Literal["ok", "drift", "unknown"]
Source = Literal["nvml", "docker", "access", "dockerd-config", "kernel-log", "state"]
Code = Literal[
    "wrong-gpu",
    "over-exposed",
    "unreachable",
    "double-booked",
    "unreserved-use",
    "invalid-assignment",
    "gpu-fault",
    "restart-pending",
    "poor-placement",
    "evidence-missing",
    "breaker-open",
]

SEVERITY_RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


@dataclass(frozen=True)
class Gap:
    """A source of evidence that gave no answer, or only part of one."""

    source: Source
    cause: str
    fix: str
    container: str = ""  # if it concerns only this one


@dataclass(frozen=True)
class Link:
    peer: str
    pcie: str | None  # as `nvidia-smi topo -m` names it: PIX, PXB, PHB, NODE or SYS
    nvlinks: int = 0  # direct ones


@dataclass(frozen=True)
class Mig:
    """Where a MIG instance sits."""

    parent: str  # its GPU's UUID
    index: int  # among that GPU's instances, as nvidia-smi numbers them
    gpu_instance: int
    compute_instance: int
    caps: tuple[int, ...] = ()  # the minors of its two nvidia-caps nodes


@dataclass(frozen=True)
class Gpu:
    """A whole GPU, or a MIG instance, which has its parent's index, minor and bus id.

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
        """The UUID of the physical GPU."""
        return self.mig.parent if self.mig else self.uuid

    @property
    def number(self) -> str:
        """As the toolkit writes it: 0 for a GPU, 0:1 for an instance."""
        return f"{self.index}:{self.mig.index}" if self.mig else str(self.index)


@dataclass(frozen=True)
class NvmlReading:
    gpus: tuple[Gpu, ...] = ()
    complete: bool = False  # every GPU on the node is in `gpus`
    pids: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by UUID, where it answered
    gap: Gap | None = None
    lost: tuple[int, ...] = ()  # by index, since a lost GPU tells nothing else
    driver_mismatch: bool = False
    wsl: bool = False  # the GPUs share one node, and list no processes
    asked_at: float = field(default=math.inf, compare=False)  # in seconds since boot


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    container_ids: tuple[str, ...]  # those in its cgroup path, outermost first; then its ancestors'
    born: float = 0.0  # in seconds since boot; it tells the holders of one PID apart


@dataclass(frozen=True)
class GpuUse:
    gpu: str
    pid: int
    process: str
    container: str  # empty for a host process


@dataclass(frozen=True)
class Access:
    """The device nodes that lead to GPUs."""

    visible: tuple[Node, ...] = ()  # in the container's /dev
    allowed: tuple[Node, ...] | None = ()  # and let through by its cgroup, which a pause hides


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    image: str
    pid: int
    started_at: str = ""  # RFC 3339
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

    @property
    def title(self) -> str:
        return self.task or self.name


@dataclass(frozen=True)
class Engine:
    """The running dockerd."""

    version: str
    resources: tuple[str, ...] = ()  # KIND=value, as advertised now
    default_runtime: str = "runc"
    in_swarm: bool = False
    manager: bool = False
    labels: tuple[str, ...] = ()
    cgroup_driver: str | None = None
    live_restore: bool = False


@dataclass(frozen=True)
class Launch:
    """How dockerd gets started."""

    program: str
    config_file: str
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by long name
    under_systemd: bool = False
    started_at: float | None = None  # of the dockerd that runs now
    flag_places: dict[str, tuple[Place, ...]] = field(default_factory=dict)  # one for each value


@dataclass(frozen=True)
class Stub:
    """What the gate's shell stub is made from."""

    path: str
    next_runtime: tuple[str, ...]  # its command line
    inventory: str
    deny: bool


@dataclass(frozen=True)
class Snapshot:
    """Everything observed. Rules see the node through this record alone."""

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
    gaps: tuple[Gap, ...] = ()
    lost: tuple[int, ...] = ()  # GPU indexes
    driver_mismatch: bool = False
    xids: tuple[Xid, ...] = ()  # hardware Xids that nobody has cleared
    xids_watched: bool = True
    pause: Pause | None = None  # None: not paused
    ledger: Ledger | None = field(default_factory=Ledger)
    wsl: bool = False
    newer_than_gpus: tuple[str, ...] = ()  # containers that may be on MIG instances not yet listed
    taken_at: float = field(default=0.0, compare=False)

    @property
    def reading(self) -> NvmlReading:
        """As much of NVML's answer as decides what is advertised."""
        return NvmlReading(self.gpus, self.gpus_complete, wsl=self.wsl)

    def nodes_of(self, gpu: Gpu) -> set[Node] | None:
        """A container needs all of these to reach it."""
        if self.wsl:
            return {DXG}
        return (
            None if gpu.minor is None else {gpu.minor, *map(cap, gpu.mig.caps if gpu.mig else ())}
        )

    def gpus_behind(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """The GPUs that these nodes are known to lead to."""
        have = set(nodes)
        usable = (gpu for gpu in self.gpus if have and not gpu.mig_enabled)
        return tuple(gpu.uuid for gpu in usable if (need := self.nodes_of(gpu)) and need <= have)


@dataclass(frozen=True)
class Workload:
    """One container's three answers, as GPU UUIDs."""

    container: Container
    assigned: tuple[str, ...] | None
    reachable: tuple[str, ...] | None
    seen_on: tuple[str, ...]  # where it was seen computing; all of its use only if `use_known`
    use_known: bool
    invalid: tuple[str, ...] = ()  # values in its assignment that the toolkit cannot honour
    exempt: bool = False
    shares: bool = False  # it holds replicas, not whole GPUs
    bypasses_gate: bool = False

    @property
    def used(self) -> tuple[str, ...] | None:
        return self.seen_on if self.use_known else None

    @property
    def is_monitor(self) -> bool:
        return self.container.claim is not None and self.container.claim.kind == "monitor"

    @property
    def would_be_denied(self) -> bool:
        """Whether `unreserved: deny` takes its GPUs away at its next start."""
        unreserved = self.assigned == () and self.container.claim is None
        return unreserved and bool(self.reachable) and not self.bypasses_gate

    def shares_with(self, other: "Workload") -> bool:
        """Whether the two have asked to be on one GPU."""
        mine, theirs = self.container.claim, other.container.claim
        same_lease = bool(mine and theirs and mine.name and mine.name == theirs.name)
        return same_lease or (self.shares and other.shares)


@dataclass(frozen=True)
class Cause:
    """A fault of the node that explains drift."""

    code: str
    fix: str


@dataclass(frozen=True)
class Finding:
    code: Code
    severity: Severity
    subject: str  # what it is about: a container id, a GPU, a process name, a source
    message: str
    fix: str
    container: str = ""
    service: str = ""
    task: str = ""  # or, outside Swarm, the container's name
    gpus: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    victims: tuple[str, ...] = ()  # container ids
    cause: str = ""

    @property
    def key(self) -> str:
        """Stays the same for as long as the finding lasts."""
        return f"{self.code}:{self.subject}"


@dataclass(frozen=True)
class Assessment:
    """What the rules make of a snapshot. Every output receives this record."""

    snapshot: Snapshot
    workloads: tuple[Workload, ...]
    findings: tuple[Finding, ...]  # worst first
    victims: frozenset[str]  # container ids
    verdict: Verdict
    notes: tuple[str, ...] = ()  # worth knowing, but not drift

    def workload(self, container_id: str) -> Workload | None:
        return next((w for w in self.workloads if w.container.id == container_id), None)


@dataclass(frozen=True)
class Decision:
    """What the restart policy does about one container, and why."""

    finding: Finding
    step: Literal["replace", "wait", "hold"]
    rule: str
    reason: str
    fix: str = ""
    until_fixed: bool = False  # only a fault of the node holds it back


@dataclass(frozen=True)
class Alert:
    finding: Finding
    group: str  # alerts with one cause share it
    opened_at: float
    cleared_at: float | None = None
    announced: bool = False


@dataclass(frozen=True)
class AlertState:
    open: tuple[Alert, ...] = ()
    ended: tuple[Alert, ...] = ()


@dataclass(frozen=True)
class Notice:
    """One message's worth of changes."""

    opened: tuple[Finding, ...] = ()
    resolved: tuple[Finding, ...] = ()
    news: tuple[Finding, ...] = ()  # of `opened`, those whose cause people have not heard of
    all_clear: tuple[Finding, ...] = ()  # of `resolved`, those whose cause is now wholly gone
    replaced: tuple[Decision, ...] = ()
