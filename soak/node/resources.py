"""The agent's memory, threads, descriptors and children, read while the node is at rest."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from rig import cpu_and_memory

# In MiB, over the first reading and the second. Between those two the agent meets every fault,
# and its allocator keeps what the busiest moment needed.
_MEMORY_SLACK = (8.0, 2.0)
# Longer than anything that the agent's last piece of work leaves behind.
_SETTLING = 2.5


class Resources(NamedTuple):
    memory: float  # anonymous, in MiB
    threads: int
    descriptors: int
    children: int


def leftovers(now: Resources, earlier: Sequence[Resources]) -> list[str]:
    """Not one thread, descriptor or child may be added to those of the first reading."""
    return [
        f"{name}: from {getattr(first, name)} to {getattr(now, name)}"
        for first in earlier[:1]
        for name in ("threads", "descriptors", "children")
        if getattr(now, name) > getattr(first, name)
    ]


def growth(now: Resources, earlier: Sequence[Resources]) -> list[str]:
    return leftovers(now, earlier) + [
        f"memory: from {before.memory} to {now.memory} MiB"
        for before, slack in zip(earlier, _MEMORY_SLACK, strict=False)
        if now.memory > before.memory + slack
    ]


def _read(pid: int) -> Resources:
    threads, descriptors = (len(os.listdir(f"/proc/{pid}/{name}")) for name in ("task", "fd"))
    memory = round(cpu_and_memory.mebibytes(pid, "Anonymous"), 1)
    return Resources(memory, threads, descriptors, len(cpu_and_memory.children(pid)))


def at_rest(pid: int) -> Resources:
    """The least of each over a while: a sweep comes and goes, and a leak stays."""
    samples, deadline = [], time.monotonic() + _SETTLING
    while time.monotonic() < deadline:
        samples.append(_read(pid))
        time.sleep(0.05)
    return Resources(*map(min, zip(*samples, strict=True)))
