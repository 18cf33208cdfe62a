"""Looks up dockerd's options, each of which can come from its file or from a flag."""

import difflib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from agent.gpus import offer
from agent.model.places import FileLocation
from agent.model.setup import DockerdSetup
from agent.setup import blockers, runtimes
from agent.setup.blockers import KEY_FOR_FLAG, LIVE_RESTORE

DEFAULT_RUNTIME, RUNTIMES, EXEC_OPTS = "default-runtime", "runtimes", "exec-opts"
GPU_KEYS = (offer.KEY, DEFAULT_RUNTIME, RUNTIMES, LIVE_RESTORE, EXEC_OPTS)
# A brace in the wrong place puts these inside another key, where dockerd does not look.
OFTEN_NESTED = (offer.KEY, offer.FLAG, DEFAULT_RUNTIME)


class OptionValue(NamedTuple):
    """Holds one value of an option, and where it is set."""

    text: str
    place: FileLocation


class Stray(NamedTuple):
    """Holds a key of daemon.json that is not spelt, or not placed, as dockerd expects."""

    path: tuple[str, ...]
    meant: str
    value: Any

    @property
    def key(self) -> str:
        """Returns the name under which `DockerdSetup.lines` has this key."""
        return self.path[0] if len(self.path) == 1 else f"{self.path[0]}.{self.path[-1]}"


@lru_cache(maxsize=256)
def meant_key(key: str) -> str | None:
    """Returns the key that this one is, or is a slip for; or None if doctor knows no such key."""
    plain = key.strip("- ").lower().replace("_", "-")
    if plain == "host-gateway-ip":  # a key in its own right, before Docker 28
        return None
    if plain in KEY_FOR_FLAG:
        return KEY_FOR_FLAG[plain]
    return next(iter(difflib.get_close_matches(plain[:64], GPU_KEYS, 1, cutoff=0.85)), None)


def strays(settings: Mapping[str, Any], at: tuple[str, ...] = ()) -> Iterator[Stray]:
    """Yields the misspelt keys at the top level, and the GPU keys nested inside another key."""
    for key, value in settings.items():
        meant = meant_key(key) if not at or key in OFTEN_NESTED else None
        if meant is not None and (at or key != meant):
            yield Stray((*at, key), meant, value)
        elif isinstance(value, dict):
            yield from strays(value, (*at, key))


def place_of(setup: DockerdSetup, key: str, item: int | None = None) -> FileLocation:
    """Returns where daemon.json has a key, or one item of its list."""
    lines = setup.lines.get(key, ())
    position = 0 if item is None or item + 1 >= len(lines) else item + 1
    return FileLocation(setup.file, lines[position] if lines else None)


def flag_values(setup: DockerdSetup, flag: str) -> list[OptionValue]:
    """Returns each value that dockerd gets for a flag, with the place that sets it."""
    places = dict(enumerate(setup.flag_places.get(flag, ())))
    return [
        OptionValue(text, places.get(number, FileLocation("dockerd's command line")))
        for number, text in enumerate(setup.flags.get(flag, ()))
    ]


def file_values(setup: DockerdSetup, key: str, value: Any) -> list[OptionValue]:
    """Makes out as much of a list of strings as it can, whatever type the key's value has."""
    if isinstance(value, dict):
        value = [
            f"{k}={v}"
            for k, each in value.items()
            for v in (each if isinstance(each, list) else [each])
        ]
    items = value if isinstance(value, list) else [value]
    return [
        OptionValue(str(item), place_of(setup, key, number))
        for number, item in enumerate(items)
        if isinstance(item, str | int)
    ]


def spelt(value: str | bool) -> str:
    """Spells a value as JSON and TOML both write it."""
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


def default_runtime(setup: DockerdSetup) -> OptionValue:
    """Returns the default runtime for dockerd's next start: a flag's, the file's, or runc."""
    in_file = file_values(setup, DEFAULT_RUNTIME, setup.settings.get(DEFAULT_RUNTIME) or None)
    return [
        OptionValue("runc", FileLocation(setup.file)),
        *in_file,
        *flag_values(setup, DEFAULT_RUNTIME),
    ][-1]


def runtime_programs(setup: DockerdSetup) -> dict[str, str]:
    """Returns each runtime's program, by the name that the runtime is registered under."""
    registered = runtimes.registered(setup.settings, setup.flags)
    return {name: runtimes.program_of(entry, setup.release) for name, entry in registered.items()}


def cgroup_driver(setup: DockerdSetup) -> str | None:
    """Returns the cgroup driver for dockerd's next start, or None if it is left to the default."""
    return blockers.cgroup_driver(setup.settings, setup.flags)
