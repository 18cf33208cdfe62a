"""Keeps a long run from hurting the machine that it runs on."""

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rig.machine import Machine

_GIB = 2**30
_LOOK_EVERY = 5


class Headroom(NamedTuple):
    memory: float  # GiB
    disk: float  # GiB
    pids: int

    def __str__(self) -> str:
        return f"{self.memory:.1f} GiB of memory, {self.disk:.0f} GiB of disk, {self.pids} PIDs"


_LEAST = Headroom(memory=1, disk=1, pids=4000)


def confine(node: Machine) -> None:
    """A node's disk is in memory, so this bounds that too."""
    node.limit(memory=3 * _GIB, pids=4000)


def headroom() -> Headroom:
    memory = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    return Headroom(
        memory=int(memory["MemAvailable:"]) * 1024 / _GIB,
        disk=shutil.disk_usage(tempfile.gettempdir()).free / _GIB,
        pids=int(Path("/proc/sys/kernel/pid_max").read_text()) - threads,
    )


@contextlib.contextmanager
def guarded(wind_down: Callable[[str], None]) -> Iterator[None]:
    """Calls `wind_down` with the reason if the machine runs short of anything."""
    done = threading.Event()

    def guard() -> None:
        while not done.wait(_LOOK_EVERY):
            left = headroom()
            if any(amount < least for amount, least in zip(left, _LEAST, strict=True)):
                wind_down(f"This machine has only {left} left.")
                return

    threading.Thread(target=guard, daemon=True).start()
    try:
        yield
    finally:
        done.set()
