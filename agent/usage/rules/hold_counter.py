"""Counts the hours of one hold, in stretches from which its hours since any moment follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from agent.model.activity import GpuHold, GpuLoad, Seconds, Stretch
from agent.usage.rules.holders import memory_on

TOLERANCE = 30.0  # the seconds by which a cut may be off
_JITTER = 0.5  # between the end of a span and the turn of the loop that hears of it
_LONGEST_SILENCE = 45.0  # processes that get no verdict for this long are not being watched


def extended(last: Stretch | None, piece: Stretch) -> Stretch:
    """Returns `last` joined with the piece that follows it, or else that piece as a new stretch.

    They join only for the same account, and if the result can be cut anywhere within TOLERANCE.
    """
    if last is None or last.account != piece.account:
        return piece
    joined = replace(last, end=piece.end, seconds=last.seconds.plus(piece.seconds))
    return joined if _is_even(joined) else piece


def _is_even(stretch: Stretch) -> bool:
    held, known, busy = stretch.seconds
    clock_step = abs(stretch.end - stretch.start - held)
    return clock_step <= 1 and all(min(part, held - part) <= TOLERANCE for part in (known, busy))


class Now(NamedTuple):
    """Holds one moment by two clocks."""

    wall: float  # only ever a label, since it can step
    uptime: float  # monotonic, and the same for every process in one boot


@dataclass(slots=True)
class _Sum:
    """Adds up spans of time, and counts no moment twice."""

    seconds: float
    counted_to: float = 0.0

    def add(self, span: float, end: float, not_before: float) -> float:
        """Adds what is new of the span that ends at `end`, and returns those seconds."""
        start = max(self.counted_to, not_before, end - span - _JITTER)
        fresh = max(0.0, min(span, end - start))
        self.seconds += fresh
        self.counted_to = start + fresh
        return fresh


class HoldCounter:
    """Counts the held, known, busy and idle seconds of one hold.

    The times that its methods take are uptimes. `watched_since` is the time from which its GPU has
    been read without a break.
    """

    def __init__(self, hold: GpuHold, in_doubt: bool) -> None:
        self.gpu = hold.gpu
        self.account = hold.account
        self.start = hold.start
        self.pids: Sequence[int] = ()
        self.idle = hold.idle_seconds  # observed since its last work; None if nothing was
        self.is_confirmed = False  # Docker's latest answer has it
        self.in_doubt = in_doubt  # an earlier daemon may have found it idle
        self._hold = hold
        self._seen = Now(hold.last_seen, hold.last_seen_uptime)
        self._held = hold.seconds.held
        self._known, self._busy = _Sum(hold.seconds.known), _Sum(hold.seconds.busy)
        self._peak = hold.peak_memory_bytes
        self._has_processes = hold.has_processes
        self._confirmed_at = self._emptied_at = self._judged_at = 0.0
        self._booked = self._totalled = hold.seconds
        self._stretch: Stretch | None = None

    @property
    def seconds(self) -> Seconds:
        """Returns the hold's time so far, including what earlier daemons counted."""
        return Seconds(self._held, self._known.seconds, self._busy.seconds)

    def confirm(self, now: Now) -> None:
        """Notes that the same run of its container is still there, so it held the GPU all along."""
        if self.is_confirmed:
            return
        is_first = not self._confirmed_at
        self.is_confirmed, self._confirmed_at = True, now.uptime
        self.hold_until(now)
        if is_first:  # the totals are those of this daemon alone
            self._totalled = self.seconds

    def hold_until(self, now: Now) -> None:
        """Counts the time since the hold was last seen as held."""
        if now.uptime > self._seen.uptime:
            self._held += now.uptime - self._seen.uptime
            self._seen = now

    def set_processes(self, pids: Sequence[int], at: float) -> None:
        """Notes which of the container's processes are on the GPU now."""
        # A job has begun, even where its work will not show.
        if pids and self._has_processes is False:
            self.idle, self.in_doubt = None, False
        if self._has_processes and not pids:
            self._emptied_at = at
        self.pids, self._has_processes = pids, bool(pids)

    def read(self, load: GpuLoad, at: float, watched_since: float) -> None:
        """Counts one reading of the GPU's load, and updates the peak memory.

        The holder worked if one of its processes did, and was idle only if all were.
        """
        if (memory := memory_on(load, self.pids)) is not None:
            self._peak = max(self._peak or 0, memory)
        verdicts = [load.processes.get(pid) for pid in self.pids]
        if busy := [each.span for each in verdicts if each and each.worked]:
            self.worked(max(busy), at, watched_since)
            return
        idle = [each.span for each in verdicts if each and each.worked is False]
        if len(idle) == len(verdicts):
            self._rested(min(idle), at, watched_since)

    def worked(self, span: float, at: float, watched_since: float) -> None:
        """Counts the `span` seconds up to `at` as busy, and resets the idle time."""
        not_before = max(watched_since, self._confirmed_at)
        self._known.add(span, at, not_before)
        self._busy.add(span, at, not_before)
        self.idle, self.in_doubt, self._judged_at = 0.0, False, at

    def rest_if_empty(self, at: float, watched_since: float) -> None:
        """Counts time with no process on the GPU as idle, which needs no verdict from NVML."""
        since = max(watched_since, self._emptied_at, self._confirmed_at)
        if self._has_processes is False and at > since:
            self._peak = self._peak or 0
            self._rested(at - since, at, since)

    def idle_as_of(self, at: float) -> float | None:
        """Returns the seconds seen idle since its last work, or None without a recent verdict."""
        return self.idle if at - self._judged_at <= _LONGEST_SILENCE else None

    def take_untotalled(self) -> Seconds:
        """Returns the time counted since the last call, for the meter's totals."""
        before, self._totalled = self._totalled, self.seconds
        return self._totalled.minus(before)

    def take_stretch(self, new_id: int) -> Stretch | None:
        """Returns the stretch that holds the time since the last call, or None if none passed."""
        fresh, end = self.seconds.minus(self._booked), self._seen.wall
        if fresh.held <= 0:
            return None
        piece = Stretch(new_id, self.gpu, self.account, end - fresh.held, end, fresh)
        self._booked, self._stretch = self.seconds, extended(self._stretch, piece)
        return self._stretch

    def as_hold(self) -> GpuHold:
        """Returns the hold's record with the counts as they are now."""
        return replace(
            self._hold,
            account=self.account,
            last_seen=max(self._seen.wall, self.start),
            last_seen_uptime=self._seen.uptime,
            seconds=self.seconds,
            idle_seconds=self.idle,
            has_processes=self._has_processes,
            peak_memory_bytes=self._peak,
        )

    def _rested(self, span: float, at: float, watched_since: float) -> None:
        if fresh := self._known.add(span, at, max(watched_since, self._confirmed_at)):
            self.idle, self._judged_at = (self.idle or 0.0) + fresh, at
