"""Defines why a service waits, where it would fit, and the steps that send it there."""

from dataclasses import dataclass
from typing import Literal

from agent.cluster.records import Service, SwarmNode
from agent.model.plan import Refuse

Reason = Literal[
    "running",
    "finished",
    "queued",
    "unknown-kind",
    "exceeds-node",
    "constraint-unmet",
    "other-resources",
    "all-busy",
    "fragmented",
    "nodes-unavailable",
    "withheld",
    "start-first-no-spare",
    "stranded",
    "leaked",
    "start-failing",
    "crash-looping",
    "failed",
    "gpu-awaited",
    "eviction-risk",
]


@dataclass(frozen=True)
class Explanation:
    """Holds one reason for which tasks wait, fail or run, with its message and next step."""

    reason: Reason | None  # None: the evidence does not tell, or not yet
    message: str
    fix: str = ""


@dataclass(frozen=True)
class GpuQuery:
    """Describes the GPUs that someone wants on one node."""

    count: int
    min_memory: int = 0
    model: str = ""  # as in `gpus.kinds`
    whole: bool = False  # no MIG instance will do


@dataclass(frozen=True)
class Place:
    """Holds a node with room, and the GPUs that a task would have there."""

    node: SwarmNode
    constraint: str  # that only this node meets
    kind: str
    left_free: int  # of that kind, once the task is there
    gpus: tuple[str, ...] | None  # UUIDs; None if only Swarm's count is known
    numbers: tuple[str, ...] | None = None  # None: no agent has reported these GPUs
    model: str | None = None
    links: tuple[str, ...] | None = None  # each sort among them, best first: NV2, SYS
    score: int = 0  # of those links together
    spoils: int = 0  # the score of the links between them and the GPUs that stay free
    is_current: bool = False  # the service's task is here already
    doubt: str = ""  # why a task may not get such GPUs here, or not start
    note: str = ""


@dataclass(frozen=True)
class Ranking:
    """Holds the places for `count` GPUs, or the reason why there is none."""

    count: int
    places: tuple[Place, ...]  # best first
    notes: tuple[str, ...] = ()
    why_none: Explanation | None = None


@dataclass(frozen=True)
class Pin:
    """Adds a constraint, upon which Swarm replaces the service's task with one on that node."""

    service: Service
    constraint: str
    stops: str = ""  # the running task that this ends, as in "train.1 on gpu-2"


@dataclass(frozen=True)
class AwaitTask:
    """Waits up to `timeout` seconds for the service's new task to run on the node."""

    service: Service
    node: SwarmNode
    timeout: float


@dataclass(frozen=True)
class Unpin:
    """Takes the constraint off again, whatever becomes of the steps before it."""

    service: Service
    constraint: str


MoveStep = Refuse | Pin | AwaitTask | Unpin
