"""What the books say of each event."""

from agent.model import events
from agent.model.assessment import Finding
from agent.usage.records import HistoryEntry


def entry_for(event: events.Event, at: float) -> HistoryEntry | None:
    """None for one that `history` need not tell, or tells as a hold."""
    match event:
        case events.FindingChanged("finding_opened" as name, finding):
            return _about(finding, at, name, finding.message, begins=finding.key)
        case events.FindingChanged("finding_resolved" as name, finding):
            return _about(finding, at, name, finding.message, ends=finding.key)
        case events.FindingChanged(name, finding):
            return _about(finding, at, name, finding.message)
        case events.RestartDecided(name, decision) if name != "restart_deferred":
            finding = decision.finding
            return _about(finding, at, name, f"{finding.message} {decision.reason}")
        case events.RestartFailed(decision, cause):
            finding = decision.finding
            return _about(finding, at, "restart_failed", f"{finding.message} {cause}")
        case events.ReplacementJudged(action):
            message = f"The replacement of {action.task} was judged: {action.outcome}."
            return HistoryEntry(
                at, "replacement_judged", message, service=action.service, task=action.task
            )
        case events.StartFailed(failure, _, message):
            return HistoryEntry(
                at,
                "start_failed",
                f"{failure.name}: {message}",
                container=failure.container,
                service=failure.service,
                task=failure.name,
            )
        case events.PauseChanged(None):
            return HistoryEntry(at, "resumed", ends="pause")
        case events.PauseChanged():
            return HistoryEntry(at, "paused", begins="pause")
    return None


def cordon(gpu: str, reason: str, at: float) -> HistoryEntry:
    return HistoryEntry(at, "cordon", reason, (gpu,), begins=f"cordon:{gpu}")


def uncordon(gpu: str, at: float) -> HistoryEntry:
    return HistoryEntry(at, "uncordon", gpus=(gpu,), ends=f"cordon:{gpu}")


def _about(
    finding: Finding, at: float, event: str, message: str, begins: str = "", ends: str = ""
) -> HistoryEntry:
    return HistoryEntry(
        at,
        event,
        message,
        finding.gpus,
        code=finding.code,
        severity=finding.severity,
        container=finding.container,
        service=finding.service,
        task=finding.task,
        begins=begins,
        ends=ends,
    )
