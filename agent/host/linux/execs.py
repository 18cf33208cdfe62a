"""Tells a container's own processes from those of a `docker exec` or a health check."""

import contextlib
import os

from agent.host.linux import procfs

_TRIES = 3


def is_exec(pid: int, main: int) -> bool:
    """Tells whether a process comes from a `docker exec` or a health check.

    `main` is the container's first process. A doubt is a yes, which can only spare the container.
    """
    for _ in range(_TRIES):
        with contextlib.suppress(*procfs.GONE):  # an ancestor has ended, so it has a new parent
            return _is_exec(pid, main)
    return True


def _is_exec(pid: int, main: int) -> bool:
    """Decides by the process's ancestry and session.

    The shim starts both the main process and each exec, each in a session of its own.
    """
    if pid == main:
        return False
    shim, child = procfs.parent_of(main), pid
    for parent in procfs.ancestors(pid):
        if parent in (main, shim):
            if procfs.session_of(child) == procfs.session_of(main):
                return False
            # The main process adopts what an exec leaves behind, such as a tmux server. Its
            # own workers may have their own sessions too, but they write to its log.
            return parent == shim or _outputs(child).isdisjoint(_outputs(main))
        child = parent
    return False  # something outside Docker put it in the container's cgroup


def _outputs(pid: int) -> set[str]:
    targets = set()
    for descriptor in (1, 2):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            targets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return targets - {os.devnull}
