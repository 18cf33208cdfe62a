"""A table of thousands of rows, over which rich's own would take many seconds."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.style import Style

from agent.util.encoding import printable

_GAP = 2
_NARROWEST = 6


@dataclass(frozen=True)
class LongTable:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Collection[str] = ()  # the headers of columns that stand right, and never fold
    styles: Sequence[str] = ()  # one for each row

    def __rich_console__(self, _console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        rows = [[printable(cell) for cell in row] for row in (self.headers, *self.rows)]
        widths = self._widths(rows, options.max_width)
        styles = ("bold", *self.styles)
        for row, style in itertools.zip_longest(rows, styles):
            for line in self._lines(row, widths):
                yield Segment(line, Style.parse(style) if style else None)
                yield Segment.line()

    def _widths(self, rows: Sequence[Sequence[str]], room: int) -> list[int]:
        """Where room is short, the widest column of names gives way."""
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
