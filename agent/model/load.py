"""How hard the GPUs are worked. It changes at each tick, so no snapshot's equality has it.

`worked` is a verdict on the `span` seconds that end with the reading, just after its `asked_at`:

- True: there was work at some point in the span, if only a short burst or video.
- False: NVML shows that there was none in all of it.
- None: no verdict in this reading, and `span` is 0. That is the usual answer, as a verdict that
  takes dear calls comes only about every 10 seconds, and then covers the readings in between.

The span of a GPU or process starts where its last one ended, so spans add up. The exceptions:

- A span is at most 14 seconds long, and what NVML could not show is in none. Such a hole may hide
  work: it is neither busy nor idle time.
- The first reading after NVML was opened, or after an error about that GPU, looks 14 seconds back:
  perhaps over spans that were given before, or to before a process started. Whoever adds spans up
  must cut that part off.
"""

from dataclasses import dataclass, field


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
