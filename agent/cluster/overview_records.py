"""Defines what `cluster status` makes of Swarm's view and the agents' answers."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from agent.cluster.records import AgentAnswer, AgentGpu, GpuHolder, Service, SwarmNode, Task
from agent.cluster.scheduling_records import Explanation
from agent.model.assessment import Finding, GpuState, Verdict


@dataclass(frozen=True)
class GpuView:
    """Holds one GPU as its agent reports it, with what only Swarm knows to be booked on it."""

    seen: AgentGpu  # without an agent's answer it has only its kind, and perhaps its UUID
    booked: tuple[GpuHolder, ...] = ()  # Swarm's tasks on it that the agent has not seen

    @property
    def state(self) -> GpuState:
        """Returns the reported state, but `held` for a free or unknown GPU that is booked."""
        if self.booked and self.seen.state in ("free", "unknown"):
            return "held"
        return self.seen.state


@dataclass(frozen=True)
class NodeView:
    """Holds one node's GPUs, with its agent's answer and Swarm's counts of them."""

    node: SwarmNode
    answer: AgentAnswer
    gpus: tuple[GpuView, ...]
    offered: int  # of GPUs, as Swarm counts them: each replica is one
    unbooked: int
    withheld: int

    def can_book(self, gpu: GpuView) -> bool:
        """Tells whether Swarm could give the GPU to a task now."""
        is_offered = bool(gpu.seen.kind) and not gpu.seen.for_lease
        return gpu.state == "free" and is_offered and self.node.takes_tasks


@dataclass(frozen=True)
class Total:
    """Holds the counts of one model's GPUs over the whole swarm."""

    model: str  # empty where no agent has named it
    states: Counter[GpuState]
    bookable: int  # of the free ones
    most_on_one_node: int  # of the bookable ones


class NodeFinding(NamedTuple):
    """Pairs a finding with the node that it is about."""

    hostname: str  # empty if it is about no one node
    finding: Finding


@dataclass(frozen=True)
class Waiting:
    """Holds a service whose tasks ask for GPUs and have no node yet, or wait at a node's gate."""

    service: Service
    tasks: tuple[Task, ...]  # oldest first
    explanation: Explanation


@dataclass(frozen=True)
class Overview:
    """Holds all that `cluster status` tells of the swarm at one moment."""

    verdict: Verdict
    totals: tuple[Total, ...]
    nodes: tuple[NodeView, ...]
    findings: tuple[NodeFinding, ...]  # worst first
    waiting: tuple[Waiting, ...]  # longest first
    notes: tuple[str, ...]
    taken_at: float
