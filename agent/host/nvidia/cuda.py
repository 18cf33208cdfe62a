"""Tries CUDA on a GPU in a child process, because its calls can hang for good."""

import fcntl
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from agent.gate import handover
from agent.host import cuda_probe
from agent.host.linux.gpu_nodes import registered_majors

_EXIT_GRACE = 2.0
_OWN_END = 10.0  # seconds after its deadline, by when a living parent has ended it
_MAX_OUTPUT = 2**16


class Probe:
    """Runs one test, and calls `on_end` from another thread when it has ended or is overdue."""

    def __init__(self, uuid: str, depth: str, timeout: float, on_end: Callable[[], None]) -> None:
        self.uuid = uuid
        self.output: str | None = None  # set once the child has ended
        self._deadline = time.monotonic() + timeout
        lifetime = str(math.ceil(timeout + _OWN_END))
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", cuda_probe.__file__, depth, lifetime],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=_environment(uuid),
        )
        self.pid = self._process.pid
        self._listener = threading.Thread(
            target=self._await, args=(timeout, on_end), name="cuda", daemon=True
        )
        self._listener.start()

    @property
    def is_overdue(self) -> bool:
        """Tells whether the child still runs after its deadline."""
        return self.output is None and time.monotonic() >= self._deadline

    def wait(self, seconds: float) -> str | None:
        """Waits for the child to end, and returns its output, or None if it still runs."""
        self._listener.join(seconds)
        return self.output

    def stop(self) -> None:
        """Ends the child without waiting, as one stuck in the driver can outlive even SIGKILL."""
        self._process.terminate()
        killer = threading.Timer(_EXIT_GRACE, self._process.kill)
        killer.daemon = True
        killer.start()

    def _await(self, timeout: float, on_end: Callable[[], None]) -> None:
        try:
            output, _ = self._process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            on_end()
            output, _ = self._process.communicate()
        self.output = output[-_MAX_OUTPUT:].decode(errors="replace")
        on_end()


def _environment(uuid: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if "CUDA_" not in name}
    environment["CUDA_CACHE_DISABLE"] = "1"
    # With no pipe folder it cannot become a client of MPS, or make that start a server.
    environment["CUDA_MPS_PIPE_DIRECTORY"] = os.devnull
    if uuid.startswith(("GPU-", "MIG-")):  # CUDA does not know a Jetson's UUID
        environment["CUDA_VISIBLE_DEVICES"] = uuid
    return environment


StartProbe = Callable[[str, str, float, Callable[[], None]], Probe]


def reserve(run_folder: Path, uuid: str) -> TextIO | None:
    """Keeps the gate from handing out a GPU, until the returned file is closed.

    Returns None if the gate has handed it out, is doing so, or cannot be kept from it.
    """
    try:
        file = handover.open_file(str(run_folder), uuid)
    except OSError:
        return None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not any(map(os.path.exists, handover.latest_bundles(str(run_folder), uuid))):
            return file
    except BlockingIOError:
        pass
    file.close()
    return None


def lacks_uvm(root: Path = Path("/")) -> bool:
    """Tells whether the driver is loaded without nvidia-uvm.

    A job's CUDA has that module loaded on demand, which the daemon's unit forbids. So a test would
    fail on a sound GPU.
    """
    drivers = registered_majors(root)
    return any(name.startswith("nvidia") for name in drivers) and "nvidia-uvm" not in drivers
