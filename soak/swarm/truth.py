"""What was asked of a node, and what its containers and Docker's events say came of it."""

import math
from collections import Counter
from dataclasses import dataclass, field

from soak.truth import Subject, Truth

WHOLE, MIG, LEASED = "NVIDIA-GPU", "NVIDIA-MIG", "leased"  # the pools; two are Swarm's kinds
_EVICTION = "no longer meets constraints"


@dataclass
class Order:
    """A service, or a container outside Swarm."""

    name: str
    pool: str = WHOLE
    size: int = 1  # GPUs for each container
    is_task: bool = True
    lease_name: str = ""
    extra: frozenset[str] = frozenset()  # what the toolkit adds behind the gate's back
    fails_by: str = ""  # "gate" or "runtime", if it is not meant to start
    since: float = 0
    until: float = math.inf
    containers: list[str] = field(default_factory=list)  # all that were created for it
    errors: list[str] = field(default_factory=list)  # Docker's, for those that did not start

    @property
    def evictions(self) -> list[str]:
        return [error for error in self.errors if _EVICTION in error]


@dataclass(kw_only=True)
class Run(Subject):
    """A container that started.

    By its own word it was alive from `since` to `until`, and `assigned` is what it could open,
    less its order's `extra`.
    """

    order: Order
    created: float  # these three are the times of Docker's events
    started: float
    died: float = math.inf
    exit_code: int | None = None
    has_reported: bool = False
    was_told_to_stop: bool = False
    swarms_pick: frozenset[str] = frozenset()
    was_awaited: bool = False  # it was kept running until the agent had had its time to book it
    harm: str = ""


@dataclass
class Span:
    since: float
    until: float = math.inf


@dataclass
class Cordon(Span):
    """From the return of `cordon` to the call of `uncordon`."""

    gpu: str = ""


@dataclass(frozen=True)
class Hold:
    """A row of `history --json`. This is the agent's word, in the harness's time."""

    container: str
    gpu: str
    service: str
    start: float
    end: float | None
    held: float  # seconds


@dataclass
class Recorded:
    holds: list[Hold] = field(default_factory=list)
    failed_starts: list[str] = field(default_factory=list)  # by container


@dataclass
class SiteTruth(Truth):
    pools: dict[str, frozenset[str]] = field(default_factory=dict)
    by_count: bool = True
    orders: dict[str, Order] = field(default_factory=dict)
    cordons: list[Cordon] = field(default_factory=list)
    elections: list[Span] = field(default_factory=list)
    blackouts: list[Span] = field(default_factory=list)  # its agent or its dockerd was down
    seen: Counter[str] = field(default_factory=Counter)  # ingredients that leave no other trace

    @property
    def runs(self) -> list[Run]:
        return list(self.subjects.values())
