"""Reads systemd's unit files, and the environment files that they name."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agent.model.places import FileLocation


@dataclass(frozen=True)
class Setting:
    """Holds one `name=value`, which backslashes may continue over several lines."""

    name: str
    parts: tuple[tuple[FileLocation, str], ...]  # each line's share of the value

    @property
    def value(self) -> str:
        """Returns the whole value, with its lines joined by spaces."""
        return " ".join(text for _, text in self.parts).strip()

    @property
    def place(self) -> FileLocation:
        """Returns the file and line at which the setting starts."""
        return self.parts[0][0]


def settings(files: Iterable[Path]) -> Iterator[Setting]:
    """Yields the files' settings in the order in which they apply. An unreadable file has none."""
    for file in files:
        for (place, first), *rest in _joined_lines(file):
            name, equals, value = first.partition("=")
            if equals:
                yield Setting(name.strip(), ((place, value), *rest))


def exec_starts(files: Iterable[Path]) -> list[Setting]:
    """Returns the `ExecStart=` settings that are in force. An empty one clears all before it."""
    starts: list[Setting] = []
    for setting in settings(files):
        if setting.name == "ExecStart":
            starts = [*starts, setting] if setting.value else []
    return starts


def with_drop_ins(fragment: Path, drop_ins: Iterable[Path]) -> list[Path]:
    """Lists a unit's files in order. Drop-ins apply by their names, whatever their folder."""
    return [fragment, *sorted(set(drop_ins), key=lambda path: (path.name, path))]


def words(text: str) -> list[str]:
    """Splits text as a shell would, or at whitespace if a quote is left open."""
    try:
        return shlex.split(text)
    except ValueError:  # an unclosed quote
        return text.split()


def _joined_lines(file: Path) -> Iterator[list[tuple[FileLocation, str]]]:
    try:
        text = file.read_text("utf-8-sig", errors="replace")
    except OSError:
        return
    joined = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line.startswith(("#", ";")):  # skipped inside a continued line too
            continue
        joined.append((FileLocation(str(file), number), line.removesuffix("\\").rstrip()))
        if not line.endswith("\\"):
            yield joined
            joined = []
    if joined:
        yield joined
