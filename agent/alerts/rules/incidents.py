"""What chat hears of a group of alerts: its start, any rise in severity, and its end."""

from collections.abc import Iterable
from typing import NamedTuple

from agent.alerts.records import Alert, AlertState, Incident
from agent.model.assessment import SEVERITY_RANK, Finding

_MAX_TOLD = 10


class Changes(NamedTuple):
    going_on: tuple[Incident, ...]
    news: tuple[Finding, ...]
    all_clear: tuple[Finding, ...]  # what an incident that is over opened with, and ended with


def follow_incidents(
    before: AlertState, opened: list[Alert], resolved: list[Alert], still_open: list[Alert]
) -> Changes:
    told = _told(before)
    news = [alert for alert in opened if _is_graver(alert.finding, told.get(alert.group, []))]
    for alert in news:
        told.setdefault(alert.group, []).append(alert.finding)
    open_groups = {alert.group for alert in still_open}
    going_on, over = [], []
    for group, findings in told.items():
        if group in open_groups:
            going_on.append(Incident(group, gravest_first(findings)[:_MAX_TOLD]))
        else:
            over += [*findings, *(alert.finding for alert in resolved if alert.group == group)]
    return Changes(
        tuple(going_on),
        news=gravest_first(alert.finding for alert in news),
        all_clear=gravest_first({finding.key: finding for finding in over}.values()),
    )


def gravest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: -SEVERITY_RANK[finding.severity]))


def _told(state: AlertState) -> dict[str, list[Finding]]:
    """By group. Where a release stored no incidents, its announced alerts stand for them."""
    announced: dict[str, list[Finding]] = {}
    for alert in state.open:
        if alert.announced:
            announced.setdefault(alert.group, []).append(alert.finding)
    return announced | {incident.group: list(incident.told) for incident in state.incidents}


def _is_graver(finding: Finding, others: list[Finding]) -> bool:
    return all(SEVERITY_RANK[finding.severity] > SEVERITY_RANK[f.severity] for f in others)
