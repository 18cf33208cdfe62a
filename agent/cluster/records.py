"""Defines a swarm as a manager sees it, and what each node's agent adds.

Times are seconds since 1970.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from agent.model.assessment import GpuState
from agent.model.documents import FindingJson
from agent.model.snapshot import Membership
from agent.status.records import ContainerJson, HealthJson, ServedStatus

WITHHELD_LABEL = "swarm-gpu-agent.withheld"
STACK_LABEL = "com.docker.stack.namespace"

Mode = Literal["replicated", "global", "replicated-job", "global-job"]
AgentState = Literal["ok", "unreachable", "refused", "none"]

_BEFORE_ASSIGNMENT = ("new", "allocated", "pending")
_HOLDING = ("assigned", "accepted", "preparing", "ready", "starting", "running")
_WANTED = ("ready", "running", "complete")  # a job's tasks are desired to be complete


@dataclass(frozen=True)
class Amount:
    """Holds a quantity of one kind of generic resource."""

    count: int = 0
    values: tuple[str, ...] = ()  # UUIDs or their replicas; none if the kind is a bare count


@dataclass(frozen=True)
class Platform:
    """Holds the operating system and architecture of a node or an image."""

    os: str = ""
    architecture: str = ""


@dataclass(frozen=True)
class Needs:
    """Holds all that the scheduler asks of a node for one task."""

    resources: dict[str, int] = field(default_factory=dict)  # by kind; 0 takes all that are free
    named: tuple[str, ...] = ()  # KIND=value, which the API accepts and no node can satisfy
    nano_cpus: int = 0
    memory_bytes: int = 0
    constraints: tuple[str, ...] = ()
    platforms: tuple[Platform, ...] = ()  # any of them; none means any at all
    host_ports: tuple[str, ...] = ()  # as in 8080/tcp
    max_per_node: int = 0  # 0: no limit


@dataclass(frozen=True)
class RestartPolicy:
    """Holds when, and how many times, Swarm replaces a task that has ended."""

    condition: str = "any"  # or on-failure, none
    max_attempts: int = 0  # 0: no limit


@dataclass(frozen=True)
class SwarmNode:
    """Holds a node as a manager describes it, with all that it offers, booked or not."""

    id: str
    hostname: str
    address: str = ""  # where other machines reach it; empty if the manager does not know
    ip: str = ""  # what `node.ip` is compared with, which for a manager can be 0.0.0.0
    role: str = "worker"  # or manager
    leader: bool = False
    availability: str = "active"  # or pause, drain
    state: str = "ready"  # or down, disconnected, unknown
    engine_version: str = ""
    platform: Platform = Platform()
    labels: dict[str, str] = field(default_factory=dict)
    engine_labels: dict[str, str] = field(default_factory=dict)
    nano_cpus: int = 0
    memory_bytes: int = 0
    resources: dict[str, Amount] = field(default_factory=dict)  # by kind, whose case matters
    updated_at: float = 0.0

    @property
    def takes_tasks(self) -> bool:
        """Tells whether the node is ready and active, so that Swarm may place tasks on it."""
        return self.state == "ready" and self.availability == "active"


@dataclass(frozen=True)
class Service:
    """Holds what a service's spec says about scheduling, and the state of its last update."""

    id: str
    name: str
    needs: Needs = Needs()
    mode: Mode = "replicated"
    replicas: int | None = 1  # None in the global modes; for a job, how many run at once
    labels: dict[str, str] = field(default_factory=dict)
    container_labels: dict[str, str] = field(default_factory=dict)
    version: int = 0  # an update must name it, and fails if another came first
    created_at: float = 0.0
    updated_at: float = 0.0
    was_updated: bool = False  # its spec has been replaced at least once
    start_first: bool = False  # an update starts the new task before it stops the old
    update_state: str = ""  # updating, paused, completed, or rollback_ started, paused, completed
    update_started_at: float = 0.0
    restart: RestartPolicy = RestartPolicy()

    @property
    def stack(self) -> str:
        """Returns the name of the service's stack, or an empty string if it is in none."""
        return self.labels.get(STACK_LABEL, "")

    @property
    def is_placeholder(self) -> bool:
        """Tells whether the service has a placeholder's label.

        A placeholder's tasks run nothing, and keep Swarm from booking GPUs that are out of service.
        """
        return WITHHELD_LABEL in self.labels


@dataclass(frozen=True)
class Task:
    """Holds one Swarm task, with what it asks for and what it was assigned."""

    id: str
    service_id: str
    name: str  # as Docker has it: train.2; or train.NODE_ID if global, or the first of a job
    slot: int = 0  # a job's slots count from 0
    node_id: str = ""  # a global service's task has one even while it waits
    state: str = "pending"
    desired_state: str = "running"
    needs: Needs = Needs()  # those of its own day, which the service may have changed since
    assigned: dict[str, Amount] = field(default_factory=dict)  # by kind; an ended task keeps them
    error: str = ""
    container_id: str = ""
    exit_code: int | None = None
    created_at: float = 0.0
    state_since: float = 0.0
    outdated: bool = False  # the next update of its service, however small, replaces it
    restart: RestartPolicy = RestartPolicy()
    is_global: bool = False
    force_update: int = 0  # its spec's counter, which `update --force` raises

    @property
    def seat(self) -> int | str:
        """Returns what the task shares with those that replace it: its node if global, or its slot.

        Its name will not do, as that of a job's first task changes with the node.
        """
        return self.node_id if self.is_global else self.slot

    @property
    def holds(self) -> bool:
        """Tells whether Swarm counts the task against its node, whatever its desired state."""
        return self.state in _HOLDING

    @property
    def is_wanted(self) -> bool:
        """Tells whether Swarm means the task to run, rather than to be shut down or removed."""
        return self.desired_state in _WANTED

    @property
    def waits(self) -> bool:
        """Tells whether the task waits for the scheduler to find it room."""
        return self.state in _BEFORE_ASSIGNMENT and self.is_wanted


@dataclass(frozen=True)
class Swarm:
    """Holds one reading of a swarm's nodes, services and tasks, or of some of them."""

    nodes: tuple[SwarmNode, ...] = ()  # by hostname
    services: tuple[Service, ...] = ()  # by name
    tasks: tuple[Task, ...] = ()  # oldest first, with those that have ended
    taken_at: float = field(default=0.0, compare=False)
    manager: Membership = field(default_factory=Membership)  # the one that told of it

    def node(self, node_id: str) -> SwarmNode | None:
        """Returns the node with this id, or None if this reading has none."""
        return self._nodes.get(node_id)

    def hostname(self, node_id: str) -> str:
        """Names a node for a message, even one that is no longer in the swarm."""
        node = self.node(node_id)
        return node.hostname if node else "a node that has left"

    def is_away(self, node_id: str) -> bool:
        """Tells whether a node is down, or no longer in the swarm."""
        node = self.node(node_id)
        return node is None or node.state == "down"

    def service(self, service_id: str) -> Service | None:
        """Returns the service with this id, or None, as when a task has outlived its service."""
        return self._services.get(service_id)

    def tasks_of(self, service: Service) -> list[Task]:
        """Lists a service's tasks, oldest first, with those that have ended."""
        return self._tasks.get(service.id, [])

    @cached_property
    def _nodes(self) -> dict[str, SwarmNode]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def _services(self) -> dict[str, Service]:
        return {service.id: service for service in self.services}

    @cached_property
    def _tasks(self) -> dict[str, list[Task]]:
        by_service: dict[str, list[Task]] = {}
        for task in self.tasks:
            by_service.setdefault(task.service_id, []).append(task)
        return by_service


@dataclass(frozen=True)
class GpuHolder:
    """Describes a container that has a GPU, by its node's agent or by Swarm's booking."""

    container: str  # its id
    name: str  # its task's, if it has one
    service: str = ""
    stack: str | None = None
    owner: str | None = None
    gpu_memory_bytes: int | None = None
    held_since: float | None = None
    idle_seconds: float | None = None


@dataclass(frozen=True)
class AgentGpu:
    """Holds one GPU or MIG instance as its node's agent reports it."""

    uuid: str
    number: str  # 0 for a GPU, 0:1 for a MIG instance
    name: str = ""
    kind: str | None = None  # under which dockerd advertises it; empty if it does not
    state: GpuState = "unknown"
    memory_bytes: int | None = None
    memory_used_bytes: int | None = None
    utilization: float | None = None  # percent
    holders: tuple[GpuHolder, ...] = ()
    for_lease: bool = False
    health: HealthJson | None = field(default=None, compare=False)


@dataclass(frozen=True)
class AgentAnswer:
    """Holds what one node's agent answered, or why there is no answer.

    Only the state `ok` says anything of the GPUs. The state `none` means that the agent was not
    asked, or that no agent is there.
    """

    state: AgentState = "none"
    problem: str = ""
    gpus: tuple[AgentGpu, ...] = ()
    # `placement.link_score` for each pair, by position in `gpus`. Empty if it is not known.
    scores: tuple[tuple[int, ...], ...] = ()
    by_topology: bool | None = None  # the gate is on, and chooses a task's GPUs by their links
    status: ServedStatus | None = None  # the whole answer, if `/status` was asked
    document: Mapping[str, Any] = field(default_factory=dict)  # the same for any other route
    waiting: Mapping[str, str] = field(default_factory=dict)  # by task id, why it is at the gate

    @property
    def findings(self) -> list[FindingJson]:
        """Lists the node's own findings."""
        return self.status["findings"] if self.status else []

    @property
    def containers(self) -> list[ContainerJson]:
        """Lists the containers that the agent has seen."""
        return self.status["containers"] if self.status else []

    @property
    def cordoned(self) -> list[str]:
        """Lists the UUIDs of the node's cordoned GPUs, which its agent knows without NVML."""
        return [cordon["gpu"] for cordon in self.status["cordons"]] if self.status else []


Answers = Mapping[str, AgentAnswer]  # by node id; a node may be missing
