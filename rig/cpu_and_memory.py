"""What processes use, by the host's /proc."""

import contextlib
import os
import time
from pathlib import Path

GONE = (FileNotFoundError, ProcessLookupError)


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(*GONE):
            found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return found


def family(pid: int) -> list[int]:
    members = [pid]
    for child in children(pid):
        with contextlib.suppress(*GONE):
            members += family(child)
    return members


def mebibytes(pid: int, field: str) -> float:
    """A field of smaps_rollup, such as Pss. A process that has ended has none."""
    with contextlib.suppress(*GONE):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) / 1024
    return 0.0


def family_pss(pid: int) -> float:
    return sum(mebibytes(member, "Pss") for member in family(pid))


def family_cpu_seconds(pid: int) -> float:
    """Of its living members to the nanosecond, and of those that have ended in clock ticks."""
    total = 0.0
    for member in family(pid):
        with contextlib.suppress(OSError):  # it has ended since
            fields = Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split()
            total += time.clock_gettime(~member << 3 | 2)  # as clock_getcpuclockid() gives it
            total += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return total
