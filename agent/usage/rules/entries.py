"""Turns the daemon's events into entries of the usage database."""

from typing_extensions import assert_never

from agent.model import events
from agent.model.assessment import Finding
from agent.model.stored import Cordon
from agent.usage.records import HistoryEntry


def entry_for(event: events.Event) -> HistoryEntry | None:
    """Returns the event's entry, or None if `history` leaves it out or shows it as a hold."""
    match event:
        case events.FindingChanged(name, finding):
            begins = finding.key if name == "finding_opened" else ""
            ends = finding.key if name == "finding_resolved" else ""
            return _about(finding, event.at, name, finding.message, begins, ends)
        case events.RestartDecided(name, decision):
            if name == "restart_deferred":
                return None
            finding = decision.finding
            return _about(finding, event.at, name, f"{finding.message} {decision.reason}")
        case events.RestartFailed(decision, cause):
            finding = decision.finding
            return _about(finding, event.at, "restart_failed", f"{finding.message} {cause}")
        case events.ReplacementJudged(action):
            message = f"The replacement of {action.task} was judged: {action.outcome}."
            return HistoryEntry(
                event.at, "replacement_judged", message, service=action.service, task=action.task
            )
        case events.StartFailed(failure, _, message):
            return HistoryEntry(
                event.at,
                "start_failed",
                f"{failure.name}: {message}",
                container=failure.container,
                service=failure.service,
                task=failure.name,
            )
        case events.PauseChanged(pause):
            return (
                HistoryEntry(event.at, "paused", begins="pause")
                if pause
                else HistoryEntry(event.at, "resumed", ends="pause")
            )
        case events.JobChanged(name, job, _, message):
            return HistoryEntry(event.at, name, message, service=job)
        case events.Cordoned(placed):
            return cordon(placed)
        case events.Uncordoned(gpu):
            return uncordon(gpu, event.at)
        case (
            events.GpuAssigned()
            | events.GpuReleased()
            | events.HoldsCounted()
            | events.UnreservedCounted()
            | events.OwnersFound()
            | events.GateChose()
            | events.ConfigReloaded()
        ):
            return None
        case _:
            assert_never(event)


def cordon(placed: Cordon) -> HistoryEntry:
    """Returns the entry that begins a GPU's cordon, with its reason and author as the message."""
    message = f"{placed.reason} (by {placed.by})".lstrip() if placed.by else placed.reason
    return HistoryEntry(
        placed.since, "cordon", message, (placed.gpu,), begins=f"cordon:{placed.gpu}"
    )


def uncordon(gpu: str, at: float) -> HistoryEntry:
    """Returns the entry that ends a GPU's cordon."""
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
