"""Sets up and removes the agent's own units. Only `reload_systemd` causes a daemon-reload."""

import re

from agent.errors import AgentError
from agent.host import commands, files
from agent.model.setup import UNITS_FOLDER

_TIMEOUT = 720.0  # a stop waits for a dockerd restart that is under way


def read(unit: str) -> str | None:
    try:
        return (UNITS_FOLDER / unit).read_text(errors="replace")
    except FileNotFoundError:
        return None


def write(unit: str, text: str) -> None:
    with files.locked(UNITS_FOLDER):
        files.write_atomically(UNITS_FOLDER / unit, text.encode())


def remove(unit: str) -> None:
    _systemctl("disable", "--no-reload", unit)
    _systemctl("stop", unit)
    commands.run("systemctl", "reset-failed", unit)  # fails if systemd has forgotten it already
    try:
        (UNITS_FOLDER / unit).unlink()
    except OSError as error:
        raise files.write_error(UNITS_FOLDER / unit, error) from None


def loaded_variable(unit: str, name: str) -> str | None:
    """From the unit that systemd has in memory: empty if it is not set, None if there is none."""
    if _property(unit, "LoadState") == "not-found":
        return None
    match = re.search(rf"\b{name}=(\w+)", _property(unit, "Environment"))
    return match[1] if match else ""


def enablement(unit: str) -> str:
    """Such as `enabled` or `masked`. It is read from the disk, so it needs no reload."""
    return commands.run("systemctl", "is-enabled", unit).stdout.strip()


def main_pid(unit: str) -> int | None:
    """None unless it is up and ready."""
    ready = _property(unit, "ActiveState") in ("active", "reloading")
    return int(_property(unit, "MainPID")) if ready else None


def enable(unit: str) -> None:
    _systemctl("enable", "--no-reload", unit)


def start(unit: str) -> None:
    _systemctl("start", unit)


def stop(unit: str) -> None:
    _systemctl("stop", unit)


def reload_systemd() -> None:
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
