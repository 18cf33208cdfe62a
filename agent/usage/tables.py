"""Draws the `history` and `usage` screens from their documents. Times are local."""

from collections.abc import Iterator
from datetime import datetime

from rich.console import RenderableType
from rich.table import Table

from agent.model.documents import Document
from agent.model.phrases import short_uuid
from agent.util.durations import format_duration, parse_timestamp
from agent.util.screen import STYLES, LongTable, show, text

_STALE = 180.0  # a running daemon brings each open hold up to date more often than this
_EMPTY = "Nothing is recorded for that time. The daemon records usage while it runs."


def print_history(history: Document, now: float) -> None:
    """Prints the tables of holds and events. `now` tells which open holds are out of date."""
    show(_history_blocks(history, now))


def print_usage(usage: Document) -> None:
    """Prints the table of held, busy, idle, unknown and unreserved GPU-hours."""
    heading = text(f"GPU-hours by {usage['by']}, {_period(usage)}", "bold")
    show([heading, _usage_table(usage) if usage["rows"] else text(_EMPTY)])


def _history_blocks(history: Document, now: float) -> Iterator[RenderableType]:
    period = f"at {_moment(history['at'])}" if history["at"] else _period(history)
    yield text(period[0].upper() + period[1:], "bold")
    if history["holds"]:
        yield _hold_table(history["holds"], now)
    else:
        yield text("No hold is recorded." if history["events"] else _EMPTY)
    if history["events"]:
        yield _event_table(history["events"])
    if history["truncated"]:
        shown = max(len(history["holds"]), len(history["events"]))
        words = f"Only the latest {shown} holds and events are shown."
        yield text(f"{words} Use --until, --at, --gpu or --json.", STYLES["warning"])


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


def _usage_table(usage: Document) -> LongTable:
    rows, figures = usage["rows"], ["HELD", "BUSY", "IDLE", "UNKNOWN", "UNRESERVED"]
    cells = [[_name(row), *_sums([row])] for row in rows]
    styles = [""] * len(rows)
    if len(rows) > 1:
        cells.append(["(total)", *_sums(rows)])
        styles.append("bold")
    return LongTable([usage["by"].upper(), *figures], cells, figures, styles)


def _name(row: Document) -> str:
    return f"{row['index']}  {row['name']}" if row.get("index") else row["name"] or "(none)"


def _sums(rows: list[Document]) -> list[str]:
    held, busy, unknown, unreserved = (
        sum(row[f"{kind}_hours"] or 0 for row in rows)
        for kind in ("held", "busy", "unknown", "unreserved")
    )
    idle = max(0, held - busy - unknown)
    cells = [f"{hours:,.2f}" for hours in (held, busy, idle, unknown, unreserved)]
    if held and all(row["busy_hours"] is None for row in rows):
        cells[1:3] = "?", "?"
    return cells


def _period(document: Document) -> str:
    since, until = (_moment(document[key]) if document[key] else "" for key in ("since", "until"))
    if until:
        return f"from {since} until {until}" if since else f"until {until}"
    return f"since {since}" if since else "in all that is kept"


def _table() -> Table:
    return Table(box=None, pad_edge=False, header_style="bold")


def _moment(stamp: str) -> str:
    return _local(stamp, "%Y-%m-%d %H:%M:%S %Z")


def _short(stamp: str) -> str:
    return _local(stamp, "%b %d %H:%M")


def _local(stamp: str, form: str) -> str:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).astimezone().strftime(form)
