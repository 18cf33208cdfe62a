"""Keeps the line of tasks that wait for GPUs. A task's file counts while its gate is running."""

import contextlib
import os

from agent.allocation import formats
from agent.allocation.formats import Fates, Waiter
from agent.gate import bundles


def in_line(run_folder: str) -> list[Waiter]:
    """Lists the waiting tasks, in the order in which they came."""
    found = []
    for path in _files(run_folder):
        with contextlib.suppress(OSError, ValueError):  # it has just left
            waiter = formats.load_waiter(bundles.read(path))
            if _is_alive(waiter):
                found.append(waiter)
    return sorted(found, key=lambda waiter: waiter.came_at)


def enter(run_folder: str, waiter: Waiter) -> bool:
    """Writes a task's file, and tells whether it could. The daemon then asks a manager about it."""
    try:
        os.makedirs(f"{run_folder}/{formats.WAITERS_FOLDER}", 0o755, exist_ok=True)
        bundles.write(_file_of(run_folder, waiter), formats.dump_waiter(waiter), 0o644)
    except OSError:
        return False
    return True


def leave(run_folder: str, waiter: Waiter) -> None:
    """Removes a task's file, and any that a killed gate has left."""
    with contextlib.suppress(OSError):
        os.unlink(_file_of(run_folder, waiter))
    for path in _files(run_folder):
        with contextlib.suppress(OSError, ValueError):
            if not _is_alive(formats.load_waiter(bundles.read(path))):
                os.unlink(path)


def read_fates(run_folder: str) -> Fates:
    """Returns a manager's last answer to the daemon, which is empty if it cannot be read."""
    try:
        return formats.load_fates(bundles.read(f"{run_folder}/{formats.FATES_FILE}"))
    except (OSError, ValueError):
        return Fates({})


def _files(run_folder: str) -> list[str]:
    folder = f"{run_folder}/{formats.WAITERS_FOLDER}"
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".json")]
    except OSError:
        return []


def _file_of(run_folder: str, waiter: Waiter) -> str:
    return f"{run_folder}/{formats.WAITERS_FOLDER}/{waiter.container}.json"


def _is_alive(waiter: Waiter) -> bool:
    """Tells whether a task's gate still runs.

    The bundle is among a gate's arguments, so a PID that was used again does not pass.
    """
    return waiter.container.encode() in bundles.read(f"/proc/{waiter.pid}/cmdline")
