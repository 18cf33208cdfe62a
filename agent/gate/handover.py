"""Keeps a starting container and the daemon's CUDA test from meeting on a GPU.

Each GPU has a file in the run folder. The daemon locks it for a test, and the gate locks it to
note the bundle that gets the GPU. So the gate waits for a test, and the daemon knows of a holder
that Docker does not list yet.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable
from typing import TextIO

_FOLDER = "handover"
_BUNDLES_KEPT = 16


def open_file(run_folder: str, uuid: str) -> TextIO:
    """Opens a GPU's file. It is private, since anyone who can open it could hold up a start."""
    os.makedirs(f"{run_folder}/{_FOLDER}", 0o700, exist_ok=True)
    return open(os.open(_path(run_folder, uuid), os.O_RDWR | os.O_CREAT, 0o600), "r+")


def note(
    run_folder: str, uuids: Iterable[str], bundle: str, is_current: Callable[[], bool]
) -> bool:
    """Notes that a container gets these GPUs, or returns False if the choice must be made again.

    That is so while one of them is under test, or if `is_current` denies it once none is. Any
    other failure is passed over, as it must not cost the container its start.
    """
    with contextlib.ExitStack() as stack:
        try:
            files = [stack.enter_context(open_file(run_folder, uuid)) for uuid in {*uuids}]
            for file in files:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            return True
        if not is_current():
            return False
        for file in files:
            with contextlib.suppress(OSError, ValueError):
                lines = [*file.read().splitlines(), bundle][-_BUNDLES_KEPT:]
                data = "\n".join(lines).encode()
                os.pwrite(file.fileno(), data, 0)
                os.ftruncate(file.fileno(), len(data))
    return True


def latest_bundles(run_folder: str, uuid: str) -> list[str]:
    """Lists the bundles that last got a GPU. Each is named after its container."""
    try:
        with open(_path(run_folder, uuid)) as file:
            return file.read().splitlines()
    except (OSError, ValueError):
        return []


def _path(run_folder: str, uuid: str) -> str:
    return f"{run_folder}/{_FOLDER}/{uuid.replace('/', '_')}"  # old MIG names have slashes
