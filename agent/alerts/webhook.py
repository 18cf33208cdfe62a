"""Builds webhook bodies: JSON for programs, and text for Slack-compatible chats."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from agent.alerts.records import Notice
from agent.model.assessment import Finding
from agent.model.documents import SCHEMA, decision_document, finding_document, timestamp
from agent.model.phrases import counted
from agent.util.encoding import printable

_MAX_LINES = 10
_MAX_FIXES = 3


def json_message(notice: Notice, node: str, now: float) -> dict[str, Any] | None:
    """Returns a body with an event for each change, or None if there is none."""
    events = [
        *({"event": "finding_opened", **finding_document(f)} for f in notice.opened),
        *({"event": "task_replaced", **decision_document(d)} for d in notice.replaced),
        *({"event": "finding_resolved", **finding_document(f)} for f in notice.resolved),
    ]
    if not events:
        return None
    # A retry repeats the id, so a receiver can tell it from a new message.
    envelope = {"schema": SCHEMA, "id": str(uuid.uuid4()), "node": node, "time": timestamp(now)}
    return envelope | {"events": events}


def slack_message(notice: Notice, node: str, _now: float) -> dict[str, Any] | None:
    """Returns a chat message with at most 3 next steps, or None if people need hear nothing."""
    lines = list(_chat_lines(notice, f"`{_inert(node)}`"))
    return {"text": "\n".join(lines)} if lines else None


# By the `format` of a `Webhook` in config/schema.py.
FORMATS = {"json": json_message, "slack": slack_message}


def _chat_lines(notice: Notice, node: str) -> Iterator[str]:
    if notice.news:
        severity = notice.news[0].severity.upper()
        yield f"*{severity}* on {node}: {counted(len(notice.news), 'GPU finding')}"
        yield _block(notice.news)
        for fix in list(dict.fromkeys(finding.fix for finding in notice.news))[:_MAX_FIXES]:
            yield f"Next step: {_escaped(fix)}"
    if notice.replaced:
        yield f"*REPLACED* on {node}"
        yield _block([decision.finding for decision in notice.replaced])
    if notice.all_clear:
        yield f"*RESOLVED* on {node}: all of this incident has ended"
        yield _block(notice.all_clear)
        if notice.still_open:
            yield f"Still open on this node: {counted(notice.still_open, 'other finding')}."


def _block(findings: Sequence[Finding]) -> str:
    """Lists findings in a code block, where no chat turns a name into a mention, link or markup."""
    lines = [_inert(f"{finding.code}: {finding.message}") for finding in findings[:_MAX_LINES]]
    if len(findings) > _MAX_LINES:
        lines.append(f"and {len(findings) - _MAX_LINES} more")
    return "\n".join(("```", *lines, "```"))


def _inert(text: str) -> str:
    return _escaped(text).replace("`", "'")


def _escaped(text: str) -> str:
    return printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
