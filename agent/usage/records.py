"""What the books keep. Times are by the wall clock, and amounts by one that never steps."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from agent.model.activity import GpuHold, Seconds, Stretch

Grouping = Literal["service", "stack", "owner", "gpu"]
STARTED = "agent_started"  # the event after which a daemon tells anew what it finds


@dataclass(frozen=True)
class HistoryEntry:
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

    entries: tuple[HistoryEntry, ...] = ()
    gpus: tuple[KnownGpu, ...] = ()
    stretches: tuple[Stretch, ...] = ()
    holds: tuple[GpuHold, ...] = ()
    has_all_open: bool = False  # then any other hold ended when it was last seen


@dataclass(frozen=True)
class History:
    since: float
    at: float | None  # if one moment was asked for, it is `since` too
    holds: tuple[GpuHold, ...]
    entries: tuple[HistoryEntry, ...]
    gpus: tuple[KnownGpu, ...]
    is_cut: bool  # there are earlier holds or entries than these


@dataclass(frozen=True)
class Usage:
    since: float | None  # None: all that is kept
    by: Grouping
    rows: dict[str, Seconds]
    gpus: tuple[KnownGpu, ...]
