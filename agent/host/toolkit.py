"""The NVIDIA Container Toolkit: its version, and the settings that bear on Swarm."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from agent.allocation.assignment import split_values
from agent.encoding import decode_text, read_limited
from agent.errors import AgentError, NoAnswerError
from agent.host import commands, files
from agent.model.diagnosis import Edit
from agent.model.setup import (
    ACCEPT_MOUNTS,
    ACCEPT_VARIABLES,
    MODE,
    NO_CGROUPS,
    NVIDIA_RUNTIME,
    SWARM_RESOURCE,
    Launch,
    Place,
    Toolkit,
    Unparsable,
)

_MAX_BYTES = 64 * 2**10
_TABLE = re.compile(r"\s*\[+([^\]]+)\]")
_KEY = re.compile(r"\s*(#?)\s*([\w.\"' -]+)=")
_WATCHED = (SWARM_RESOURCE, ACCEPT_VARIABLES, MODE[-1], NO_CGROUPS[-1])


class ToolkitReader:
    """Reads again only when the program or its config has changed."""

    def __init__(self, config_file: Path = Path("/etc", NVIDIA_RUNTIME, "config.toml")) -> None:
        self._config_file = config_file
        self._stamps: tuple[files.Stamp, files.Stamp] | None = None
        self._toolkit: Toolkit | None = None

    def read(
        self, registered: str = NVIDIA_RUNTIME, launch: Launch | None = None
    ) -> Toolkit | None:
        """None where its config cannot be read. `registered` is the program that dockerd runs."""
        program = shutil.which(registered) or shutil.which(NVIDIA_RUNTIME)
        stamps = files.stamp(Path(program)) if program else None, files.stamp(self._config_file)
        known = self._toolkit
        if stamps != self._stamps or known is None or (program and known.version is None):
            self._stamps, self._toolkit = stamps, self._load(program)
        return self._toolkit

    def _load(self, program: str | None) -> Toolkit | None:
        try:
            raw = read_config(self._config_file)
        except OSError:
            return None
        version = _version(program) if program else None
        return parse(raw, str(self._config_file), version, installed=program is not None)


def read_config(path: Path) -> bytes:
    try:
        return read_limited(path, _MAX_BYTES)
    except FileNotFoundError:
        return b""


def parse(raw: bytes, file: str, version: str | None, installed: bool = True) -> Toolkit:
    try:
        text = raw.decode("utf-8-sig")
        settings = tomlkit.parse(text).unwrap()
    except (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        syntax = Unparsable(Place(file, getattr(error, "line", None)), _problem(error))
        return Toolkit(version, file, installed=installed, unparsable=syntax)
    lines, problem = _lines(text), None
    for path in ((ACCEPT_VARIABLES,), NO_CGROUPS):
        if not isinstance(_lookup(settings, path), bool | None):
            place = Place(file, lines.get(".".join(path)))
            problem = Unparsable(place, f"{path[-1]} takes true or false, with no quotes")
    return Toolkit(
        version,
        file,
        mode=str(_lookup(settings, MODE) or "auto"),
        swarm_resource=_names(settings.get(SWARM_RESOURCE)),
        accepts_variables=settings.get(ACCEPT_VARIABLES) is not False,
        no_cgroups=_lookup(settings, NO_CGROUPS) is True,
        installed=installed,
        misplaced=dict(_misplaced(settings, ())),
        accepts_mounts=settings.get(ACCEPT_MOUNTS) is True,
        lines=lines,
        unparsable=problem,
    )


def edited(raw: bytes, edits: Sequence[Edit]) -> bytes:
    """Comments, order and line endings stay."""
    text = decode_text(raw)
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    expected = document.unwrap()
    for edit in edits:
        edit.apply(document)
        edit.apply(expected)
    result = tomlkit.dumps(document)
    if tomlkit.parse(result).unwrap() != expected:
        cause = "config.toml is laid out in a way that cannot be edited safely."
        raise AgentError(cause, "Make the change by hand.")
    return result.replace("\n", "\r\n" if "\r\n" in text else "\n").encode()


def _problem(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8"
    if isinstance(error, RecursionError):
        return "it is nested too deep"
    return re.sub(r"\.? at line \d+ col \d+$|\.$", "", str(error))


def _lookup(settings: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def _names(value: object) -> tuple[str, ...]:
    return tuple(split_values(str(value or "")))


def _misplaced(table: dict[str, Any], at: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    if at and SWARM_RESOURCE in table:
        yield ".".join(at), _names(table[SWARM_RESOURCE])
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _misplaced(value, (*at, name))


def _lines(text: str) -> dict[str, int]:
    """tomlkit keeps no positions. A key that is only in a comment gets that comment's line."""
    table, found = "", dict[str, int]()
    for number, line in enumerate(text.split("\n"), start=1):
        if header := _TABLE.match(line):
            table = f"{header[1]}."
        elif setting := _KEY.match(line):
            key = re.sub(r"[\"' ]", "", table + setting[2])
            if key.endswith(_WATCHED) and not (setting[1] and key in found):
                found[key] = number
    return found


def _version(program: str) -> str | None:
    try:
        output = commands.run(program, "--version", timeout=2).stdout
    except NoAnswerError:
        return None
    # Only the first line is the toolkit's; runc's own version follows.
    match = re.match(r"NVIDIA Container Runtime version v?(\d\S*)", output)
    return match[1] if match else None
