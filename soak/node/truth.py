"""What the harness did and saw for itself. Nothing here comes from the agent or its code.

Times are the harness's monotonic clock. Each errs in the agent's favour: a beginning is noted
before the act, and an end after it.
"""

import math
from dataclasses import dataclass, field

GRACE = 1.0
BY_SIGKILL = 137


@dataclass
class Drift:
    code: str
    gpus: frozenset[str]
    since: float
    stood_until: float = -math.inf  # the last time at which it was seen to stand
    cut_short: bool = False  # its container ended before the agent's time was up


@dataclass
class Subject:
    """A container."""

    id: str
    name: str
    pid: int
    assigned: frozenset[str]
    since: float
    is_task: bool = True
    until: float = math.inf
    drifts: list[Drift] = field(default_factory=list)
    may_be_killed_from: float = math.inf
    must_be_killed: bool = False
    got_sigkill: bool = False  # by its exit code; the harness never sends it


@dataclass
class Window:
    """One injection of a fault, up to the agent's recovery from it."""

    fault: str
    since: float
    until: float = math.inf
    explains: frozenset[str] = frozenset()  # the keys of findings that are true meanwhile
    spoils_kills: bool = False  # one may be recorded and not made, and none is tried twice
    ends_containers: bool = False


@dataclass
class Truth:
    subjects: dict[str, Subject] = field(default_factory=dict)
    windows: list[Window] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)  # (check, what was seen)

    @property
    def starts(self) -> int:
        return sum(subject.is_task for subject in list(self.subjects.values()))

    def windows_during(self, subject: Subject) -> list[Window]:
        return [window for window in self.windows if overlap(window, subject)]

    def rivals(self, subject: Subject) -> list[Subject]:
        """Those that held its GPU too. Swarm brings that about after its manager restarts."""
        holders = (
            each for each in list(self.subjects.values()) if each.assigned & subject.assigned
        )
        return [other for other in holders if other is not subject and overlap(other, subject)]


def overlap(one: Subject | Window, other: Subject | Window) -> bool:
    return one.since <= other.until and other.since <= one.until
