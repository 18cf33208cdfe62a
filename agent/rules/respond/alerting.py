"""Which findings to announce, and when: each once, gathered, with flapping damped."""

from collections.abc import Iterable
from dataclasses import replace

from agent.config import Alerts
from agent.model.alerts import Alert, AlertState, Notice
from agent.model.judged import SEVERITY_RANK, Assessment, Finding
from agent.rules.verify.open_findings import has_ended

# Alertmanager asks that a resolve be repeated for this long.
_REPEAT_RESOLVES = 300.0
_MAX_ENDED = 500
# A steady trickle of findings must not put off the first message for ever.
_MAX_GROUP_WAITS = 6


def advance(
    state: AlertState, assessment: Assessment, settings: Alerts, now: float
) -> tuple[AlertState, Notice]:
    alerts, superseded = _follow(state.open, assessment, now)
    told = [alert for alert in alerts if alert.announced]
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
    open_groups = {alert.group for alert in still_open}
    notice = Notice(
        opened=_findings(opened),
        resolved=_findings(resolved),
        news=_findings(alert for alert in opened if not _repeats(alert, told)),
        all_clear=_findings(alert for alert in resolved if alert.group not in open_groups),
    )
    return AlertState(tuple(still_open), tuple(ended[-_MAX_ENDED:])), notice


def _follow(
    before: Iterable[Alert], assessment: Assessment, now: float
) -> tuple[list[Alert], list[Alert]]:
    """The alerts brought up to date, and those that a graver one has taken the place of."""
    current = {f.key: f for f in assessment.findings if f.severity != "info"}
    alerts, superseded = [], []
    for alert in before:
        finding = current.get(alert.finding.key)
        if finding is None:
            clears = alert.cleared_at is None and has_ended(alert.finding, assessment)
            alerts.append(replace(alert, cleared_at=now) if clears else alert)
        elif _rank(finding) > _rank(alert.finding):
            superseded.append(alert)
        else:
            # Its severity never falls, since to Alertmanager that would be another alert.
            finding = replace(current.pop(finding.key), severity=alert.finding.severity)
            alerts.append(replace(alert, finding=finding, cleared_at=None))
    alerts += [Alert(f, f.cause or f.service or f.key, opened_at=now) for f in current.values()]
    return alerts, superseded


def _has_settled(times: list[float], wait: float, now: float) -> bool:
    ages = [abs(now - time) for time in times]
    return bool(ages) and (min(ages) >= wait or max(ages) >= wait * _MAX_GROUP_WAITS)


def _is_quiet(alert: Alert, settings: Alerts, now: float) -> bool:
    # abs(): a clock that was set back must not keep an alert firing.
    return abs(now - (alert.cleared_at or 0)) >= settings.resolve_after


def _was_a_blip(alert: Alert) -> bool:
    """Such as a dockerd restart. Real drift is announced however short it was."""
    return not alert.announced and alert.finding.code in ("evidence-missing", "restart-pending")


def _repeats(alert: Alert, told: list[Alert]) -> bool:
    return any(t.group == alert.group and _rank(t.finding) >= _rank(alert.finding) for t in told)


def _rank(finding: Finding) -> int:
    return SEVERITY_RANK[finding.severity]


def _findings(alerts: Iterable[Alert]) -> tuple[Finding, ...]:
    return tuple(sorted((alert.finding for alert in alerts), key=_rank, reverse=True))
