"""Describes what the GPUs and their holders are doing, which changes at each tick."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class ProcessLoad:
    """Holds one process's memory on a GPU, and whether it worked in the last `span` seconds."""

    memory_bytes: int | None = None
    worked: bool | None = None  # always None for an MPS client, and on a MIG instance
    span: float = 0.0


@dataclass(frozen=True)
class GpuLoad:
    """Holds one GPU's memory and utilization, and whether it worked in the last `span` seconds."""

    memory_used_bytes: int | None = None
    utilization: int | None = None  # in percent, over the last fraction of a second
    worked: bool | None = None  # anyone; on a shared GPU, `processes` may say who only later
    processes: dict[int, ProcessLoad] = field(default_factory=dict)  # by PID
    span: float = 0.0


# By UUID. A GPU or MIG instance that gave no figure is missing, or has None for it.
Load = dict[str, GpuLoad]


class Account(NamedTuple):
    """Names to whom GPU time is charged. A field is empty where there is no such name."""

    stack: str
    service: str
    owner: str


class Seconds(NamedTuple):
    """Splits a hold's time into held, known and busy. Each is a part of the one before it."""

    held: float = 0.0
    known: float = 0.0  # it is known whether the holder worked
    busy: float = 0.0

    def plus(self, other: "Seconds") -> "Seconds":
        """Returns the sum of the two, field by field."""
        return Seconds(self.held + other.held, self.known + other.known, self.busy + other.busy)

    def minus(self, other: "Seconds") -> "Seconds":
        """Returns what is left after taking `other` away, field by field."""
        return Seconds(self.held - other.held, self.known - other.known, self.busy - other.busy)


@dataclass(frozen=True)
class GpuHold:
    """Describes one run of one container, on one GPU that it was assigned."""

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
    """Describes a part of a hold whose use is so even that it can be cut anywhere."""

    id: int
    gpu: str
    account: Account
    start: float
    end: float
    seconds: Seconds


@dataclass(frozen=True)
class UnreservedUse:
    """Describes a time in which a container or a Unix user was on a GPU that it did not hold."""

    id: int
    gpu: str
    account: Account
    container: str  # empty for host processes
    uid: int | None  # of host processes; the recorder looks up the name, which can be slow
    start: float
    end: float
    seconds: float = 0.0


class ServiceOwner(NamedTuple):
    """Holds the owner that a manager found on the service of one task's container."""

    container: str
    owner: str  # empty if the service has no such label
    seen_at: float  # a time at which the container still ran


@dataclass(frozen=True)
class Holder:
    """Describes a container that holds GPUs, or computes on one."""

    account: Account
    gpu_memory_bytes: int | None = None  # of its processes, on all GPUs
    held_since: float | None = None
    idle_seconds: float | None = None  # for which it was seen to do no work, on any of its GPUs


@dataclass(frozen=True)
class GpuSeconds:
    """Holds an account's totals of GPU time: how long it held GPUs, and how long it worked."""

    held: float = 0.0
    busy: float = 0.0


@dataclass(frozen=True)
class Activity:
    """Holds the usage meter's current view: the GPUs' load, the holders and the totals."""

    load: Load = field(default_factory=dict)
    holders: dict[str, Holder] = field(default_factory=dict)  # by container id
    # Since the daemon started. There are only so many accounts; the rest share one.
    totals: dict[Account, GpuSeconds] = field(default_factory=dict)
