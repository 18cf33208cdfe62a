"""Reads NVML's figures for memory and work. Each is None where NVML gives none, for any reason."""

import time
from typing import Any, NamedTuple

import pynvml

from agent.host.nvml_worker.calls import NOT_OFFERED, hint

REACH = 14.0  # for how many seconds the driver keeps its samples
_LATE = 0.25  # a sample can turn up this long after the time on its stamp
_FRESH = 2.0  # NVML samples at least once a second
_CLOCK_STEP = 0.1
_VIDEO_ENGINES = (
    (pynvml.nvmlDeviceGetEncoderUtilization, pynvml.NVML_ENC_UTILIZATION_SAMPLES),
    (pynvml.nvmlDeviceGetDecoderUtilization, pynvml.NVML_DEC_UTILIZATION_SAMPLES),
)


class Moment(NamedTuple):
    """Holds one time by two clocks, in seconds.

    Spans go by the uptime, but NVML stamps its samples with the wall clock.
    """

    uptime: float
    wall: float

    @classmethod
    def now(cls) -> "Moment":
        """Reads both clocks."""
        return cls(time.clock_gettime(time.CLOCK_BOOTTIME), time.time())


class WorkVerdict(NamedTuple):
    """Says whether there was work in the last `span` seconds.

    `worked` is None if unknown. The fields become those of `GpuLoad` and `ProcessLoad` in
    agent/model/activity.py.
    """

    worked: bool | None = None
    span: float = 0.0


def memory_used(handle: Any) -> int | None:
    """Returns the bytes in use on a device.

    The first version of the call also counts what the driver reserves, so it is only for old
    drivers.
    """
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            return None
        memory = hint(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return None if memory is None else int(memory.used)


def utilization(handle: Any) -> int | None:
    """Returns the GPU's present utilisation in percent, or None if NVML gives no valid one."""
    rates = hint(pynvml.nvmlDeviceGetUtilizationRates, handle)
    return None if rates is None or rates.gpu > 100 else int(rates.gpu)


def span(since: Moment | None, now: Moment) -> float:
    """Returns the seconds from `since` to `now`, at most as many as the driver's samples cover."""
    return REACH if since is None else min(REACH, now.uptime - since.uptime)


def look_back(handle: Any, since: Moment | None, now: Moment) -> WorkVerdict:
    """Judges whether any engine of the GPU has worked, from all the samples that the driver has."""
    work = WorkVerdict(True, span(since, now))
    for ask, _ in _VIDEO_ENGINES:
        percent, _period = hint(ask, handle) or (0, 0)
        if percent:
            return work
    start = _first_stamp(since, now)
    answers = []
    for kind in (pynvml.NVML_GPU_UTILIZATION_SAMPLES, *(kind for _, kind in _VIDEO_ENGINES)):
        answers.append(_samples(handle, kind))
        if any(percent for stamp, percent in answers[-1] or () if stamp > start):
            return work
    # A GPU may lack a video engine, but only its own samples, up to now, show that it was idle.
    stamps = [stamp for stamp, _ in answers[0] or ()]
    if None in answers or not any(abs(now.wall - stamp) < _FRESH for stamp in stamps):
        return WorkVerdict()
    return WorkVerdict(False, min(work.span, max(stamps) - min(stamps) + _LATE))


def _first_stamp(since: Moment | None, now: Moment) -> float:
    """Returns the stamp after which samples count.

    If the wall clock may have been set, stamps do not show a sample's age, and all count.
    """
    if since is None:
        return 0.0
    step = (now.wall - since.wall) - (now.uptime - since.uptime)
    return 0.0 if abs(step) > _CLOCK_STEP else since.wall - _LATE


def _samples(handle: Any, kind: int) -> list[tuple[float, int]] | None:
    """Returns stamps in seconds with their percentages, or [] if the GPU keeps no such samples."""
    try:
        _, samples = pynvml.nvmlDeviceGetSamples(handle, kind, 0)
    except pynvml.NVMLError as error:
        return [] if error.value in (*NOT_OFFERED, pynvml.NVML_ERROR_NOT_FOUND) else None
    return [(sample.timeStamp / 1e6, sample.sampleValue.uiVal) for sample in samples]


def last_work(handle: Any) -> dict[int, int | None]:
    """Returns the stamp of the last work of each process that NVML names, by PID.

    The stamp is None for a process whose samples all round to 0%. This asks from time 0, as an
    answer about the last second can miss a process that works in bursts.
    """
    stamps: dict[int, int | None] = {}
    samples = hint(pynvml.nvmlDeviceGetProcessUtilization, handle, 0) or []
    for sample in sorted(samples, key=lambda sample: sample.timeStamp):
        if sample.smUtil or sample.memUtil or sample.encUtil or sample.decUtil:
            stamps[sample.pid] = sample.timeStamp
        else:
            stamps.setdefault(sample.pid, None)
    return stamps
