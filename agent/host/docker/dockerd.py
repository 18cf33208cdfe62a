"""Finds the flags and file that dockerd starts with, and has it check a file, reload or restart."""

import contextlib
import os
import re
import shutil
import signal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from agent.config import schema
from agent.host.docker import dockerd_check, local_socket, runtime_context
from agent.host.linux import procfs
from agent.host.systemd import unit_file, units
from agent.model.places import SNAP_UNIT, FileLocation
from agent.model.setup import Launch
from agent.util.errors import AgentError, NoAnswerError

_DEFAULT_FILE = "/etc/docker/daemon.json"
_SNAP_FILE = "/var/snap/docker/current/config/daemon.json"
_SHORT_FLAGS = {
    "b": "bridge",
    "D": "debug",
    "g": "graph",
    "G": "group",
    "H": "host",
    "l": "log-level",
    "p": "pidfile",
    "s": "storage-driver",
}


def parse_flags(arguments: list[str]) -> dict[str, tuple[str, ...]]:
    """Returns the values of each dockerd flag, by its long name.

    dockerd takes no operands, so a word that follows a flag is its value.
    """
    pairs: list[tuple[str, str]] = []
    for word in arguments:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            pairs.append((name, value))
        elif word.startswith("-"):
            pairs.append((_SHORT_FLAGS.get(word[1:2], word[1:2]), word[2:].removeprefix("=")))
        elif pairs and not pairs[-1][1]:
            pairs[-1] = (pairs[-1][0], word)
    return {name: tuple(v for n, v in pairs if n == name) for name, _ in pairs}


def locate_flags(
    flags: dict[str, tuple[str, ...]], files: Sequence[Path]
) -> dict[str, tuple[FileLocation, ...]]:
    """Finds the last line that sets each value of each flag. A flag in no file is left out."""
    evidence: dict[str, dict[str, FileLocation]] = {}
    for setting in unit_file.settings(files):
        for place, text in setting.parts:
            words = re.sub(r"^\W*\w+=|[\"']", " ", text).split()  # as in Environment="OPTS=..."
            for flag, values in parse_flags(words).items():
                evidence.setdefault(flag, {}).update(dict.fromkeys(("", *values), place))
    return {
        flag: tuple(evidence[flag].get(value, evidence[flag][""]) for value in values)
        for flag, values in flags.items()
        if flag in evidence
    }


def missing(programs: Iterable[str]) -> tuple[str, ...]:
    """Returns the programs that do not exist.

    Only those given by their whole path are checked, as dockerd's PATH is its own.
    """
    return tuple(p for p in programs if os.path.isabs(p) and not os.path.exists(p))


def default_cgroup_driver() -> str:
    """Returns the cgroup driver that dockerd picks on this machine when none is configured."""
    is_unified = procfs.device_hierarchy() == ""
    return "systemd" if is_unified and units.is_running() else "cgroupfs"


class DockerdProgram:
    """Implements `machine.Dockerd` with systemd, /proc and the dockerd binary."""

    def __init__(self, settings: schema.Docker) -> None:
        self._settings = settings

    def launch(self) -> Launch:
        """Returns how dockerd will start next: as its unit says, else as it runs now."""
        unit, service = self._service()
        pid = self._listener()
        if service is not None and pid not in (None, service.main_pid):
            service = None  # the socket belongs to a dockerd that someone started by hand
        is_snap = service is not None and unit == SNAP_UNIT
        folder = Path("/")
        lines = [line for line in service.command_lines if _is_dockerd(line)] if service else []
        pid = pid or (service.main_pid if service else 0)
        started_at = None
        if pid:
            with contextlib.suppress(OSError):
                started_at = procfs.started_at(pid)
                if not lines:  # no unit, or one that starts a wrapper
                    lines = list(filter(_is_dockerd, [procfs.command_line(pid)]))
                    folder = procfs.working_directory(pid)
        if service is not None and not lines and not is_snap:
            raise NoAnswerError(
                f"{unit} starts dockerd through a wrapper, which hides its flags.",
                "Start Docker, so that they can be read from its process.",
            )
        flags: dict[str, tuple[str, ...]] = {}
        for line in reversed(lines):
            flags |= parse_flags(line[1:])
        default = _SNAP_FILE if not lines and Path(_SNAP_FILE).exists() else _DEFAULT_FILE
        file = self._settings.daemon_json or folder / flags.get("config-file", (default,))[-1]
        program = lines[0][0] if lines else "dockerd"
        inherited = runtime_context.environment(pid, service, is_snap)
        launch = Launch(
            shutil.which(program, path=inherited.variables["PATH"]) or program,
            str(file),
            flags,
            started_at=started_at,
            sources=(f"/proc/{pid}", *map(str, inherited.sources)),
            environment=inherited.variables,
            in_user_namespace=runtime_context.in_user_namespace(pid),
        )
        return _with_unit(launch, unit, service) if service else launch

    def _service(self) -> tuple[str, units.SystemdService | None]:
        """Finds dockerd's unit.

        That is the configured one, but the snap's takes the default's place where the default is
        not there, or only the snap runs.
        """
        unit = self._settings.unit
        service = units.service(unit)
        if unit == schema.Docker().unit and not (service and service.main_pid):
            snap = units.service(SNAP_UNIT)
            if snap is not None and (snap.main_pid or service is None):
                return SNAP_UNIT, snap
        return unit, service

    def objection(self, launch: Launch, text: str) -> str | None:
        """Returns what dockerd itself has against this daemon.json beside its flags, or None."""
        return dockerd_check.objection(launch, text)

    def known_flags(self, launch: Launch) -> frozenset[str]:
        """Returns the flags that this dockerd accepts, or none where it is not installed yet."""
        return frozenset(dockerd_check.listed_flags(launch.program))

    def joined_swarm(self, data_root: str) -> bool:
        """Tells whether the node has joined a swarm, even while dockerd is stopped."""
        with contextlib.suppress(PermissionError):
            return Path(data_root, "swarm", "docker-state.json").exists()
        return False

    def restart(self, launch: Launch, last_check: Callable[[], None]) -> None:
        """Restarts dockerd's unit, right after `last_check`.

        Raises AgentError if it has no unit.
        """
        if launch.unit is None:
            raise AgentError(
                f"dockerd is not run by the systemd unit {self._settings.unit}.",
                "Restart it the way you started it, or set docker.unit in the config.",
            )
        units.restart(launch.unit, last_check)

    def reload(self, launch: Launch) -> None:
        """Sends SIGHUP to dockerd, so that it reads its config file again."""
        service = units.service(launch.unit) if launch.unit else None
        pid = service.main_pid if service else self._listener()
        # To any other process, SIGHUP may mean the end.
        if not pid or procfs.name_of(pid) != "dockerd":
            raise AgentError("Cannot find dockerd's process.", "Run `systemctl reload docker`.")
        try:
            os.kill(pid, signal.SIGHUP)
        except OSError as error:
            raise AgentError(f"Cannot reload dockerd: {error.strerror}.", "Run as root.") from None

    def _listener(self) -> int | None:
        """Returns the PID of the dockerd that opened the socket.

        The result is None if dockerd is down, or systemd opened the socket.
        """
        try:
            with local_socket.connect(self._settings) as connection:
                pid = local_socket.listener_pid(connection)
        except NoAnswerError:
            return None
        return pid if procfs.name_of(pid) == "dockerd" else None


def _with_unit(launch: Launch, unit: str, service: units.SystemdService) -> Launch:
    loaded, on_disk = service.command_lines[0], service.command_lines[-1]
    edited = None
    if _is_dockerd(on_disk) and parse_flags(on_disk[1:]) != parse_flags(loaded[1:]):
        edited = parse_flags(on_disk[1:])
    sources = (*launch.sources, *map(str, (*service.files, *units.traces_of_change(unit))))
    launch = replace(launch, under_systemd=True, unit=unit, edited_flags=edited, sources=sources)
    return replace(launch, flag_places=locate_flags(launch.next_flags, service.files))


def _is_dockerd(command_line: list[str]) -> bool:
    return bool(command_line) and Path(command_line[0]).name == "dockerd"
