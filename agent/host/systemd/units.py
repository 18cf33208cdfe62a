"""Asks systemd how it starts a unit, restarts one, and speaks the sd_notify protocol."""

import contextlib
import os
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent.host.linux import commands
from agent.host.systemd import unit_file
from agent.model.places import FileLocation
from agent.model.setup import Unparsable
from agent.util.errors import AgentError

_RESTART_TIMEOUT = 300.0


@dataclass(frozen=True)
class SystemdService:
    """Holds how systemd starts a service, and which process it runs now."""

    main_pid: int
    # What a restart would run; then, if the unit was edited since, what a reboot would.
    command_lines: tuple[list[str], ...]
    files: tuple[Path, ...]  # that its command line can come from; a later one overrides
    variables: dict[str, str] = field(repr=False)


def is_running() -> bool:
    """Tells whether systemd is this machine's init system."""
    return Path("/run/systemd/system").is_dir()


def _show(unit: str, *names: str, states: tuple[str, ...] = ("loaded",)) -> dict[str, list[str]]:
    """Returns a unit's properties, or none where there is no systemd or no such unit."""
    if not is_running():
        return {}
    output = commands.run("systemctl", "show", "-p", ",".join(("LoadState", *names)), "--", unit)
    properties: dict[str, list[str]] = {}
    for line in output.stdout.split("\n"):  # splitlines() would break inside a value too
        name, _, value = line.partition("=")
        properties.setdefault(name, []).append(value)
    return properties if properties.get("LoadState", [""])[0] in states else {}


def connecting_would_start(unit: str, socket_path: Path) -> bool:
    """Tells whether the unit is down while systemd listens on its socket, ready to start it."""
    service = _show(unit, "ActiveState", "TriggeredBy")
    if not service or service["ActiveState"][0] in ("active", "reloading"):
        return False
    listeners = (
        line.rpartition(" ")[0]
        for trigger in " ".join(service.get("TriggeredBy", ())).split()
        for line in _show(trigger, "Listen").get("Listen", ())
    )
    return any(Path(path).resolve() == socket_path.resolve() for path in listeners)


def service(unit: str) -> SystemdService | None:
    """Returns how systemd starts a unit, or None if no such service is loaded."""
    shown = _show(
        unit,
        *("MainPID", "ExecStart", "Environment", "EnvironmentFiles"),
        *("NeedDaemonReload", "FragmentPath", "DropInPaths"),
    )
    loaded = re.search(r"argv\[\]=(.*?) ; ignore_errors=", "".join(shown.get("ExecStart", ())))
    if loaded is None:
        return None
    variables = _assignments(unit_file.words(" ".join(shown.get("Environment", ()))))
    listed = shown.get("EnvironmentFiles", ())
    environment_files = [Path(entry.rpartition(" (")[0]) for entry in listed]
    for file in environment_files:
        variables |= read_environment_file(file)
    unit_files = _unit_files(unit, shown)
    lines = [loaded[1].split()]
    # systemd 252 sees no need when the folder of drop-ins is itself new.
    if shown["NeedDaemonReload"] == ["yes"] or set(unit_files[1:]) != _loaded_drop_ins(shown):
        lines += [unit_file.words(start.value) for start in unit_file.exec_starts(unit_files)[-1:]]
    return SystemdService(
        int(shown["MainPID"][0]),
        tuple(expand(line, variables) for line in lines),
        (*unit_files, *environment_files),
        variables,
    )


def condition(unit: str) -> tuple[bool, Unparsable | None]:
    """Returns whether the unit has failed, and what systemd has or will have against its files."""
    names = ("ActiveState", "SubState", "FragmentPath", "DropInPaths")
    shown = _show(unit, *names, states=("loaded", "bad-setting", "error"))
    if not shown:
        return False, None
    has_failed = shown["ActiveState"] == ["failed"] or shown["SubState"] == ["auto-restart"]
    files = _unit_files(unit, shown)
    starts = [start.place for start in unit_file.exec_starts(files)]
    if len(starts) > 1:
        return has_failed, Unparsable(starts[-1], "this needs an empty `ExecStart=` line before it")
    if shown["LoadState"] != ["loaded"]:
        problem = f"`systemctl status {unit}` says why"
        return has_failed, Unparsable(FileLocation(str(files[-1])), problem)
    return has_failed, None


def _unit_files(unit: str, shown: dict[str, list[str]]) -> list[Path]:
    drop_ins = _loaded_drop_ins(shown).union(Path(f"/etc/systemd/system/{unit}.d").glob("*.conf"))
    return unit_file.with_drop_ins(Path(shown["FragmentPath"][0]), drop_ins)


def _loaded_drop_ins(shown: dict[str, list[str]]) -> set[Path]:
    return {Path(path) for path in " ".join(shown.get("DropInPaths", ())).split()}


def read_environment_file(path: Path) -> dict[str, str]:
    """Returns the variables of an `EnvironmentFile=`, without the quotes around their values."""
    variables = {setting.name: setting.value for setting in unit_file.settings([path])}
    quoted = {name: re.fullmatch(r"""(["'])(.*)\1""", text) for name, text in variables.items()}
    return variables | {name: match[2] for name, match in quoted.items() if match}


def _assignments(lines: list[str]) -> dict[str, str]:
    pairs = (line.partition("=") for line in lines if "=" in line)
    return {name.strip(): value.strip() for name, _, value in pairs}


def expand(words: list[str], variables: dict[str, str]) -> list[str]:
    """Expands variables as systemd does.

    `$NAME` alone becomes any number of words, and `${NAME}` becomes part of one.
    """
    expanded = []
    for word in words:
        if re.fullmatch(r"\$\w+", word):
            expanded += unit_file.words(variables.get(word[1:], ""))
        else:
            expanded.append(re.sub(r"\$\{(\w+)\}", lambda m: variables.get(m[1], ""), word))
    return expanded


def traces_of_change(unit: str) -> list[Path]:
    """Lists the folders that change with a new drop-in, and with a daemon-reload.

    Watch them besides the unit's own files.
    """
    return [Path(f"/etc/systemd/system/{unit}.d"), Path("/run/systemd/generator")]


def restart(unit: str, last_check: Callable[[], None]) -> None:
    """Restarts a unit, and raises AgentError if it does not start.

    `last_check` runs when nothing else stands before the restart, and may raise.
    """
    # docker.service allows three starts a minute, which a failed start uses up.
    commands.run("systemctl", "reset-failed", "--", unit)
    last_check()
    if commands.run("systemctl", "restart", "--", unit, timeout=_RESTART_TIMEOUT).returncode:
        raise AgentError(f"{unit} did not start.", f"See `journalctl -u {unit}`.")


def notify(*states: str) -> None:
    """Sends states such as `READY=1` to systemd, if it listens.

    It never blocks on a full socket.
    """
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
        sender.setblocking(False)
        sender.sendto("\n".join(states).encode(), re.sub("^@", "\0", address))


def watchdog_interval() -> float | None:
    """Returns the seconds between pings of systemd's watchdog, or None if that is off.

    That is half of the time after which systemd takes the loop to have stopped.
    """
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 2e6 if microseconds.isdigit() and int(microseconds) else None
