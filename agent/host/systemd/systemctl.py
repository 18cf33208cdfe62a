"""Sets up and removes the agent's own units. Only `reload_systemd` causes a daemon-reload."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from agent.host.linux import commands, files
from agent.host.systemd import units
from agent.model.places import UNITS_FOLDER
from agent.util.errors import AgentError

_TIMEOUT = 720.0  # a stop waits for a dockerd restart that is under way
# With --no-reload, systemd would urge a daemon-reload at every command from then on.
_ON_DISK_ONLY = "--root=/"


def require_systemd_and_root(command: str) -> None:
    """Raises AgentError, naming `command`, unless systemd runs here and the user is root."""
    if not units.is_running():
        raise AgentError(
            f"`{command}` deals with systemd units, and systemd does not run here.",
            "Have your init system run `swarm-gpu-agent sync` before dockerd, and "
            "`swarm-gpu-agent run` beside it.",
        )
    if os.geteuid() != 0:
        raise AgentError(f"`{command}` needs root.", "Run it with sudo.")


def read(unit: str) -> str | None:
    """Returns the text of an installed unit file, or None if there is none."""
    try:
        return (UNITS_FOLDER / unit).read_text(errors="replace")
    except FileNotFoundError:
        return None


def control(verb: str, unit: str, folders: Iterable[Path] = ()) -> None:
    """Makes `folders`, then applies a systemctl verb to a unit.

    The extra verb `remove` disables the unit, stops it, and deletes its file.
    """
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise files.write_error(folder, error) from None
    if verb == "remove":
        _remove(unit)
    elif verb == "enable":
        _systemctl("enable", _ON_DISK_ONLY, unit)
    else:
        _systemctl(verb, unit)


def _remove(unit: str) -> None:
    _systemctl("disable", _ON_DISK_ONLY, unit)
    _systemctl("stop", unit)
    commands.run("systemctl", "reset-failed", unit)  # fails if systemd has forgotten it already
    files.remove(UNITS_FOLDER / unit)


def loaded_variable(unit: str, name: str) -> str | None:
    """Returns an environment variable of the unit that systemd has in memory.

    The result is empty if the variable is not set, and None if there is no such unit.
    """
    if _property(unit, "LoadState") == "not-found":
        return None
    match = re.search(rf"\b{name}=(\w+)", _property(unit, "Environment"))
    return match[1] if match else ""


def enablement(unit: str) -> str:
    """Returns a word such as `enabled` or `masked`. It comes from the disk, so needs no reload."""
    return commands.run("systemctl", "is-enabled", unit).stdout.strip()


def main_pid(unit: str) -> int | None:
    """Returns the PID of a unit's main process, or None unless the unit is up and ready."""
    ready = _property(unit, "ActiveState") in ("active", "reloading")
    return int(_property(unit, "MainPID")) if ready else None


def reload_systemd() -> None:
    """Runs `systemctl daemon-reload`."""
    _systemctl("daemon-reload")


def _property(unit: str, name: str) -> str:
    return _systemctl("show", "--value", f"--property={name}", unit).strip()


def _systemctl(*arguments: str) -> str:
    result = commands.run("systemctl", *arguments, timeout=_TIMEOUT)
    if result.returncode:
        # Without a reload, newer systemds urge one with every command.
        lines = [line for line in result.stderr.splitlines() if not line.startswith("Warning:")]
        raise AgentError(
            f"`systemctl {' '.join(arguments)}` failed. {' '.join(lines[:1])}",
            "See `journalctl -e -u swarm-gpu-agent`.",
        )
    return result.stdout
