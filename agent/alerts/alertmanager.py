"""Builds the body for Alertmanager's API v2."""

from typing import Any

from agent.alerts.records import Alert, AlertState
from agent.model.documents import timestamp
from agent.util.encoding import printable

PATH = "/api/v2/alerts"
RESEND_EVERY = 30.0
# Long enough to outlast a restart of the agent.
_VALID_FOR = 300.0


def message(state: AlertState, node: str, now: float) -> list[dict[str, Any]]:
    """Returns every open alert, and a resolve for each that ended in the last 5 minutes."""
    firing = [_alert(alert, node, now + _VALID_FOR) for alert in state.open]
    ended = (_alert(alert, node, alert.cleared_at or now) for alert in state.ended)
    # An old resolve must not end the same alert's next round.
    identities = [alert["labels"] for alert in firing]
    return firing + [alert for alert in ended if alert["labels"] not in identities]


def _alert(alert: Alert, node: str, ends_at: float) -> dict[str, Any]:
    finding, latest = alert.finding, alert.latest
    # Labels are the alert's identity, so they hold only what cannot change while it lasts.
    labels = {
        "alertname": "SwarmGpu" + finding.code.removeprefix("gpu-").title().replace("-", ""),
        "code": finding.code,
        "severity": finding.severity,
        "node": node,
        "subject": finding.subject,
        "service": finding.service if finding.subject == finding.container else "",
    }
    annotations = {
        "summary": latest.message,
        "description": latest.fix,
        "task": latest.task,
        "gpus": ",".join(latest.gpus),
        "cause": latest.cause,
    }
    return {
        "labels": _as_text(labels),
        "annotations": _as_text(annotations),
        "startsAt": timestamp(min(alert.opened_at, ends_at)),
        "endsAt": timestamp(ends_at),
    }


def _as_text(values: dict[str, str]) -> dict[str, str]:
    return {name: printable(value) for name, value in values.items() if value}
