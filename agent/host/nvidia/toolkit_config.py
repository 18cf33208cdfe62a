"""Reads the settings that bear on Swarm from the NVIDIA Container Toolkit's config.toml."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit

from agent.allocation.assignment import split_values
from agent.model.places import FileLocation
from agent.model.setup import (
    ACCEPT_MOUNTS,
    ACCEPT_VARIABLES,
    MODE,
    NO_CGROUPS,
    NVIDIA_RUNTIME,
    SWARM_RESOURCE,
    Toolkit,
    Unparsable,
)
from agent.util.encoding import read_limited

_MAX_BYTES = 64 * 2**10
_SYNTAX_ERRORS = (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError)
_CDI = (NVIDIA_RUNTIME, "modes", "cdi")
_TABLE = re.compile(r"\s*\[+([^\]]+)\]")
_KEY = re.compile(r"\s*(#?)\s*([\w.\"' -]+)=")
_WATCHED = (SWARM_RESOURCE, ACCEPT_VARIABLES, MODE[-1], NO_CGROUPS[-1])


def read_config(path: Path) -> bytes:
    """Returns the file's bytes, which are empty if it is missing. Other failures raise OSError."""
    try:
        return read_limited(path, _MAX_BYTES)
    except FileNotFoundError:
        return b""


def parse(raw: bytes, file: str, version: str | None, installed: bool = True) -> Toolkit:
    """Turns config.toml into a `Toolkit`. A fault in it is recorded as `unparsable`, not raised."""
    try:
        text = raw.decode("utf-8-sig")
        settings = tomlkit.parse(text).unwrap()
    except _SYNTAX_ERRORS as error:
        syntax = Unparsable(FileLocation(file, getattr(error, "line", None)), _problem(error))
        return Toolkit(version, file, installed=installed, unparsable=syntax)
    lines, problem = _lines(text), None
    for path in ((ACCEPT_VARIABLES,), NO_CGROUPS):
        if not isinstance(_lookup(settings, path), bool | None):
            place = FileLocation(file, lines.get(".".join(path)))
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


def cdi_settings(raw: bytes) -> tuple[list[Path], str]:
    """Returns the folders in which the toolkit looks for specs, and the kind of device it seeks."""
    settings = {}
    with contextlib.suppress(*_SYNTAX_ERRORS):
        settings = tomlkit.parse(raw.decode("utf-8-sig")).unwrap()
    folders = _lookup(settings, (*_CDI, "spec-dirs"))
    if not (folders and isinstance(folders, list)):
        folders = ["/etc/cdi", "/var/run/cdi"]
    kind = _lookup(settings, (*_CDI, "default-kind")) or "nvidia.com/gpu"
    return [Path(str(folder)) for folder in folders], str(kind)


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
    """Finds the line of each watched key, as tomlkit keeps no positions.

    A key that is only in a comment gets that comment's line.
    """
    table, found = "", dict[str, int]()
    for number, line in enumerate(text.split("\n"), start=1):
        if header := _TABLE.match(line):
            table = f"{header[1]}."
        elif setting := _KEY.match(line):
            key = re.sub(r"[\"' ]", "", table + setting[2])
            if key.endswith(_WATCHED) and not (setting[1] and key in found):
                found[key] = number
    return found
