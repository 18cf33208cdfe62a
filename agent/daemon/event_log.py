"""Writes the daemon's events to its log."""

from collections.abc import Sequence

from typing_extensions import assert_never

from agent.model import events
from agent.model.documents import (
    claim_document,
    decision_document,
    finding_document,
    pause_document,
)
from agent.part import NodeState, Part
from agent.usage.documents import hold_document, holder_document
from agent.util.log import log


class EventLog(Part):
    """Logs each event. A journal that is slow to take the lines holds up only this part."""

    name = "event log"
    takes_stale_states = True

    def update(self, _state: NodeState, news: Sequence[events.Event]) -> None:
        """Writes a log line for each event, except those that only `history` tells of."""
        for event in news:
            _tell(event)

    def close(self, news: Sequence[events.Event]) -> None:
        """Logs the events that came after the last update."""
        for event in news:
            _tell(event)


def _tell(event: events.Event) -> None:  # noqa: C901 - one flat case for each event
    match event:
        case events.FindingChanged(name, finding):
            level = "info" if name == "finding_resolved" else finding.severity
            getattr(log, level)(name, **finding_document(finding))
        case events.GpuAssigned(hold):
            log.info("gpu_assigned", task=hold.name, **holder_document(hold))
        case events.GpuReleased(hold):
            log.info("gpu_released", task=hold.name, **hold_document(hold))
        case events.RestartDecided(name, decision):
            level = "info" if name == "restart_deferred" else "warning"
            getattr(log, level)(name, **decision_document(decision))
        case events.RestartFailed(decision, cause, fix):
            log.error("restart_failed", task=decision.finding.task, message=cause, fix=fix)
        case events.ReplacementJudged(action):
            log.info("replacement_judged", task=action.task, outcome=action.outcome)
        case events.StartFailed(failure, by, message, fix):
            names = {"container": failure.container, "service": failure.service}
            log.warning("start_failed", by=by, **names, task=failure.name, message=message, fix=fix)
        case events.PauseChanged(pause):
            log.info("paused" if pause else "resumed", **(pause_document(pause) if pause else {}))
        case events.GateChose(container, claim):
            names = {"container": container.id, "service": container.service}
            log.info("gate_chose", **names, task=container.title, **claim_document(claim))
        case events.JobChanged(name, job, owner, message):
            log.info(name, service=job, owner=owner, message=message)
        case events.ConfigReloaded(needs_restart):
            log.info("config_reloaded", needs_restart=list(needs_restart))
        case events.Cordoned() | events.Uncordoned() | events.HoldsCounted():
            pass  # `history` tells of these
        case events.UnreservedCounted() | events.OwnersFound():
            pass  # and `usage` of these
        case _:
            assert_never(event)
