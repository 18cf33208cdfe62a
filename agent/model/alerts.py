"""Findings as receivers hear of them."""

from dataclasses import dataclass

from agent.model.judged import Decision, Finding


@dataclass(frozen=True)
class Alert:
    finding: Finding
    group: str  # alerts with one cause share it
    opened_at: float
    cleared_at: float | None = None
    announced: bool = False


@dataclass(frozen=True)
class AlertState:
    open: tuple[Alert, ...] = ()
    ended: tuple[Alert, ...] = ()


@dataclass(frozen=True)
class Notice:
    """One message's worth of changes."""

    opened: tuple[Finding, ...] = ()
    resolved: tuple[Finding, ...] = ()
    news: tuple[Finding, ...] = ()  # of `opened`, those whose cause people have not heard of
    all_clear: tuple[Finding, ...] = ()  # of `resolved`, those whose cause is now wholly gone
    replaced: tuple[Decision, ...] = ()
