"""What the screens share. They get pasted into chats, so colour never carries meaning."""

import os
import sys
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console, RenderableType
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


def show(blocks: Iterable[RenderableType], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    print("\n".join(render(blocks, console_for(stream))), file=stream, flush=True)


def console_for(stream: TextIO) -> Console:
    """As wide as the terminal is now, up to WIDTH."""
    coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    console = Console(file=stream, color_system="auto" if coloured else None, emoji=False)
    console.width = min(console.width, WIDTH) if stream.isatty() else WIDTH
    return console


def render(blocks: Iterable[RenderableType], console: Console) -> list[str]:
    """The lines, with an empty one between blocks."""
    with console.capture() as capture:
        for block in blocks:
            console.print(block)
            console.print()
    return [line.rstrip() for line in capture.get().rstrip().split("\n")]


def labelled(rows: Iterable[tuple[Text, Text]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def text(words: str, style: str = "") -> Text:
    """Unlike a plain string, a Text is never read as markup."""
    return Text(printable(words), style)
