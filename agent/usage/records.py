"""Defines the records of the usage database.

Times are by the wall clock, and amounts by a clock that never steps.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from agent.model.activity import GpuHold, Seconds, ServiceOwner, Stretch, UnreservedUse

Grouping = Literal["service", "stack", "owner", "gpu"]
STARTED = "agent_started"  # the event after which a daemon tells anew what it finds


@dataclass(frozen=True)
class HistoryEntry:
    """Describes something that happened, as `history` shows it."""

    at: float
    event: str  # the log's name for it
    message: str = ""
    gpus: tuple[str, ...] = ()
    code: str = ""
    severity: str = ""
    container: str = ""
    service: str = ""
    task: str = ""
    # The state that it begins or ends, such as a finding's key. `history --at` shows what lasts.
    begins: str = ""
    ends: str = ""


class KnownGpu(NamedTuple):
    """Describes a GPU or MIG instance as it was last seen, which may be long ago."""

    uuid: str
    number: str
    board: str


@dataclass(frozen=True)
class Batch:
    """Holds what is written in one transaction. A hold or stretch replaces the one with its id."""

    entries: tuple[HistoryEntry, ...] = ()
    gpus: tuple[KnownGpu, ...] = ()
    stretches: tuple[Stretch, ...] = ()
    holds: tuple[GpuHold, ...] = ()
    has_all_open: bool = False  # then any other hold ended when it was last seen
    unreserved: tuple[UnreservedUse, ...] = ()
    owners: tuple[ServiceOwner, ...] = ()


@dataclass(frozen=True)
class History:
    """Holds the holds and entries that `history` shows, for a period or one moment."""

    since: float
    at: float | None  # if one moment was asked for, it is `since` too
    holds: tuple[GpuHold, ...]
    entries: tuple[HistoryEntry, ...]
    gpus: tuple[KnownGpu, ...]
    is_cut: bool  # there are earlier holds or entries than these
    until: float | None = None


class Remainder(NamedTuple):
    """Sums the rows of a `Usage` that did not fit."""

    first: str  # the name of the first of them
    seconds: Seconds
    unreserved: float


@dataclass(frozen=True)
class Usage:
    """Holds the GPU time that `usage` shows, summed by service, stack, owner or GPU."""

    since: float | None  # None: all that is kept
    by: Grouping
    rows: dict[str, Seconds]
    gpus: tuple[KnownGpu, ...]
    until: float | None
    unreserved: dict[str, float]  # seconds, for those of the rows that have any
    remainder: Remainder | None
