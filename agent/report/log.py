"""The daemon's log: readable on a terminal, one JSON object a line elsewhere."""

import os
import sys
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, Processor

from agent.encoding import printable
from agent.errors import AgentError
from agent.model import events
from agent.model.diagnosis import Diagnosis, Fault
from agent.model.judged import Assessment
from agent.report.books_documents import hold_document, holder_document
from agent.report.diagnosis_document import fault_document
from agent.report.documents import (
    claim_document,
    decision_document,
    finding_document,
    pause_document,
)

_SYSLOG_PRIORITY = {"critical": 2, "error": 3, "warning": 4, "info": 6}

log = structlog.get_logger()


def configure(stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,
    ]
    if stream.isatty():
        colors = not os.environ.get("NO_COLOR")
        processors += [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            _for_reading,
            structlog.dev.ConsoleRenderer(colors=colors, sort_keys=False),
        ]
    else:
        processors += [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
        if _is_journal(stream):
            processors.append(_with_priority)
    structlog.configure(processors, logger_factory=structlog.WriteLoggerFactory(stream))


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


def setup_fault_opened(fault: Fault, diagnosis: Diagnosis) -> None:
    log.warning("setup_fault_opened", **fault_document(fault, diagnosis))


def gates_choices(before: Assessment | None, after: Assessment) -> None:
    """Those that are worth a line, though they are no finding."""
    known = {(w.container.id, w.container.pid) for w in before.workloads} if before else set()
    for container in after.snapshot.containers or ():
        claim = container.claim
        is_news = claim is not None and (claim.reason or claim.kind != "swarm")
        if claim is not None and is_news and (container.id, container.pid) not in known:
            names = {"container": container.id, "service": container.service}
            log.info("gate_chose", **names, task=container.title, **claim_document(claim))


class Once:
    """Turns an error in its block into a log line, and says nothing while that error repeats."""

    def __init__(self, event: str) -> None:
        self._event = event
        self.cause: str | None = None

    def __enter__(self) -> None:
        return None

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, AgentError):
            self.cause = None
            return False
        if error.cause != self.cause:
            log.error(self._event, message=error.cause, fix=error.fix)
        self.cause = error.cause
        return True


def _for_reading(_logger: Any, _level: str, event: EventDict) -> EventDict:
    """A finding's message already says what its other keys do."""
    if "code" in event:
        shown: tuple[str, ...] = ("timestamp", "level", "event", "code", "message", "reason")
        shown += ("fix",) if event["level"] != "info" else ()
        event = {key: event[key] for key in shown if key in event}
    return {
        key: printable(value) if isinstance(value, str) and key != "exception" else value
        for key, value in event.items()
    }


def _with_priority(_logger: Any, level: str, line: Any) -> str:
    """The journal strips this prefix, and files the line under that priority."""
    return f"<{_SYSLOG_PRIORITY.get(level, 6)}>{line}"


def _is_journal(stream: TextIO) -> bool:
    if "JOURNAL_STREAM" not in os.environ:
        return False
    status = os.fstat(stream.fileno())
    return os.environ["JOURNAL_STREAM"] == f"{status.st_dev}:{status.st_ino}"
