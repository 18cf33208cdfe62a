"""Reads systemd's unit files, and the environment files that they name."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agent.model.setup import FileLocation


@dataclass(frozen=True)
class Setting:
    """One `name=value`, which backslashes may continue over several lines."""

    name: str
    parts: tuple[tuple[FileLocation, str], ...]  # each line's share of the value

    @property
    def value(self) -> str:
        return " ".join(text for _, text in self.parts).strip()

    @property
    def place(self) -> FileLocation:
        return self.parts[0][0]


def settings(files: Iterable[Path]) -> Iterator[Setting]:
    """In the order in which they apply. A file that cannot be read has none."""
    for file in files:
        for (place, first), *rest in _joined_lines(file):
            name, equals, value = first.partition("=")
            if equals:
                yield Setting(name.strip(), ((place, value), *rest))


def exec_starts(files: Iterable[Path]) -> list[Setting]:
    """Those in force: an empty one clears all before it."""
    starts: list[Setting] = []
    for setting in settings(files):
        if setting.name == "ExecStart":
            starts = [*starts, setting] if setting.value else []
    return starts


def with_drop_ins(fragment: Path, drop_ins: Iterable[Path]) -> list[Path]:
    """A unit's files. Drop-ins apply in the order of their names, whatever their folder."""
    return [fragment, *sorted(set(drop_ins), key=lambda path: (path.name, path))]


def words(text: str) -> list[str]:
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
