"""What the tables of `status` share. A figure that is unknown is `?`, never 0."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from agent.util.durations import format_duration
from agent.util.screen import text

# A `status` document, or one of the objects in it.
Document = Mapping[str, Any]
Row = dict[str, Text]  # by header

UNKNOWN = "?"
_FIGURES = ("MEMORY", "UTIL", "HELD", "IDLE")
_KEPT_WHOLE = ("GPU", "STATE", "TREND", *_FIGURES)
_GAP, _WIDEST = 2, 23


def table(rows: Sequence[Row], width: int, spare: str, without: Collection[str]) -> Table:
    """Where room is short, the `spare` column goes, and then names fold. No figure is cut."""
    needs = {
        header: max(len(header), *(row[header].cell_len for row in rows))
        for header in rows[0]
        if header not in without
    }
    if sum(needs.values()) + _GAP * (len(needs) - 1) > width:
        del needs[spare]
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header, need in needs.items():
        result.add_column(
            header,
            width=min(need, _WIDEST) if header in _KEPT_WHOLE else None,
            overflow="fold",
            justify="right" if header in _FIGURES else "left",
        )
    for row in rows:
        result.add_row(*(row[header] for header in needs))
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
