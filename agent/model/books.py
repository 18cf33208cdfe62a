"""What the books keep. Times are by the wall clock, and amounts by one that never steps."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from agent.model.activity import Account

Grouping = Literal["service", "stack", "owner", "gpu"]
STARTED = "agent_started"  # the event after which a daemon tells anew what it finds


class Seconds(NamedTuple):
    """Each is a part of the one before it."""

    held: float = 0.0
    known: float = 0.0  # it is known whether the holder worked
    busy: float = 0.0

    def plus(self, other: "Seconds") -> "Seconds":
        return Seconds(self.held + other.held, self.known + other.known, self.busy + other.busy)

    def minus(self, other: "Seconds") -> "Seconds":
        return Seconds(self.held - other.held, self.known - other.known, self.busy - other.busy)


@dataclass(frozen=True)
class Hold:
    """One run of one container, on one GPU that it was assigned."""

    id: int
    gpu: str
    container: str
    started_at: str  # as Docker gives it; it tells the runs of one container apart
    name: str
    account: Account
    start: float
    last_seen: float
    last_seen_uptime: float  # the same moment, in seconds since boot
    seconds: Seconds
    ended: bool = False
    idle_seconds: float | None = None
    has_processes: bool | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Stretch:
    """A part of a hold that is so even that it can be cut anywhere."""

    id: int
    gpu: str
    account: Account
    start: float
    end: float
    seconds: Seconds


@dataclass(frozen=True)
class Entry:
    """Something that happened, as `history` tells it."""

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
    """A GPU or MIG instance as it was last seen, which may be long ago."""

    uuid: str
    number: str
    board: str


@dataclass(frozen=True)
class Batch:
    """What is written in one go. A hold or stretch takes the place of the one with its id."""

    entries: tuple[Entry, ...] = ()
    gpus: tuple[KnownGpu, ...] = ()
    stretches: tuple[Stretch, ...] = ()
    holds: tuple[Hold, ...] = ()
    has_all_open: bool = False  # then any other hold ended when it was last seen


@dataclass(frozen=True)
class History:
    since: float
    at: float | None  # if one moment was asked for, it is `since` too
    holds: tuple[Hold, ...]
    entries: tuple[Entry, ...]
    gpus: tuple[KnownGpu, ...]
    is_cut: bool  # there are earlier holds or entries than these


@dataclass(frozen=True)
class Usage:
    since: float | None  # None: all that is kept
    by: Grouping
    rows: dict[str, Seconds]
    gpus: tuple[KnownGpu, ...]
