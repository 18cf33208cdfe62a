"""Draws the `history` and `usage` screens from their documents. Times are local."""

from collections.abc import Iterator
from datetime import datetime

from rich.console import RenderableType
from rich.table import Table

from agent.model.documents import Document
from agent.model.phrases import short_uuid
from agent.util.durations import format_duration, parse_timestamp
from agent.util.screen import STYLES, show, text

_STALE = 180.0  # a running daemon brings each open hold up to date more often than this
_EMPTY = "Nothing is recorded for that time. The daemon records usage while it runs."


def print_history(history: Document, now: float) -> None:
    """Prints the tables of holds and events. `now` tells which open holds are out of date."""
    show(_history_blocks(history, now))


def print_usage(usage: Document) -> None:
    """Prints the table of held, busy, idle and unknown GPU-hours."""
    period = f"since {_moment(usage['since'])}" if usage["since"] else "in all that is kept"
    heading = text(f"GPU-hours by {usage['by']}, {period}", "bold")
    show([heading, _usage_table(usage) if usage["rows"] else text(_EMPTY)])


def _history_blocks(history: Document, now: float) -> Iterator[RenderableType]:
    word = "At" if history["at"] else "Since"
    yield text(f"{word} {_moment(history['since'])}", "bold")
    if history["holds"]:
        yield _hold_table(history["holds"], now)
    else:
        yield text("No hold is recorded." if history["events"] else _EMPTY)
    if history["events"]:
        yield _event_table(history["events"])
    if history["truncated"]:
        shown = max(len(history["holds"]), len(history["events"]))
        words = f"Only the latest {shown} holds and events are shown."
        yield text(f"{words} Use --at, --gpu or --json.", STYLES["warning"])


def _hold_table(holds: list[Document], now: float) -> Table:
    table = _table()
    for header in ("GPU", "CONTAINER", "OWNER"):
        table.add_column(header, overflow="fold")
    for header in ("FROM", "TO"):
        table.add_column(header, no_wrap=True)
    for header in ("HELD", "BUSY", "PEAK"):
        table.add_column(header, no_wrap=True, justify="right")
    for hold in holds:
        busy, peak = hold["busy_hours"], hold["peak_memory_bytes"]
        cells = (
            hold["index"] or short_uuid(hold["gpu"]),
            hold["name"],
            hold["owner"] or "-",
            _short(hold["start"]),
            _end(hold, now),
            format_duration(round(hold["held_hours"] * 3600)),
            "?" if busy is None else format_duration(round(busy * 3600)),
            "?" if peak is None else f"{peak / 2**30:.1f} GiB",
        )
        table.add_row(*map(text, cells))
    return table


def _end(hold: Document, now: float) -> str:
    if hold["end"]:
        return _short(hold["end"])
    if now - parse_timestamp(hold["last_seen"]) > _STALE:
        return f"{_short(hold['last_seen'])} or later"
    return "now"


def _event_table(events: list[Document]) -> Table:
    table = _table()
    table.add_column("TIME", no_wrap=True)
    table.add_column("EVENT", no_wrap=True)
    table.add_column("WHAT", overflow="fold")
    for event in events:
        about = event["code"]
        if not about and event["gpus"]:  # a cordon, whose message is only its reason
            about = f"GPU {event['indexes'][0] or event['gpus'][0]}"
        what = ": ".join(filter(None, (about, event["message"])))
        style = "" if event["event"] == "finding_resolved" else STYLES.get(event["severity"], "")
        table.add_row(
            _local(event["time"], "%b %d %H:%M:%S"), text(event["event"], style), text(what)
        )
    return table


def _usage_table(usage: Document) -> Table:
    table, rows = _table(), usage["rows"]
    table.add_column(usage["by"].upper(), overflow="fold")
    for header in ("HELD", "BUSY", "IDLE", "UNKNOWN"):
        table.add_column(header, no_wrap=True, justify="right")
    for row in rows:
        name = f"{row['index']}  {row['name']}" if row.get("index") else row["name"]
        table.add_row(text(name or "(none)"), *_sums([row]))
    if len(rows) > 1:
        table.add_row("(total)", *_sums(rows), style="bold")
    return table


def _sums(rows: list[Document]) -> list[str]:
    held, busy, unknown = (
        sum(row[key] or 0 for row in rows) for key in ("held_hours", "busy_hours", "unknown_hours")
    )
    cells = [f"{hours:,.2f}" for hours in (held, busy, max(0, held - busy - unknown), unknown)]
    if all(row["busy_hours"] is None for row in rows):
        cells[1:3] = "?", "?"
    return cells


def _table() -> Table:
    return Table(box=None, pad_edge=False, header_style="bold")


def _moment(stamp: str) -> str:
    return _local(stamp, "%Y-%m-%d %H:%M:%S %Z")


def _short(stamp: str) -> str:
    return _local(stamp, "%b %d %H:%M")


def _local(stamp: str, form: str) -> str:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).astimezone().strftime(form)
