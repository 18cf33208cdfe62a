"""Counts the time that processes spend on GPUs which they do not hold."""

from dataclasses import replace
from typing import NamedTuple

from agent.config.schema import Config
from agent.model.activity import Account, UnreservedUse
from agent.model.assessment import Assessment, Workload
from agent.model.snapshot import GpuUse
from agent.usage.rules.hold_counter import Now
from agent.usage.rules.holders import Owners, account_of
from agent.verify.answers import accountable_uses


class Guest(NamedTuple):
    """Names a container, or a Unix user's host processes, on one GPU without a reservation."""

    gpu: str
    account: Account
    container: str
    uid: int | None


def guests_in(assessment: Assessment, config: Config, owners: Owners) -> set[Guest]:
    """Returns who is known to be on a GPU without holding it. Those that are exempt are not."""
    snapshot = assessment.snapshot
    if snapshot.containers is None:  # then any process could be a container's
        return set()
    suspects = {"", *(w.container.id for w in assessment.workloads if _may_stray(w))}
    strays = tuple(u for u in snapshot.uses if u.container in suspects and _is_stray(u, assessment))
    if not strays:
        return set()
    guests = set()
    for use in accountable_uses(
        replace(snapshot, uses=strays), assessment.workloads, config.verify
    ):
        account = Account("", "", "")
        if workload := assessment.workload(use.container):
            account = account_of(workload.container, config.usage, owners)
        guests.add(Guest(use.gpu, account, use.container, use.uid))
    return guests


def _may_stray(workload: Workload) -> bool:
    return workload.is_monitor or not set(workload.seen_on).issubset(workload.assigned or ())


def _is_stray(use: GpuUse, assessment: Assessment) -> bool:
    if not use.container:
        return True
    workload = assessment.workload(use.container)
    if workload is None or workload.assigned is None:
        return False
    return workload.is_monitor or use.gpu not in workload.assigned


class UnreservedMeter:
    """Counts the time between two readings of NVML for each guest that both of them show."""

    def __init__(self) -> None:
        self._open: dict[Guest, UnreservedUse] = {}
        self._changed: dict[int, UnreservedUse] = {}  # by id
        self._read_at: Now | None = None
        self._last_id = 0

    def read(self, guests: set[Guest], now: Now, patience: float) -> None:
        """Counts one reading. A silence longer than `patience` is time that was not observed."""
        before, self._read_at = self._read_at or now, now
        passed = now.uptime - before.uptime
        earlier, self._open = self._open if passed <= patience else {}, {}
        has_clock_stepped = abs(now.wall - before.wall - passed) > 1
        for guest in guests:
            if (use := earlier.get(guest)) is None:
                self._open[guest] = self._begin(guest, now.wall)
                continue
            if has_clock_stepped:  # a record must be even, so that it can be cut anywhere
                use = self._begin(guest, now.wall - passed)
            use = replace(use, end=now.wall, seconds=use.seconds + passed)
            self._open[guest] = self._changed[use.id] = use

    def take_changed(self) -> tuple[UnreservedUse, ...]:
        """Returns the records that have grown since the last call."""
        changed, self._changed = self._changed, {}
        return tuple(changed.values())

    def _begin(self, guest: Guest, at: float) -> UnreservedUse:
        self._last_id = max(self._last_id + 1, int(at * 1e6))  # so no other daemon has the same
        return UnreservedUse(self._last_id, *guest, start=at, end=at)
