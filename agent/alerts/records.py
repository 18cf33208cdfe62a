"""Defines alerts, incidents and unsent messages: findings as receivers hear of them."""

from dataclasses import dataclass

from agent.model.assessment import Decision, Finding

_FIRST_CODES = (
    *("wrong-gpu", "over-exposed", "unreachable", "double-booked", "unreserved-use"),
    *("invalid-assignment", "gpu-fault", "restart-pending", "evidence-missing", "breaker-open"),
)


@dataclass(frozen=True)
class Alert:
    """Follows one finding, from when it opens until its end has been announced."""

    finding: Finding
    group: str  # alerts with one cause share it
    opened_at: float
    cleared_at: float | None = None
    announced: bool = False
    successor: Finding | None = None  # the same drift, in the container that took this one's place
    successor_since: float = 0.0

    @property
    def latest(self) -> Finding:
        """Returns the successor's finding if there is one, and else the alert's own."""
        return self.successor or self.finding


@dataclass(frozen=True)
class Incident:
    """Holds a group of alerts as chat knows it, from its first message until all have ended."""

    group: str
    told: tuple[Finding, ...]  # gravest first


@dataclass(frozen=True)
class AlertState:
    """Holds the open and lately ended alerts, and the incidents. It is stored in alerts.json."""

    open: tuple[Alert, ...] = ()
    ended: tuple[Alert, ...] = ()
    incidents: tuple[Incident, ...] = ()
    # Only on disk: see `to_stored`.
    newer_open: tuple[Alert, ...] = ()
    newer_ended: tuple[Alert, ...] = ()


def to_stored(state: AlertState) -> AlertState:
    """Moves alerts with newer codes to `newer_open` and `newer_ended`, for the disk.

    The first release calls the file damaged if `open` or `ended` has a code that it lacks.
    """
    return AlertState(
        open=tuple(a for a in state.open if a.finding.code in _FIRST_CODES),
        ended=tuple(a for a in state.ended if a.finding.code in _FIRST_CODES),
        incidents=state.incidents,
        newer_open=tuple(a for a in state.open if a.finding.code not in _FIRST_CODES),
        newer_ended=tuple(a for a in state.ended if a.finding.code not in _FIRST_CODES),
    )


def from_stored(stored: AlertState) -> AlertState:
    """Undoes `to_stored`, so that `open` and `ended` hold all the alerts."""
    return AlertState(
        stored.open + stored.newer_open, stored.ended + stored.newer_ended, stored.incidents
    )


@dataclass(frozen=True)
class Backlog:
    """Holds the messages that one webhook has yet to accept."""

    name: str
    format: str
    digest: str  # of where they go; the URL itself can be a secret
    bodies: tuple[object, ...] = ()  # oldest first


@dataclass(frozen=True)
class Unsent:
    """Holds the webhooks' backlogs. It is stored in outbox.json."""

    webhooks: tuple[Backlog, ...] = ()


@dataclass(frozen=True)
class Notice:
    """Holds the changes that one message tells of.

    A format for programs uses `opened` and `resolved`, which have every finding. One for people
    uses `news` and `all_clear`, which have only what starts, worsens or ends an incident.
    """

    opened: tuple[Finding, ...] = ()
    resolved: tuple[Finding, ...] = ()
    news: tuple[Finding, ...] = ()
    all_clear: tuple[Finding, ...] = ()
    replaced: tuple[Decision, ...] = ()
    still_open: int = 0  # how many alerts are open after these changes
