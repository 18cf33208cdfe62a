"""What the soak ordered and planted, and what the workloads, Docker and Swarm say came of it.

Times are the wall clock's, which all nodes share. Only `Order.ending` and `Truth.warnings` are the
agent's word, and they are here to be held against the rest.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

# The kinds of order.
ONCE = "run-once service"
BATCH = "replicated-job"
SERVER = "restarting service"
JOB = "queued job"

# What a span can be.
CORDONED, SICK, LOST, SQUATTED = "cordoned", "sick", "lost", "used by a host process"
AGENT_DEAD, FROZEN, RESTARTED = "agent dead", "dockerd frozen", "dockerd restarted"
CALLED_DOWN, ELECTION, LEADER_DEAD = "called down", "election", "leader's agent dead"
MISTAKEN = "has another node's name and GPUs in Swarm"

ENDED = ("complete", "failed", "rejected", "shutdown", "orphaned")


@dataclass
class Span:
    """A time in which something was so. It errs in the agent's favour at both ends."""

    what: str
    node: str
    since: float
    until: float = math.inf
    gpu: int | None = None  # its minor

    def overlaps(self, since: float, until: float) -> bool:
        return self.since <= until and since <= self.until


@dataclass
class Run:
    """One execution of a workload, in its own words."""

    order: str
    part: int  # its slot, or in a queued job its rank
    node: str
    container: str
    gpus: frozenset[int]  # the minors
    began: float
    ended: float | None = None  # None while it runs, and after SIGKILL
    was_stopped: bool = False  # it got SIGTERM

    @property
    def is_done(self) -> bool:
        return self.ended is not None and not self.was_stopped


@dataclass
class Task:
    """Swarm's record, as a manager last listed it."""

    id: str
    service: str
    slot: int = 0
    attempt: int = 0  # of a queued job
    node: str = ""
    values: frozenset[str] = frozenset()  # the UUIDs that Swarm booked
    state: str = "new"
    error: str = ""
    container: str = ""
    created: float = 0
    changed: float = 0  # when it came to its state
    booked: float = math.inf  # when it was first seen with a node
    counted_until: float = math.inf  # when it was first seen to be unwanted, or gone
    gone: float = math.inf
    is_placeholder: bool = False

    @property
    def end(self) -> float:
        return self.changed if self.state in ENDED else self.gone

    @property
    def was_evicted(self) -> bool:
        return "no longer meets constraints" in self.error


@dataclass
class Order:
    """A service or a queued job."""

    name: str
    kind: str
    parts: int = 1
    gpus: int = 1  # for each part
    since: float = 0
    requests: int = 0  # to create it
    time_limit: float = math.inf
    stop_asked: float = math.inf  # when it was removed or cancelled while at work
    closed: float = math.inf
    is_stuck: bool = False  # the soak gave up waiting for it
    ending: str = ""  # of a queued job, by its label
    label: str = ""


@dataclass
class Truth:
    orders: dict[str, Order] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    tasks: dict[str, Task] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    created: dict[str, float] = field(default_factory=dict)  # by container, from Docker's events
    killed: dict[str, float] = field(default_factory=dict)  # likewise, by SIGKILL
    warnings: list[Span] = field(default_factory=list)  # of `eviction-risk`; `what` is its service
    complaints: list[tuple[str, str]] = field(default_factory=list)  # (check, what was seen)


class Facts:
    """The truth at one moment, indexed. Other threads may go on adding to the original."""

    def __init__(self, truth: Truth) -> None:
        self.orders = truth.orders.copy()
        self.created, self.killed = truth.created, truth.killed
        self.warnings, self._spans = truth.warnings[:], truth.spans[:]
        self.runs_of: dict[str, list[Run]] = defaultdict(list)
        self.runs_on: dict[str, list[Run]] = defaultdict(list)
        for run in sorted(truth.runs[:], key=lambda each: each.began):
            self.runs_of[run.order].append(run)
            self.runs_on[run.node].append(run)
        self.tasks_of: dict[str, list[Task]] = defaultdict(list)
        self.tasks_on: dict[str, list[Task]] = defaultdict(list)
        for task in truth.tasks.copy().values():
            self.tasks_of[task.service].append(task)
            self.tasks_on[task.node].append(task)

    def spans(self, *whats: str, node: str | None = None) -> list[Span]:
        return [s for s in self._spans if s.what in whats and node in (None, s.node)]


def time_outside(spans: list[Span], since: float, until: float) -> float:
    """The seconds from `since` to `until` that none of the spans covers."""
    total = 0.0
    for span in sorted(spans, key=lambda each: each.since):
        if span.overlaps(since, until):
            total += max(0, span.since - since)
            since = span.until
    return total + max(0, until - since)
