"""What the GPUs and their holders are doing now. It changes at each tick, unlike an assessment."""

from dataclasses import dataclass, field
from typing import NamedTuple

from agent.model.load import Load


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
