"""Builds the JSON of `history` and `usage`. Keys may be added, never renamed or removed."""

from typing import Any

from agent.model.activity import GpuHold, Seconds
from agent.model.documents import SCHEMA, timestamp
from agent.usage.records import History, HistoryEntry, Usage


def history_document(history: History) -> dict[str, Any]:
    """Returns the document of `history`, with each GPU's last known index added."""
    numbers = {gpu.uuid: gpu.number for gpu in history.gpus}
    return {
        "schema": SCHEMA,
        "since": timestamp(history.since),
        "until": optional_timestamp(history.until),
        "at": optional_timestamp(history.at),
        "holds": [hold_document(hold) | {"index": numbers.get(hold.gpu)} for hold in history.holds],
        "events": [_event(entry, numbers) for entry in history.entries],
        "truncated": history.is_cut,
    }


def usage_document(usage: Usage) -> dict[str, Any]:
    """Returns the document of `usage`, in hours, with the row that held the most first.

    If some names did not fit, `next` is the first of them, and a last row has their sum.
    """
    names = sorted(usage.rows, key=lambda name: (-usage.rows[name].held, name))
    rows = [_row(name, usage.rows[name], usage.unreserved.get(name, 0.0)) for name in names]
    if usage.by == "gpu":
        numbers = {gpu.uuid: gpu.number for gpu in usage.gpus}
        rows = [row | {"index": numbers.get(row["name"])} for row in rows]
    document = {
        "schema": SCHEMA,
        "since": optional_timestamp(usage.since),
        "until": optional_timestamp(usage.until),
        "by": usage.by,
        "rows": rows,
    }
    if rest := usage.remainder:
        rows.append(_row("(other)", rest.seconds, rest.unreserved))
        document["next"] = rest.first
    return document


def optional_timestamp(seconds: float | None) -> str:
    """Formats a time, or returns an empty string for none."""
    return "" if seconds is None else timestamp(seconds)


def holder_document(hold: GpuHold) -> dict[str, Any]:
    """Returns who holds which GPU and since when, without the hours."""
    return {
        "gpu": hold.gpu,
        "container": hold.container,
        "name": hold.name,
        "service": hold.account.service,
        "stack": hold.account.stack,
        "owner": hold.account.owner,
        "start": timestamp(hold.start),
    }


def hold_document(hold: GpuHold) -> dict[str, Any]:
    """Returns a whole hold: its holder, end, hours and peak memory."""
    return {
        **holder_document(hold),
        "end": timestamp(hold.last_seen) if hold.ended else None,
        "last_seen": timestamp(hold.last_seen),
        **_hours(hold.seconds),
        "peak_memory_bytes": hold.peak_memory_bytes,
    }


def _row(name: str, seconds: Seconds, unreserved: float) -> dict[str, Any]:
    return {"name": name, **_hours(seconds), "unreserved_hours": _in_hours(unreserved)}


def _hours(seconds: Seconds) -> dict[str, Any]:
    # Work is counted some seconds after it is done, so a cut can leave a little too much of it.
    known = min(seconds.known, seconds.held)
    return {
        "held_hours": _in_hours(seconds.held),
        "busy_hours": _in_hours(min(seconds.busy, known)) if known > 0 else None,
        "unknown_hours": _in_hours(seconds.held - known),
    }


def _in_hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def _event(entry: HistoryEntry, numbers: dict[str, str]) -> dict[str, Any]:
    return {
        "time": timestamp(entry.at),
        "event": entry.event,
        "code": entry.code,
        "severity": entry.severity,
        "container": entry.container,
        "service": entry.service,
        "task": entry.task,
        "gpus": list(entry.gpus),
        "indexes": [numbers.get(gpu) for gpu in entry.gpus],
        "message": entry.message,
    }
