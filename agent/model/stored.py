"""Defines what the agent stores between runs. As they are stored, these records may only grow."""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["pending", "healthy", "drifted", "not-seen", "failed", "dry-run"]

# A card that the driver cannot start logs no Xid, and is kept as one with this code.
FAILED_PROBE = 0
OFF_THE_BUS = "fallen off the bus"


@dataclass(frozen=True)
class Pause:
    """Describes when the agent was paused, and until when."""

    since: float | None = None  # None: not paused
    until: float | None = None  # None: until `resume`

    def is_active(self, now: float) -> bool:
        """Tells whether a pause is set and has not run out by `now`."""
        return self.since is not None and (self.until is None or now < self.until)

    def within(self, longest: float) -> "Pause":
        """Makes the pause endless if it lasts over `longest` seconds, too far off for a date."""
        is_endless = self.until is not None and self.until - (self.since or 0) > longest
        return Pause(self.since) if is_endless else self


@dataclass(frozen=True)
class Replacement:
    """Describes one kill or restart, and is written down before that happens."""

    at: float
    service: str  # empty for a plain container
    task: str  # its replacement has the same name
    container: str
    pid: int
    code: str
    outcome: Outcome = "pending"
    replacement_seen_at: float | None = None


@dataclass(frozen=True)
class Breaker:
    """Describes an open circuit breaker, which stops replacements after one has drifted again."""

    opened_at: float
    task: str  # the replacement that drifted again
    setup: str | None  # the node's settings at the time; other settings deserve a new try


@dataclass(frozen=True)
class Ledger:
    """Holds the restart policy's past replacements, and its breaker if that is open."""

    actions: tuple[Replacement, ...] = ()  # oldest first
    breaker: Breaker | None = None


@dataclass(frozen=True)
class Xid:
    """Describes one GPU error from the kernel log: an Xid, or a failed probe."""

    bus_id: str
    code: int  # or FAILED_PROBE
    sequence: int  # of its record in the kernel log
    detail: str = ""  # the words that tell how grave it is, such as Xid 154's recovery action
    gpu: str = ""  # after a failed probe, the UUID of the card that was there before


@dataclass(frozen=True)
class KnownCards:
    """Stores the last card at each bus id, as one that fails its probe at boot cannot be asked."""

    uuids: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class KeptXids:
    """Stores one boot's Xids, since the kernel log is a ring buffer that loses old records."""

    boot_id: str = ""
    xids: tuple[Xid, ...] = ()
    cleared: dict[str, int] = field(default_factory=dict)  # by bus id, up to this sequence


@dataclass(frozen=True)
class Cordon:
    """Describes a GPU or MIG instance that the operator has taken out of service."""

    gpu: str  # its UUID; the gate reads this field
    board: str  # the UUID of the card that it is, or is part of
    number: str = ""  # its index at the time, if that was known
    bus_id: str = ""
    reason: str = ""
    since: float = 0.0
    by: str = ""  # who made it, as USER or USER@MACHINE

    @property
    def title(self) -> str:
        """Names the GPU for a message, by its number, if that is known, and its short UUID."""
        return f"GPU {self.number} ({self.gpu[:12]})" if self.number else self.gpu[:12]


@dataclass(frozen=True)
class Cordons:
    """Holds all of the node's cordons, as cordons.json stores them."""

    cordons: tuple[Cordon, ...] = ()


@dataclass(frozen=True)
class Written:
    """Holds what the agent must remember about its own edits to daemon.json."""

    kind: str | None = None  # stack files name it, so it must survive another tool's rewrite
    default_runtime: str | None = None  # the one that the gate took the place of
    others_digest: str | None = None  # of everyone else's keys, as dockerd started with them
