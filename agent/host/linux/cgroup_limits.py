"""Tells whether a cgroup has room for the access check's child process.

The child counts against the limits of the cgroup and of its ancestors, so near one it could fail
the job's fork, or take the last of its memory or CPU quota. It stays out for ten minutes after:

- pids: fewer than 8 are spare, or fewer than a tenth of the limit;
- memory: less than 4 MiB is free, with file cache counted as free;
- CPU: at least 10 recent periods were throttled, and at least half of those in which it ran.

Only the hierarchy that is entered matters. On cgroup v1 that is `devices`, which has none of
these files unless it is mounted together with other controllers.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

HOLD = 600.0  # seconds for which a limit counts as near, so that a job's swings raise one finding
_SPARE_PIDS = 8  # or a tenth of the limit, if that is more
_SPARE_MEMORY = 4 * 2**20
_FEWEST_THROTTLED, _MOST_PERIODS = 10, 100  # of the CPU quota's periods, commonly 0.1 s each
_SETTINGS = {  # as cgroup v2 names the file, then as v1 does
    "pids": ("pids.max",),
    "memory": ("memory.max", "memory.limit_in_bytes"),
    "CPU": ("cpu.max", "cpu.cfs_quota_us"),
}


@dataclass(frozen=True)
class NearLimit:
    """Names a limit that is nearly reached, and the cgroup that sets it."""

    resource: str
    cgroup: Path


@dataclass
class _Watch:
    """Tracks one limit of one cgroup."""

    limit: str
    seen_at: float = 0.0
    near_until: float = 0.0
    periods: int = 0  # the CPU counters when they were last judged
    throttled: int = 0


class Limits:
    """Watches cgroups' limits, and remembers for `HOLD` seconds that one was nearly reached."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._watches: dict[tuple[Path, str], _Watch] = {}

    def near(self, cgroups: Iterable[Path], root: Path) -> dict[Path, NearLimit]:
        """Returns those of the cgroups that must not be entered, each with the reason."""
        now = self._clock()
        self._watches = {key: w for key, w in self._watches.items() if now - w.seen_at < HOLD}

        @functools.cache
        def at_or_above(cgroup: Path, is_jobs_own: bool) -> NearLimit | None:
            near = self._near_at(cgroup, is_jobs_own, now)
            if near or cgroup in (root, cgroup.parent):
                return near
            return at_or_above(cgroup.parent, False)

        return {cgroup: near for cgroup in cgroups if (near := at_or_above(cgroup, True))}

    def _near_at(self, cgroup: Path, is_jobs_own: bool, now: float) -> NearLimit | None:
        for resource, files in _SETTINGS.items():
            limit = _read(cgroup, *files)
            if not limit or limit.startswith(("max", "-1")):
                continue
            watch = self._watches.setdefault((cgroup, resource), _Watch(limit))
            if limit != watch.limit:  # so that raising it works at once
                watch.limit, watch.near_until = limit, 0.0
            watch.seen_at = now
            if resource == "pids":
                is_near = _lacks_pids(cgroup, int(limit), is_jobs_own)
            elif resource == "memory":
                is_near = _lacks_memory(cgroup, int(limit))
            else:
                is_near = _lacks_cpu(cgroup, watch)
            if is_near:
                watch.near_until = now + HOLD
            if now < watch.near_until:
                return NearLimit(resource, cgroup)
        return None


def _lacks_pids(cgroup: Path, limit: int, is_jobs_own: bool) -> bool:
    """Tells whether too few PIDs are spare.

    The job's own cgroup is judged by its peak, as a job that forks in bursts is back there in an
    instant. An ancestor's peak may be old.
    """
    files = ("pids.peak", "pids.current") if is_jobs_own else ("pids.current",)
    return limit - int(_read(cgroup, *files) or 0) < max(_SPARE_PIDS, limit // 10)


def _lacks_memory(cgroup: Path, limit: int) -> bool:
    free = limit - int(_read(cgroup, "memory.current", "memory.usage_in_bytes") or 0)
    if free >= _SPARE_MEMORY:
        return False
    # Any job that reads files fills its limit with cache, which the kernel gives up as needed.
    stat = _counters(cgroup, "memory.stat")
    lists = ("active_file", "inactive_file")
    cache = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in lists)
    return free + cache < _SPARE_MEMORY


def _lacks_cpu(cgroup: Path, watch: _Watch) -> bool:
    """Tells whether a cgroup has lately used up its quota in half the periods in which it ran."""
    stat = _counters(cgroup, "cpu.stat")
    periods = stat.get("nr_periods", 0) - watch.periods
    throttled = stat.get("nr_throttled", 0) - watch.throttled
    is_near = throttled >= max(_FEWEST_THROTTLED, periods / 2)
    if is_near or periods >= _MOST_PERIODS:
        watch.periods += periods
        watch.throttled += throttled
    return is_near


def _counters(cgroup: Path, name: str) -> dict[str, int]:
    return {key: int(value) for key, value in map(str.split, _read(cgroup, name).splitlines())}


def _read(cgroup: Path, *names: str) -> str:
    """Reads the first of these files that a cgroup has.

    It has none if gone, or with no controller.
    """
    for name in names:
        with contextlib.suppress(OSError), open(f"{cgroup}/{name}", "rb", buffering=0) as file:
            return file.read().decode().strip()
    return ""
