"""Sets up the daemon's log: readable on a terminal, one JSON object a line elsewhere."""

import os
import sys
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, Processor

from agent.util.encoding import printable
from agent.util.errors import AgentError

_SYSLOG_PRIORITY = {"critical": 2, "error": 3, "warning": 4, "info": 6}

log = structlog.get_logger()


def configure(stream: TextIO | None = None) -> None:
    """Sends the log to the stream, by default stderr, in the format that suits it."""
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


class LogOnce:
    """Turns an error in its block into a log line, and says nothing while that error repeats."""

    def __init__(self, event: str) -> None:
        self._event = event
        self.cause: str | None = None

    def __enter__(self) -> None:
        """Starts the block, and keeps the cause of the last block's error."""

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        """Swallows an AgentError, and logs it if its cause is new. Other errors pass through."""
        if not isinstance(error, AgentError):
            self.cause = None
            return False
        if error.cause != self.cause:
            log.error(self._event, message=error.cause, fix=error.fix)
        self.cause = error.cause
        return True


def _for_reading(_logger: Any, _level: str, event: EventDict) -> EventDict:
    """Makes an event printable, and drops a finding's keys that its message already covers."""
    if "code" in event:
        shown: tuple[str, ...] = ("timestamp", "level", "event", "code", "message", "reason")
        shown += ("fix",) if event["level"] != "info" else ()
        event = {key: event[key] for key in shown if key in event}
    return {
        key: printable(value) if isinstance(value, str) and key != "exception" else value
        for key, value in event.items()
    }


def _with_priority(_logger: Any, level: str, line: Any) -> str:
    """Adds a prefix that the journal strips, filing the line under that priority."""
    return f"<{_SYSLOG_PRIORITY.get(level, 6)}>{line}"


def _is_journal(stream: TextIO) -> bool:
    if "JOURNAL_STREAM" not in os.environ:
        return False
    status = os.fstat(stream.fileno())
    return os.environ["JOURNAL_STREAM"] == f"{status.st_dev}:{status.st_ino}"
