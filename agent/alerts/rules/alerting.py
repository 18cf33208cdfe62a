"""Decides which findings to announce, and when: each once, grouped, with flapping damped."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from agent.alerts.records import Alert, AlertState, Incident, Notice
from agent.config.schema import Alerts
from agent.model.assessment import SEVERITY_RANK, Assessment, Finding
from agent.model.findings import kind_of
from agent.verify.open_findings import has_ended
from agent.verify.starts import NODE_WIDE

# Alertmanager asks that a resolve be repeated for this long.
_REPEAT_RESOLVES = 300.0
_MAX_ENDED = 500
# A steady trickle of findings must not put off the first message for ever.
_MAX_GROUP_WAITS = 6
# A container that lasts for this many times `resolve_after` is not in a crash loop.
_MAX_SUCCESSOR_WAITS = 2
# A stopped dockerd also hides its flags. monitoring/alerts.yml excuses the same two.
_SOURCES_THAT_NEED_DOCKERD = ("docker", "dockerd-config")
_MAX_TOLD = 10


def advance(
    state: AlertState, assessment: Assessment, settings: Alerts, now: float
) -> tuple[AlertState, Notice]:
    """Returns the alerts' next state for an assessment, and what is to be announced now.

    New alerts wait for `group_wait` so that they go out together, and one is resolved once its
    finding has been gone for `resolve_after`.
    """
    alerts, superseded = _follow(state.open, assessment, settings, now)
    opened = [alert for alert in alerts if not alert.announced]
    if not _has_settled([alert.opened_at for alert in opened], settings.group_wait, now):
        opened = []
    resolved = [
        alert
        for alert in alerts
        if alert.cleared_at is not None
        and (_was_a_blip(alert) or (alert.announced and _is_quiet(alert, settings, now)))
    ]
    opened = [alert for alert in opened if alert not in resolved]
    still_open = [
        replace(alert, announced=True) if alert in opened else alert
        for alert in alerts
        if alert not in resolved
    ]
    ended = [*state.ended, *(replace(alert, cleared_at=now) for alert in (*superseded, *resolved))]
    ended = [alert for alert in ended if abs(now - (alert.cleared_at or 0)) < _REPEAT_RESOLVES]
    resolved = [alert for alert in resolved if alert.announced]
    chat = follow_incidents(state, opened, resolved, still_open)
    notice = Notice(
        opened=gravest_first(alert.finding for alert in opened),
        resolved=gravest_first(alert.finding for alert in resolved),
        news=chat.news,
        all_clear=chat.all_clear,
        still_open=len(still_open),
    )
    return AlertState(tuple(still_open), tuple(ended[-_MAX_ENDED:]), chat.going_on), notice


def _follow(
    before: tuple[Alert, ...], assessment: Assessment, settings: Alerts, now: float
) -> tuple[list[Alert], list[Alert]]:
    """Returns the alerts brought up to date, and those that a graver one has taken the place of."""
    announced = {alert.finding.key for alert in before if alert.announced}
    unclaimed = {
        f.key: f
        for f in assessment.findings
        if f.severity != "info" and (f.key in announced or not _is_maintenance(f, assessment))
    }
    alerts, superseded = [], []
    for alert in before:
        if finding := unclaimed.pop(alert.finding.key, None):
            if _rank(finding) > _rank(alert.finding):
                superseded.append(alert)
                alerts.append(Alert(finding, alert.group, opened_at=now))
            else:
                # Its severity never falls, since to Alertmanager that would be another alert.
                finding = replace(finding, severity=alert.finding.severity)
                alerts.append(replace(alert, finding=finding, cleared_at=None, successor=None))
        elif successor := unclaimed.pop(alert.latest.key, None):
            alerts += _follow_successor(alert, successor, settings, now)
        elif alert.cleared_at is None and has_ended(alert.latest, assessment):
            alerts.append(replace(alert, cleared_at=now))
        else:
            alerts.append(alert)
    for finding in unclaimed.values():
        for place, alert in enumerate(alerts):
            if _succeeds(finding, alert, assessment):
                alerts[place] = replace(
                    alert, cleared_at=None, successor=finding, successor_since=now
                )
                break
        else:
            alerts.append(Alert(finding, _group(finding), opened_at=now))
    return alerts, superseded


def _group(finding: Finding) -> str:
    """Names a finding's incident.

    Findings with one cause are one incident, unless that cause lies with each by itself.
    """
    if finding.code == "start-failing" and finding.cause not in NODE_WIDE:
        return finding.key
    return finding.cause or _owner(finding) or finding.key


def _succeeds(finding: Finding, alert: Alert, assessment: Assessment) -> bool:
    """Tells whether a finding is the next round of a crash loop, and so carries that alert on."""
    last = alert.latest
    if alert.cleared_at is None or finding.subject != finding.container:
        return False
    if (finding.code, finding.cause, _owner(finding)) != (last.code, last.cause, _owner(last)):
        return False
    workload = assessment.workload(last.container)
    is_gone = workload is None or workload.container.state == "stopping"
    return is_gone and _rank(finding) <= _rank(alert.finding)


def _follow_successor(
    alert: Alert, successor: Finding, settings: Alerts, now: float
) -> list[Alert]:
    """Carries an alert on with its successor in a crash loop.

    A successor that gets graver, or stays for twice `resolve_after`, gets an alert of its own in
    the same incident.
    """
    stays = abs(now - alert.successor_since) >= settings.resolve_after * _MAX_SUCCESSOR_WAITS
    if stays or _rank(successor) > _rank(alert.finding):
        handed_over = replace(alert, cleared_at=now, successor=None)
        return [handed_over, Alert(successor, alert.group, opened_at=now)]
    return [replace(alert, cleared_at=None, successor=successor)]


def _is_maintenance(finding: Finding, assessment: Assessment) -> bool:
    snapshot = assessment.snapshot
    if snapshot.pause is None or snapshot.engine is not None:
        return False
    return finding.code == "evidence-missing" and finding.subject in _SOURCES_THAT_NEED_DOCKERD


def _has_settled(times: list[float], wait: float, now: float) -> bool:
    ages = [abs(now - time) for time in times]
    return bool(ages) and (min(ages) >= wait or max(ages) >= wait * _MAX_GROUP_WAITS)


def _is_quiet(alert: Alert, settings: Alerts, now: float) -> bool:
    # abs(): a clock that was set back must not keep an alert firing.
    return abs(now - (alert.cleared_at or 0)) >= settings.resolve_after


def _was_a_blip(alert: Alert) -> bool:
    """Tells whether a cleared alert was too short to announce, such as one for a dockerd restart.

    Drift, and all that is critical, is announced however short.
    """
    if alert.announced or alert.finding.severity == "critical":
        return False
    kind = kind_of(alert.finding)
    return kind is not None and kind.alerts == "if it lasts"


def _owner(finding: Finding) -> str:
    """Returns what outlasts a container: its service, or outside Swarm its name."""
    return finding.service or finding.task


def _rank(finding: Finding) -> int:
    return SEVERITY_RANK[finding.severity]


class IncidentChanges(NamedTuple):
    """Holds the incidents that go on, and what chat is to be told of them."""

    going_on: tuple[Incident, ...]
    news: tuple[Finding, ...]
    all_clear: tuple[Finding, ...]  # what an incident that is over opened with, and ended with


def follow_incidents(
    before: AlertState, opened: list[Alert], resolved: list[Alert], still_open: list[Alert]
) -> IncidentChanges:
    """Decides what chat hears: an incident's start, any graver finding in it, and its end."""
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
    return IncidentChanges(
        tuple(going_on),
        news=gravest_first(alert.finding for alert in news),
        all_clear=gravest_first({finding.key: finding for finding in over}.values()),
    )


def gravest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sorts findings by falling severity, and keeps the order of equals."""
    return tuple(sorted(findings, key=lambda finding: -SEVERITY_RANK[finding.severity]))


def _told(state: AlertState) -> dict[str, list[Finding]]:
    """Returns the findings that chat has been told of, by group.

    Where a release stored no incidents, its announced alerts stand for them.
    """
    announced: dict[str, list[Finding]] = {}
    for alert in state.open:
        if alert.announced:
            announced.setdefault(alert.group, []).append(alert.finding)
    return announced | {incident.group: list(incident.told) for incident in state.incidents}


def _is_graver(finding: Finding, others: list[Finding]) -> bool:
    return all(SEVERITY_RANK[finding.severity] > SEVERITY_RANK[f.severity] for f in others)
