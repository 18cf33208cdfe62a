"""Wakes the scanner: timers, Docker events, signals and NVML. None of them does any work."""

import contextlib
import enum
import os
import select
import threading
import time
from collections.abc import Mapping

import tenacity

from agent.host.machine import Docker
from agent.util.errors import NoAnswerError
from agent.util.log import log

_MAX_PENDING = 256
_PAUSE_AFTER_GAP, _PAUSE_AFTER_BUG = 0.2, 10.0


class Wake(enum.Enum):
    """Names the reasons to wake the scanner, other than a container's change."""

    TICK = enum.auto()
    RESYNC = enum.auto()
    IDLE_POLL = enum.auto()
    HEALTH = enum.auto()
    SCAN = enum.auto()  # a file may have changed, or a request has come
    NVML_REPLY = enum.auto()
    RELOAD = enum.auto()
    STOP = enum.auto()


# A string is the id of a container that has changed.
WakeReason = Wake | str


class Inbox:
    """Collects the reasons to wake the scanner.

    It takes no lock, so a signal handler may post. Repeats merge, which bounds it.
    """

    def __init__(self) -> None:
        self._pending: set[WakeReason] = set()
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)

    def post(self, reason: WakeReason) -> None:
        """Adds a reason, and wakes the scanner. Too many container ids become one full listing."""
        overflows = isinstance(reason, str) and len(self._pending) >= _MAX_PENDING
        self._pending.add(Wake.RESYNC if overflows else reason)
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_end, b".")

    def wait(self, timeout: float) -> set[WakeReason]:
        """Waits up to `timeout` seconds for a post, and takes all the pending reasons."""
        if select.select([self._read_end], [], [], timeout)[0]:
            os.read(self._read_end, 65536)
        return {self._pending.pop() for _ in range(len(self._pending))}


class Timers:
    """Tells which of some periods have passed, by a clock that cannot be stepped."""

    def __init__(self, periods: Mapping[Wake, float]) -> None:
        self.periods = periods
        self._due_at = {wake: time.monotonic() + period for wake, period in periods.items()}

    def rest(self) -> float:
        """Returns the seconds until the next timer is due."""
        return max(0.0, min(self._due_at.values()) - time.monotonic())

    def due(self) -> set[Wake]:
        """Returns the timers that are due, each once however many of its periods have passed."""
        now = time.monotonic()
        due = {wake for wake, at in self._due_at.items() if at <= now}
        for wake in due:
            period = self.periods[wake]
            self._due_at[wake] = now + period - (now - self._due_at[wake]) % period
        return due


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
