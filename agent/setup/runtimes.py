"""Interprets dockerd's runtimes, which its file and its `--add-runtime` flags may both register."""

from collections.abc import Iterator, Mapping
from typing import Any

from agent.model.setup import Flags

Settings = Mapping[str, Any]

FLAG = "add-runtime"
_BUILT_IN = ("runc", "io.containerd.runc.v2", "io.containerd.runtime.v1.linux")
_EXCLUSIVE = (("path", "runtimeType"), ("path", "options"), ("runtimeType", "runtimeArgs"))


def in_file(settings: Settings) -> dict[str, Any]:
    """Returns the runtimes in daemon.json by name, or none if that key is malformed."""
    listed = settings.get("runtimes")
    return listed if isinstance(listed, dict) else {}


def in_flags(flags: Flags) -> dict[str, Any]:
    """Returns the runtimes that flags register, in the form that the file would have."""
    pairs = (text.partition("=") for text in flags.get(FLAG, ()))
    return {name.strip().lower(): {"path": path.strip()} for name, _, path in pairs}


def only_in_flags(settings: Settings, flags: Flags) -> dict[str, Any]:
    """Returns the runtimes that a reload loses, as it replaces dockerd's by the file's."""
    return {name: e for name, e in in_flags(flags).items() if name not in in_file(settings)}


def registered(settings: Settings, flags: Flags) -> dict[str, Any]:
    """Returns the runtimes of the file and the flags. Where both have a name, the file wins."""
    return in_file(settings) | only_in_flags(settings, flags)


def program_of(entry: Any, release: int | None = None) -> str:
    """Returns the program that a runtime's entry names, which is empty for a shim with none."""
    if not isinstance(entry, dict):
        return ""
    options = None if _reads_only_path(release) else entry.get("options")
    binary = options.get("BinaryName") if isinstance(options, dict) else None
    return str(entry.get("path") or binary or "")


def bad_default(settings: Settings, flags: Flags, release: int | None) -> str:
    """Says why dockerd would not find its default runtime. The text is empty if it would."""
    in_settings = str(settings.get("default-runtime") or "")
    default = in_settings or flags.get("default-runtime", ("",))[-1]
    is_old = release is not None and release < 23
    # From 23 a dotted name is a containerd shim, which needs no registration.
    is_shim = "." in default and "/" not in default and not is_old
    if is_shim or default in ("", *_BUILT_IN, *in_file(settings)):
        return ""
    if default not in in_flags(flags):
        return f"The default runtime {default!r} is not under runtimes"
    if is_old and in_settings:
        return f"Docker 20.10 looks for the file's default runtime {default!r} only under runtimes"
    return ""


def bad_entries(settings: Settings, release: int | None) -> Iterator[str]:
    """Yields what dockerd would have against the file's runtimes."""
    for name, entry in in_file(settings).items():
        if name == "runc":
            yield "The runtime name 'runc' is reserved"
        if not isinstance(entry, dict) or _reads_only_path(release):
            continue
        given = {key.lower() for key, value in entry.items() if value}
        if not given & {"path", "runtimetype"}:
            yield f"The runtime {name!r} has neither a path nor a runtimeType"
        for one, other in _EXCLUSIVE:
            if {one.lower(), other.lower()} <= given:
                yield f"The runtime {name!r} has both {one} and {other}"


def _reads_only_path(release: int | None) -> bool:
    """Tells whether dockerd is before 24, and so reads only `path` and `runtimeArgs`, unchecked."""
    return release is not None and release < 24
