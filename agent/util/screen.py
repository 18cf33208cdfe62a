"""Draws what the screens share. They get pasted into chats, so colour never carries meaning."""

import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text

from agent.util.encoding import printable

WIDTH = 100
STYLES = {
    "critical": "bold red",
    "warning": "yellow",
    "info": "cyan",
    "drift": "bold red",
    "faults": "bold red",
    "unknown": "bold yellow",
    "ok": "green",
}
_GAP = 2
_NARROWEST = 6


def show(blocks: Iterable[RenderableType], stream: TextIO | None = None) -> None:
    """Prints the blocks to the stream, by default stdout, with an empty line between them."""
    stream = stream or sys.stdout
    print("\n".join(render(blocks, console_for(stream))), file=stream, flush=True)


def console_for(stream: TextIO) -> Console:
    """Returns a console as wide as the terminal is now, up to WIDTH."""
    coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    console = Console(file=stream, color_system="auto" if coloured else None, emoji=False)
    console.width = min(console.width, WIDTH) if stream.isatty() else WIDTH
    return console


def render(blocks: Iterable[RenderableType], console: Console) -> list[str]:
    """Returns the blocks as lines, with an empty one between blocks."""
    with console.capture() as capture:
        for block in blocks:
            console.print(block)
            console.print()
    return [line.rstrip() for line in capture.get().rstrip().split("\n")]


def labelled(rows: Iterable[tuple[Text, Text]]) -> Table:
    """Lays out pairs in two columns: a label that never wraps, and text that does."""
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def text(words: str, style: str = "") -> Text:
    """Wraps words in a printable Text, which unlike a plain string is never read as markup."""
    return Text(printable(words), style)


@dataclass(frozen=True)
class LongTable:
    """Draws rows of plain text in columns, and folds names to fit the console's width."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Collection[str] = ()  # the headers of columns that stand right, and never fold
    styles: Sequence[str] = ()  # one for each row

    def __rich_console__(self, _console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        """Yields the lines of the table for rich to print, with the headers in bold."""
        rows = [[printable(cell) for cell in row] for row in (self.headers, *self.rows)]
        widths = self._widths(rows, options.max_width)
        styles = ("bold", *self.styles)
        for row, style in itertools.zip_longest(rows, styles):
            for line in self._lines(row, widths):
                yield Segment(line, Style.parse(style) if style else None)
                yield Segment.line()

    def _widths(self, rows: Sequence[Sequence[str]], room: int) -> list[int]:
        """Returns each column's width. Where room is short, the widest column of names shrinks."""
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        widths = [min(width, room) for width in widths]
        names = [place for place, header in enumerate(self.headers) if header not in self.figures]
        while sum(widths) + _GAP * (len(widths) - 1) > room:
            widest = max(names, key=lambda place: widths[place])
            if widths[widest] <= _NARROWEST:
                break
            widths[widest] -= 1
        return widths

    def _lines(self, row: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
        folded = [
            [cell] if cell_len(cell) <= width else chop_cells(cell, width)
            for cell, width in zip(row, widths, strict=True)
        ]
        for parts in itertools.zip_longest(*folded, fillvalue=""):
            cells = []
            for part, width, header in zip(parts, widths, self.headers, strict=True):
                padding = " " * (width - cell_len(part))
                cells.append(padding + part if header in self.figures else part + padding)
            yield (" " * _GAP).join(cells).rstrip()
