"""What the tables of `status` share. A figure that is unknown is `?`, never 0."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from agent.durations import format_duration
from agent.report.screen import text

# A `status` document, or one of the objects in it.
Document = Mapping[str, Any]
Row = dict[str, Text]  # by header

UNKNOWN = "?"
_FIGURES = ("MEMORY", "UTIL", "HELD", "IDLE")
_NEVER_FOLDED = ("GPU", "UUID", "ID", "TREND", *_FIGURES)


def table(rows: Sequence[Row], without: Collection[str] = ()) -> Table:
    """Names fold where room is short, so that no figure is cut."""
    headers = [header for header in rows[0] if header not in without]
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(
            header,
            overflow="fold",
            no_wrap=header in _NEVER_FOLDED,
            justify="right" if header in _FIGURES else "left",
        )
    for row in rows:
        result.add_row(*(row[header] for header in headers))
    return result


def title(container: Document) -> str:
    return str(container["task"] or container["name"])


def size(count: int | None) -> str:
    """In MiB below 1 GiB, so that a small figure does not pass for none."""
    if count is None:
        return UNKNOWN
    if count < 2**30:
        return f"{count / 2**20:.0f}M" if count else "0"
    return f"{count / 2**30:.1f}".removesuffix(".0") + "G"


def duration(seconds: float | None) -> str:
    """To the second below a minute, and to the minute from there."""
    if seconds is None:
        return UNKNOWN
    whole = max(0, int(seconds))
    return format_duration(whole if whole < 60 else whole - whole % 60)


def faint(words: str) -> Text:
    return text(words, "dim")
