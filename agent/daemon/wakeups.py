"""What wakes the loop: timers, Docker events, signals and NVML. None of them does any work."""

import contextlib
import enum
import os
import select
import threading
import time
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone

import tenacity
from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from agent.host.machine import Docker
from agent.util.errors import NoAnswerError
from agent.util.log import log

_MAX_PENDING = 256
_CLOCK_JITTER = 0.05
_PAUSE_AFTER_GAP, _PAUSE_AFTER_BUG = 0.2, 10.0


class Wake(enum.Enum):
    TICK = enum.auto()
    RESYNC = enum.auto()
    IDLE_POLL = enum.auto()
    LOOK = enum.auto()  # something is ready; there is nothing to start
    NVML_REPLY = enum.auto()
    RELOAD = enum.auto()
    STOP = enum.auto()


# A string is the id of a container that has changed.
WakeReason = Wake | str


class Inbox:
    """Takes no lock, so a signal handler may post. Repeats merge, which bounds it."""

    def __init__(self) -> None:
        self._pending: set[WakeReason] = set()
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)

    def post(self, reason: WakeReason) -> None:
        overflows = isinstance(reason, str) and len(self._pending) >= _MAX_PENDING
        self._pending.add(Wake.RESYNC if overflows else reason)
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_end, b".")

    def wait(self, timeout: float) -> set[WakeReason]:
        if select.select([self._read_end], [], [], timeout)[0]:
            os.read(self._read_end, 65536)
        return {self._pending.pop() for _ in range(len(self._pending))}


class _Every(IntervalTrigger):  # type: ignore[misc]
    """Leaves out the runs that a jump of the clock has skipped, which may be millions."""

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime:
        period: timedelta = self.interval
        return previous + period if previous and previous + period > now else now + period


def _clock_offset() -> float:
    return datetime.now(timezone.utc).timestamp() - time.monotonic()


class Timers:
    """APScheduler goes by the wall clock, so these need help when that is stepped."""

    def __init__(self, inbox: Inbox, periods: Mapping[Wake, float]) -> None:
        # A job only posts, so it runs on the scheduler's own thread and is never too late to run.
        self._scheduler = BackgroundScheduler(
            timezone=timezone.utc,
            executors={"default": DebugExecutor()},
            job_defaults={"misfire_grace_time": None},
        )
        for wake, seconds in periods.items():
            trigger = _Every(seconds=seconds, timezone=timezone.utc)
            self._scheduler.add_job(inbox.post, trigger, args=[wake])
        self._offset = _clock_offset()
        self._scheduler.start()
        self.longest_silence = 2 * min(periods.values())

    def follow_clock(self) -> None:
        """Once the clock has been set back, they would wait for it to catch up."""
        offset, self._offset = self._offset, _clock_offset()
        if self._offset > offset - _CLOCK_JITTER:
            return
        jobs, now = self._scheduler.get_jobs(), datetime.now(timezone.utc)
        for job in jobs:
            if job.next_run_time > now + 2 * job.trigger.interval:
                job.modify(next_run_time=now)

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)


def follow_events(docker: Docker, inbox: Inbox) -> None:
    """Follows Docker's events for as long as the process lives."""
    subscribe = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(NoAnswerError),
        wait=tenacity.wait_exponential(multiplier=0.1, max=3),
    )

    def follow() -> None:
        events = subscribe(docker.events)
        inbox.post(Wake.RESYNC)  # whatever happened during the gap is lost
        try:
            for container_id in events:
                inbox.post(container_id)
        finally:
            inbox.post(Wake.RESYNC)

    def follow_for_ever() -> None:
        while True:
            try:
                follow()
            except NoAnswerError as error:  # if it lasts, the listing makes it a finding
                log.info("events_interrupted", message=error.cause)
            except Exception:  # noqa: BLE001 - the listings would hide that this thread has died
                log.error("events_failed", exc_info=True)
                time.sleep(_PAUSE_AFTER_BUG)
            time.sleep(_PAUSE_AFTER_GAP)

    threading.Thread(target=follow_for_ever, name="docker-events", daemon=True).start()
