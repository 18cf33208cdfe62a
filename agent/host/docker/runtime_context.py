"""Finds what a container's runtime inherits from the daemons that start it."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from agent.host.linux import procfs
from agent.host.systemd import units

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # systemd's
_SNAP_VARIABLES = {
    "XDG_CONFIG_HOME": "/var/snap/docker/current/etc",
    "PATH": f"/snap/docker/current/usr/bin:/snap/docker/current/bin:{_DEFAULT_PATH}",
}
# They would have a program report to systemd, or load the libraries of another file tree.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_", "LD_")
_WHOLE_RANGE = ["0", "0", "4294967295"]


@dataclass(frozen=True)
class Inherited:
    """Holds the environment that a runtime inherits, and the paths to watch for a change in it."""

    variables: dict[str, str]
    sources: tuple[Path, ...]  # one of which changes whenever they do


def environment(dockerd_pid: int, service: units.SystemdService | None, is_snap: bool) -> Inherited:
    """Returns the environment in which a container's runtime is started.

    containerd starts the runtime, and has dockerd's environment only if dockerd started it.
    """
    pid = dockerd_pid
    if not (is_snap or _has_own_containerd(pid)):
        containerd = units.service("containerd.service")
        if containerd is not None and (containerd.main_pid or not pid):
            pid, service = containerd.main_pid, containerd
    variables = _variables_of(pid) or (service.variables if service else {})
    defaults = _SNAP_VARIABLES if is_snap else {"PATH": _DEFAULT_PATH}
    kept = {name: text for name, text in variables.items() if not name.startswith(_NOT_INHERITED)}
    return Inherited(defaults | kept, (Path(f"/proc/{pid}"), *(service.files if service else ())))


def in_user_namespace(dockerd_pid: int) -> bool:
    """Tells whether the agent or dockerd is in a user namespace, as in unprivileged LXC.

    dockerd's `userns-remap` does not put it in one.
    """
    for process in ("self", dockerd_pid):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{process}/uid_map").read_text().split() != _WHOLE_RANGE:
                return True
    return False


def _has_own_containerd(dockerd_pid: int) -> bool:
    for listing in Path(f"/proc/{dockerd_pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            if "containerd" in map(procfs.name_of, map(int, listing.read_text().split())):
                return True
    return False


def _variables_of(pid: int) -> dict[str, str]:
    """Returns a process's environment, which is empty if the process is gone or unreadable."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return {name: text for name, _, text in (entry.partition("=") for entry in entries) if name}
