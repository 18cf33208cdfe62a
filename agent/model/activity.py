"""Describes what the GPUs and their holders are doing, which changes at each tick."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class ProcessLoad:
    memory_bytes: int | None = None
    worked: bool | None = None  # always None for an MPS client, and on a MIG instance
    span: float = 0.0


@dataclass(frozen=True)
class GpuLoad:
    memory_used_bytes: int | None = None
    utilization: int | None = None  # in percent, over the last fraction of a second
    worked: bool | None = None  # anyone; on a shared GPU, `processes` may say who only later
    processes: dict[int, ProcessLoad] = field(default_factory=dict)  # by PID
    span: float = 0.0


# By UUID. A GPU or MIG instance that gave no figure is missing, or has None for it.
Load = dict[str, GpuLoad]


class Account(NamedTuple):
    """To whom GPU time is charged. Each is empty where there is none."""

    stack: str
    service: str
    owner: str


@dataclass(frozen=True)
class Holder:
    """A container that holds GPUs, or computes on one."""

    account: Account
    gpu_memory_bytes: int | None = None  # of its processes, on all GPUs
    held_since: float | None = None
    idle_seconds: float | None = None  # for which it was seen to do no work, on any of its GPUs


@dataclass(frozen=True)
class GpuSeconds:
    held: float = 0.0
    busy: float = 0.0


@dataclass(frozen=True)
class Activity:
    load: Load = field(default_factory=dict)
    holders: dict[str, Holder] = field(default_factory=dict)  # by container id
    # Since the daemon started. There are only so many accounts; the rest share one.
    totals: dict[Account, GpuSeconds] = field(default_factory=dict)


class Seconds(NamedTuple):
    """Each is a part of the one before it."""

    held: float = 0.0
    known: float = 0.0  # it is known whether the holder worked
    busy: float = 0.0

    def plus(self, other: "Seconds") -> "Seconds":
        return Seconds(self.held + other.held, self.known + other.known, self.busy + other.busy)

    def minus(self, other: "Seconds") -> "Seconds":
        return Seconds(self.held - other.held, self.known - other.known, self.busy - other.busy)


@dataclass(frozen=True)
class GpuHold:
    """One run of one container, on one GPU that it was assigned."""

    id: int
    gpu: str
    container: str
    started_at: str  # as Docker gives it; it tells the runs of one container apart
    name: str
    account: Account
    start: float
    last_seen: float
    last_seen_uptime: float  # the same moment, in seconds since boot
    seconds: Seconds
    ended: bool = False
    idle_seconds: float | None = None
    has_processes: bool | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Stretch:
    """A part of a hold that is so even that it can be cut anywhere."""

    id: int
    gpu: str
    account: Account
    start: float
    end: float
    seconds: Seconds
