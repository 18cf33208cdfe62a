"""Provides the locks by which commands and the daemon know of each other.

Each lock ends with the process that holds it.
"""

import contextlib
import fcntl
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from agent.host.linux import files
from agent.util.errors import AgentError

NUDGE = signal.SIGUSR1


def _open_lock(path: Path) -> TextIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Private, since anyone who can open the file could hold the lock.
        return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")
    except OSError as error:
        raise files.write_error(path, error) from None


@contextlib.contextmanager
def sole_daemon(run_folder: Path) -> Iterator[None]:
    """Holds the daemon's lock, and records its PID. Raises AgentError if another daemon runs."""
    with _open_lock(run_folder / "daemon.lock") as lock:
        if not files.acquire(lock.fileno(), fcntl.LOCK_EX, timeout=0.2):  # a nudge may hold it
            raise AgentError(
                f"The agent is already running on this node, as PID {lock.read().strip()}.",
                "Stop it first, or use `swarm-gpu-agent status` to see the node.",
            )
        # Over the old PID, which needs no room. On a full disk, watching matters more than nudges.
        try:
            os.pwrite(lock.fileno(), f"{os.getpid():<10}\n".encode(), 0)
        except OSError:
            lock.truncate(0)
        files.keep_room(run_folder)
        yield


def daemon_runs(run_folder: Path) -> bool:
    """Tells whether a daemon has this run folder. A user who cannot find out gets False."""
    with contextlib.suppress(OSError), (run_folder / "daemon.lock").open() as lock:
        return not files.acquire(lock.fileno(), fcntl.LOCK_SH, timeout=0)
    return False


def nudge_daemon(run_folder: Path, how: signal.Signals = NUDGE) -> None:
    """Signals the daemon, if one runs. The default signal has it read its state files now."""
    with _open_lock(run_folder / "daemon.lock") as lock:
        if not files.acquire(lock.fileno(), fcntl.LOCK_SH, timeout=0):
            with contextlib.suppress(ValueError, ProcessLookupError):  # it is starting or ending
                os.kill(int(lock.read()), how)


class NvmlMarker:
    """Wraps the lock that the daemon holds for as long as it has NVML open, or may open it."""

    def __init__(self, run_folder: Path) -> None:
        self._path = run_folder / "nvml.lock"
        self._lock: TextIO | None = None

    def hold(self) -> None:
        """Takes the lock, unless this object has it already."""
        if self._lock is None:
            self._lock = _open_lock(self._path)
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def drop(self) -> None:
        """Releases the lock, if this object has it."""
        if self._lock is not None:
            self._lock.close()
        self._lock = None

    def wait_until_dropped(self, timeout: float) -> bool:
        """Waits up to `timeout` seconds for the lock to be free, and tells whether it is."""
        with _open_lock(self._path) as lock:
            return files.acquire(lock.fileno(), fcntl.LOCK_EX, timeout)
