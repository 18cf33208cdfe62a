"""Who worked when, as records for the NVML stand-in. Times are microseconds of the wall clock."""

import time
from dataclasses import dataclass

ENGINES = ("compute", "encode", "decode")
SECOND = 1_000_000
SAMPLE_PERIOD = SECOND // 5
KEPT = 15 * SECOND  # No sample is older.
STEADY = -1
BURST_PERCENT = 5


@dataclass
class _Work:
    uuid: str
    pid: int
    engine: str
    percent: int
    start: int
    end: int


class Timeline:
    def __init__(self):
        self._works = []
        self._skipped = self._stepped_at = self._step = 0

    def set_work(self, uuid, pid, percent, engine):
        for work in self._works:
            if (work.uuid, work.pid, work.end) == (uuid, pid, STEADY):
                work.end = max(work.start, self._last_sample() - SAMPLE_PERIOD)
        if percent:
            self._add(_Work(uuid, pid, engine, percent, self._last_sample(), STEADY))

    def burst(self, uuid, pid, engine):
        moment = self._last_sample()
        self._add(_Work(uuid, pid, engine, BURST_PERCENT, moment, moment))

    def skip(self, seconds):
        self._skipped += round(seconds * SECOND)

    def step_clock(self, seconds):
        self._stepped_at, self._step = self._last_sample() + 1, round(seconds * SECOND)

    def records(self, uuids):
        yield f"clock {self._skipped} {self._stepped_at} {self._step}"
        for work in self._works:
            if work.uuid in uuids:
                what = f"{work.pid} {work.engine} {work.percent}"
                yield f"work {uuids.index(work.uuid)} {what} {work.start} {work.end}"

    def _add(self, work):
        assert work.engine in ENGINES, f"{work.engine!r} is not one of {ENGINES}"
        oldest = work.start - KEPT
        self._works = [each for each in self._works if each.end == STEADY or each.end > oldest]
        self._works.append(work)

    def _last_sample(self):
        """A change dates from the newest sample, so that no test has to wait for the next."""
        now = time.time_ns() // 1000 + self._skipped
        return now - now % SAMPLE_PERIOD
