"""Writes the daemon's events to its log."""

from agent.model import events
from agent.model.assessment import Assessment
from agent.model.documents import (
    claim_document,
    decision_document,
    finding_document,
    pause_document,
)
from agent.usage.documents import hold_document, holder_document
from agent.util.log import log


def tell(event: events.Event) -> None:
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


def gates_choices(before: Assessment | None, after: Assessment) -> None:
    """Those that are worth a line, though they are no finding."""
    known = {(w.container.id, w.container.pid) for w in before.workloads} if before else set()
    for container in after.snapshot.containers or ():
        claim = container.claim
        is_news = claim is not None and (claim.reason or claim.kind != "swarm")
        if claim is not None and is_news and (container.id, container.pid) not in known:
            names = {"container": container.id, "service": container.service}
            log.info("gate_chose", **names, task=container.title, **claim_document(claim))
