"""How hard the GPUs are worked. It changes at each tick, so no snapshot's equality has it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ProcessLoad:
    memory_bytes: int | None = None
    worked: bool | None = None  # since the reading before; False only if NVML shows that it did not


@dataclass(frozen=True)
class GpuLoad:
    memory_used_bytes: int | None = None
    utilization: int | None = None  # in percent
    worked: bool | None = None  # anyone, since the reading before, in a burst or on video too
    processes: dict[int, ProcessLoad] = field(default_factory=dict)  # by PID


# By UUID. A GPU or MIG instance that gave no figure is missing, or has None for it.
Load = dict[str, GpuLoad]
