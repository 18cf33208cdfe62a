"""Turns assessments, load and elapsed time into holds and activity. It has no clock of its own.

Only the holds with processes are visited at each reading. All are visited when a container's
answers change, and otherwise at a pace that falls as they grow in number.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from agent.config.schema import Usage
from agent.model.activity import Account, Activity, GpuHold, GpuSeconds, Holder, Load, Seconds
from agent.model.assessment import Assessment, Workload
from agent.model.events import Event, GpuAssigned, GpuReleased
from agent.model.snapshot import Container
from agent.usage.records import Batch
from agent.usage.rules import holders
from agent.usage.rules.hold_counter import HoldCounter, Now
from agent.usage.rules.holders import Idleness

MAX_ACCOUNTS = 100
OTHERS = Account("(other)", "(other)", "(other)")
_SWEEP_INTERVAL_PER_HOLD, _LONGEST_SWEEP_INTERVAL = 0.05, 5.0


class _Key(NamedTuple):
    container: str
    started_at: str
    gpu: str


class _Member(NamedTuple):
    """Describes a container that holds GPUs, or computes on one."""

    workload: Workload
    account: Account
    pids: holders.Pids
    counters: list[HoldCounter]


class Meter:
    """Keeps a counter for each open hold, and derives `activity` and `idleness` from them."""

    def __init__(self, still_open: Collection[GpuHold] = ()) -> None:
        """Takes over `still_open`, the holds that an earlier daemon left in the usage database."""
        self.activity = Activity()
        self.idleness = Idleness()
        self.owners: holders.Owners = holders.owners_of(still_open)  # replaced, never changed
        self._counters = {
            _Key(h.container, h.started_at, h.gpu): HoldCounter(h, in_doubt=True)
            for h in still_open
        }
        self._usage = Usage()
        self._assessment: Assessment | None = None
        self._inherited: set[str] | None = None  # the containers that Docker first listed
        self._members: dict[str, _Member] = {}
        self._with_processes: list[HoldCounter] = []
        # By GPU: the hold that has it alone, and since when.
        self._alone: dict[str, tuple[HoldCounter, float]] = {}
        self._watched_since: dict[str, float] = {}  # by GPU
        self._load: Load = {}
        self._totals: dict[Account, GpuSeconds] = {}
        self._turned_at: float | None = None
        self._sure_at: Now | None = None  # when the holds were last known to go on
        self._read_at = self._next_sweep = self._stale_until = -math.inf
        self._last_id = 0

    def advance(
        self, assessment: Assessment, load: Load | None, usage: Usage, now: Now, patience: float
    ) -> list[Event]:
        """Counts one turn of the daemon's loop, and returns an event for each hold begun or ended.

        `load` is None unless NVML has just answered. A silence longer than `patience`, of the loop
        or of NVML, is time that was not observed.
        """
        # After a stall, the assessment may still list containers that ended during it.
        if self._turned_at is not None and now.uptime - self._turned_at > patience:
            self._stale_until = now.uptime + patience
        self._turned_at = now.uptime
        if now.uptime >= self._stale_until:
            self._sure_at = now
        events: list[Event] = []
        if usage is self._usage and self._differs_only_in_pids(assessment):
            self._assessment = assessment
            self._follow_pids(assessment, now.uptime)
        elif assessment is not self._assessment or usage is not self._usage:
            self._count()
            self._assessment, self._usage, self._next_sweep = assessment, usage, -math.inf
            events = list(self._follow(assessment, now))
        if now.uptime - self._read_at > patience or assessment.snapshot.pause is not None:
            self._watched_since, self._load = {}, {}
        if load is not None:
            self._sure_at, self._stale_until = now, -math.inf  # each answer has exits checked too
            self._read(assessment, load, now.uptime)
        if now.uptime >= self._next_sweep:
            self._sweep(now)
        elif self.activity.load is not self._load:
            self.activity = replace(self.activity, load=self._load)
        return events

    def take_owners(self, owners: holders.Owners) -> None:
        """Has the next turn charge these containers to the owners of their services."""
        self.owners, self._assessment = {**self.owners, **owners}, None

    def checkpoint(self) -> Batch:
        """Returns every open hold as of the last turn, with the time that it has added."""
        if (now := self._sure_at) is None:
            return Batch()
        self._count()
        stretches = [counter.take_stretch(self._new_id(now)) for counter in self._counters.values()]
        holds = tuple(counter.as_hold() for counter in self._counters.values())
        return Batch(holds=holds, stretches=tuple(filter(None, stretches)), has_all_open=True)

    def _differs_only_in_pids(self, assessment: Assessment) -> bool:
        """Tells whether an assessment is new, with the same containers on the same GPUs."""
        before, snapshot = self._assessment, assessment.snapshot
        if before is None or before is assessment or before.workloads != assessment.workloads:
            return False
        return snapshot == replace(before.snapshot, uses=snapshot.uses)

    def _follow_pids(self, assessment: Assessment, at: float) -> None:
        pids = holders.pids_by_container(assessment)
        for key, member in self._members.items():
            if (its_pids := pids.get(key, {})) != member.pids:
                self._members[key] = member._replace(pids=its_pids)
                for counter in member.counters:
                    if counter.gpu in assessment.snapshot.use_known:
                        counter.set_processes(its_pids.get(counter.gpu, ()), at)
        self._index(assessment, at)

    def _follow(self, assessment: Assessment, now: Now) -> Iterator[Event]:
        """Begins and ends holds. Where it cannot tell, a hold neither ends nor grows."""
        snapshot, pids = assessment.snapshot, holders.pids_by_container(assessment)
        if self._inherited is None and snapshot.containers is not None:
            self._inherited = {container.id for container in snapshot.containers}
        left, self._counters, self._members = self._counters, {}, {}
        begun = []
        for workload in assessment.workloads:
            container, counters = workload.container, []
            held = holders.held_by(workload) or ()
            if not held and not workload.seen_on:
                continue
            account = holders.account_of(container, self._usage, self.owners)
            its_pids = pids.get(container.id, {})
            for gpu in held:
                key = _Key(container.id, container.started_at, gpu)
                if (counter := left.pop(key, None)) is None:
                    counter = self._begin(container, account, gpu, now)
                    begun.append(GpuAssigned(counter.as_hold(), container.task_id))
                counter.account = account
                counter.confirm(now)
                if gpu in snapshot.use_known:
                    counter.set_processes(its_pids.get(gpu, ()), now.uptime)
                self._counters[key] = counter
                counters.append(counter)
            self._members[container.id] = _Member(workload, account, its_pids, counters)
        for key, counter in left.items():
            if _may_go_on(key, assessment):
                counter.is_confirmed, self._counters[key] = False, counter
            else:
                last_stretch = counter.take_stretch(self._new_id(now))
                yield GpuReleased(replace(counter.as_hold(), ended=True), last_stretch)
        yield from begun
        if snapshot.containers is not None:
            self.owners = {k: owner for k, owner in self.owners.items() if assessment.workload(k)}
        self._index(assessment, now.uptime)

    def _begin(self, container: Container, account: Account, gpu: str, now: Now) -> HoldCounter:
        """Starts the counter of a new hold.

        Its hours count from now: only the wall clock could tell how long ago it started.
        """
        hold = GpuHold(
            id=self._new_id(now),
            gpu=gpu,
            container=container.id,
            started_at=container.started_at,
            name=container.title,
            account=account,
            start=min(container.started or now.wall, now.wall),
            last_seen=now.wall,
            last_seen_uptime=now.uptime,
            seconds=Seconds(),
        )
        return HoldCounter(hold, in_doubt=container.id in (self._inherited or ()))

    def _index(self, assessment: Assessment, at: float) -> None:
        """Works out what each reading will need."""
        snapshot = assessment.snapshot
        confirmed = [counter for counter in self._counters.values() if counter.is_confirmed]
        self._with_processes = [counter for counter in confirmed if counter.pids]
        self._watched_since = {
            gpu: since for gpu, since in self._watched_since.items() if gpu in snapshot.use_known
        }
        present: dict[str, set[str]] = {}
        for key in self._counters:
            present.setdefault(key.gpu, set()).add(key.container)
        for use in snapshot.uses:
            present.setdefault(use.gpu, set()).add(use.container)
        before, self._alone = self._alone, {}
        for counter in confirmed:
            if len(present[counter.gpu]) == 1:
                who, since = before.get(counter.gpu, (counter, at))
                self._alone[counter.gpu] = counter, since if who is counter else at

    def _read(self, assessment: Assessment, load: Load, at: float) -> None:
        self._load, self._read_at = load, at
        for gpu in assessment.snapshot.use_known:
            self._watched_since.setdefault(gpu, at)
        watched = self._watched_since
        # The work of a process that came and went between two readings shows only on the GPU.
        for gpu, (counter, since) in self._alone.items():
            if gpu in load and gpu in watched and load[gpu].worked and at - load[gpu].span >= since:
                counter.worked(load[gpu].span, at, watched[gpu])
        for counter in self._with_processes:
            if counter.gpu in load and counter.gpu in watched:
                counter.read(load[counter.gpu], at, watched[counter.gpu])

    def _count(self) -> None:
        for counter in self._counters.values():
            if not counter.is_confirmed or self._sure_at is None:
                continue
            counter.hold_until(self._sure_at)
            if counter.gpu in self._watched_since:
                counter.rest_if_empty(self._read_at, self._watched_since[counter.gpu])
            fresh, account = counter.take_untotalled(), counter.account
            if account not in self._totals and len(self._totals) >= MAX_ACCOUNTS:
                account = OTHERS
            total = self._totals.get(account, GpuSeconds())
            self._totals[account] = GpuSeconds(total.held + fresh.held, total.busy + fresh.busy)

    def _sweep(self, now: Now) -> None:
        interval = min(len(self._counters) * _SWEEP_INTERVAL_PER_HOLD, _LONGEST_SWEEP_INTERVAL)
        self._next_sweep = now.uptime + interval
        self._count()
        by_id = {key: self._holder(member) for key, member in self._members.items()}
        self.activity = Activity(self._load, by_id, dict(self._totals))
        limit, idle, in_doubt = self._usage.idle_after, [], set()
        for key, counter in self._counters.items():
            if limit is not None and (counter.idle or 0) >= limit:
                idle.append((key.container, key.gpu))
                counter.in_doubt = False
            elif limit is not None and counter.in_doubt:
                in_doubt.add(key.container)
        self.idleness = Idleness(frozenset(idle), frozenset(in_doubt))

    def _holder(self, member: _Member) -> Holder:
        idle = [
            counter.idle_as_of(self._read_at) if counter.gpu in self._watched_since else None
            for counter in member.counters
        ]
        return Holder(
            member.account,
            holders.memory_of(member.workload, member.pids, self._load),
            held_since=min((counter.start for counter in member.counters), default=None),
            idle_seconds=holders.least_idle(idle),
        )

    def _new_id(self, now: Now) -> int:
        """Returns an id made from the microsecond, so that no other daemon has the same."""
        self._last_id = max(self._last_id + 1, int(now.wall * 1e6))
        return self._last_id


def _may_go_on(key: _Key, assessment: Assessment) -> bool:
    if assessment.snapshot.containers is None:
        return True
    workload = assessment.workload(key.container)
    if workload is None or workload.container.started_at != key.started_at:
        return False
    return holders.held_by(workload) is None
