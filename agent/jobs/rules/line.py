"""Decides the order of the waiting jobs, and which of them start now, and where.

Next in line is the oldest job of the owner who holds the fewest GPUs. If it does not fit, the GPUs
that it waits for are kept. A later job gets those only if its time limit ends before they could
all be free.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from agent.cluster.records import Answers, Swarm
from agent.cluster.rules import fit, offers, places
from agent.cluster.scheduling_records import GpuQuery, Place
from agent.jobs.records import STOP_GRACE, Attempt, Job, Launch, Line, Request, Seat
from agent.jobs.rules.pools import ANY_MOMENT, NOT_BY_ITSELF, Pool, describe, pools_of
from agent.model.phrases import counted, listing
from agent.util.durations import format_duration

_FIRST_PORT = 29600  # clear of torchrun's own default, which other programs on a node may have


class _Fit(NamedTuple):
    """Pairs a pool with those of its GPUs that would do for a request."""

    pool: Pool
    suited: frozenset[int]


class _Wait(NamedTuple):
    """Says what a pool must see end before it has room. The least is the best."""

    others: int  # GPUs of services and the like
    unlimited: int  # GPUs of jobs with no time limit
    until: float  # the earliest time at which it could have room, if limits are used up


@dataclass
class _Hold:
    """Holds what is kept for the first job that does not fit."""

    job: Job
    until: float
    # By the pool's node and kind: the GPUs that would do, and how many of those may go to others.
    kept: dict[tuple[str, str], tuple[frozenset[int], int]]

    def usable(self, pool: Pool, free: Sequence[int]) -> list[int]:
        """Returns those of a pool's free GPUs that another job may take for any length of time."""
        suited, spare = self.kept.get((pool.node.id, pool.kind), (frozenset(), 0))
        return [at for at in free if at not in suited] + [at for at in free if at in suited][:spare]

    def give(self, pool: Pool, taken: Collection[int]) -> None:
        """Notes that another job has taken these GPUs."""
        if kept := self.kept.get((pool.node.id, pool.kind)):
            spare = max(0, kept[1] - len(kept[0].intersection(taken)))
            self.kept[pool.node.id, pool.kind] = kept[0], spare


def plan_line(swarm: Swarm, answers: Answers, jobs: Sequence[Job]) -> Line:
    """Plans the line from the swarm's jobs, which are given oldest first."""
    if all(job.record.phase != "queued" for job in jobs):
        return Line()
    return _Planner(swarm, pools_of(swarm, answers, jobs), jobs).plan()


class _Planner:
    def __init__(self, swarm: Swarm, pools: list[Pool], jobs: Sequence[Job]) -> None:
        self._swarm = swarm
        self._now = swarm.taken_at
        self._pools = pools
        self._jobs = [job for job in jobs if job.record.phase != "ended"]
        self._fits: dict[tuple[GpuQuery, int], list[_Fit]] = {}
        self._no_room: set[tuple[GpuQuery, int, bool]] = set()  # free GPUs only get fewer
        self._hold: _Hold | None = None
        active = (job.record.attempt for job in self._jobs if job.record.phase != "queued")
        self._ports = {attempt.port for attempt in active if attempt}

    def plan(self) -> Line:
        order, reasons, launches = self._order(), {}, []
        for job in order:
            if not self._fits_of(job.request):
                reason = _no_such_nodes(job.request)
            elif launch := self._launch(job):
                launches.append(launch)
                reason = "It is about to start."
            elif self._hold is None:
                self._hold, reason = self._keep_for(job)
            else:
                reason = self._why_behind(job.request, self._hold)
            setback = job.record.setback
            reasons[job.service.id] = f"{reason} At its last try: {setback}" if setback else reason
        return Line(tuple(order), reasons, tuple(launches))

    def _order(self) -> list[Job]:
        """Sorts the waiting jobs by the GPUs of their owner's older jobs, and then by age.

        Younger jobs do not count, or those that fill gaps would cost a large job its place. A job
        that has come back from a failed start goes first; one that lost its room keeps its place.
        """
        held, ranks = Counter[str](), {}
        for job in self._jobs:
            request, is_queued = job.request, job.record.phase == "queued"
            if is_queued:
                ranks[job.service.id] = job.record.setbacks == 0, held[request.owner]
            if not is_queued or self._fits_of(request):
                held[request.owner] += request.total
        waiting = (job for job in self._jobs if job.service.id in ranks)
        return sorted(waiting, key=lambda job: ranks[job.service.id])

    def _fits_of(self, request: Request) -> list[_Fit]:
        """Lists the pools that could take a part once their jobs end, if enough are of one kind."""
        query = request.query
        if (query, request.nodes) not in self._fits:
            fits = [_Fit(pool, pool.suited_to(query) - pool.lasting) for pool in self._pools]
            fits = [each for each in fits if len(each.suited) >= query.count]
            nodes = Counter(each.pool.kind for each in fits)
            self._fits[query, request.nodes] = [
                each for each in fits if nodes[each.pool.kind] >= request.nodes
            ]
        return self._fits[query, request.nodes]

    def _ends_in_time(self, request: Request) -> bool:
        if self._hold is None:
            return True
        return request.time is not None and self._end(request) <= self._hold.until

    def _end(self, request: Request) -> float:
        return ANY_MOMENT if request.time is None else self._now + request.time + STOP_GRACE

    def _room(self, request: Request, *, in_time: bool) -> list[tuple[_Fit, list[int]]]:
        """Lists the pools with room for a part, and its choice of GPUs, if all parts have room."""
        key = request.query, request.nodes, in_time
        if key in self._no_room:
            return []
        roomy = []
        for each in self._fits_of(request):
            free = [at for at in each.pool.free if at in each.suited]
            if self._hold is not None and not in_time:
                free = self._hold.usable(each.pool, free)
            if len(free) >= request.gpus:
                roomy.append((each, free))
        nodes = Counter(each.pool.kind for each, _ in roomy)
        roomy = [entry for entry in roomy if nodes[entry[0].pool.kind] >= request.nodes]
        if not roomy:
            self._no_room.add(key)
        return roomy

    def _launch(self, job: Job) -> Launch | None:
        request = job.request
        roomy = self._room(request, in_time=self._ends_in_time(request))
        if not roomy:
            return None
        options = [(each, *_place(each.pool, free, job)) for each, free in roomy]
        options.sort(key=lambda option: places.rank(option[2]))
        kind = options[0][0].pool.kind
        chosen = [option for option in options if option[0].pool.kind == kind][: request.nodes]
        for each, gpus, _ in chosen:
            each.pool.free = [at for at in each.pool.free if at not in gpus]
            each.pool.busy |= dict.fromkeys(gpus, self._end(request))
            if self._hold is not None:
                self._hold.give(each.pool, gpus)
        return self._describe(job, [(each, place) for each, _, place in chosen])

    def _describe(self, job: Job, chosen: Sequence[tuple[_Fit, Place]]) -> Launch:
        kind, ids = chosen[0][1].kind, [place.node.id for _, place in chosen]
        port, constraints = 0, [f"node.id=={ids[0]}"]
        if len(ids) > 1:  # constraints have no "or"
            others = (n for n in self._swarm.nodes if n.id not in ids and fit.offer(n, kind))
            constraints = [f"node.id!={node.id}" for node in others]
            port = next(n for n in itertools.count(_FIRST_PORT) if n not in self._ports)
            self._ports.add(port)
        attempt = Attempt(
            number=job.record.attempt.number + 1 if job.record.attempt else 1,
            at=self._now,
            seats=tuple(Seat(p.node.id, p.node.hostname, p.gpus or ()) for _, p in chosen),
            is_gated=all(each.pool.is_gated for each, _ in chosen),
            port=port,
        )
        allowed = (each.pool.answer.gpus[at].uuid for each, _ in chosen for at in each.suited)
        addresses = tuple(place.node.address for _, place in chosen)
        return Launch(job, attempt, kind, tuple(constraints), addresses, tuple(sorted(allowed)))

    def _keep_for(self, job: Job) -> tuple[_Hold, str]:
        """Chooses the nodes on which a job waits, by measures that filling a gap leaves alone."""
        request = job.request
        waits = [(self._wait(each, request.gpus), each) for each in self._fits_of(request)]
        waits.sort(key=lambda entry: (entry[0], -_free(entry[1]), entry[1].pool.node.hostname))
        by_kind: dict[str, list[tuple[_Wait, _Fit]]] = {}
        for wait, each in waits:
            chosen = by_kind.setdefault(each.pool.kind, [])
            chosen.append((wait, each))
            if len(chosen) == request.nodes:
                break
        kept = {
            (each.pool.node.id, each.pool.kind): (each.suited, max(0, _free(each) - request.gpus))
            for _, each in chosen
        }
        missing = sum(max(0, request.gpus - _free(each)) for _, each in chosen)
        names = listing((each.pool.node.hostname for _, each in chosen), 4)
        reason = f"It is next, and waits for {counted(missing, 'GPU')} to come free on {names}."
        if any(wait.others for wait, _ in chosen):
            reason += " Something other than a job is in its way; see `docker gpu ls`."
        return _Hold(job, max(wait.until for wait, _ in chosen), kept), reason

    def _wait(self, each: _Fit, count: int) -> _Wait:
        ends = [end for at, end in each.pool.busy.items() if at in each.suited]
        limited = sorted(end for end in ends if end not in (ANY_MOMENT, NOT_BY_ITSELF))
        unlimited, missing = ends.count(ANY_MOMENT), count - _free(each)
        others = max(0, missing - unlimited - len(limited))
        # A job with no limit could end this instant, and so could a service that has to go.
        by_limit = missing - unlimited - (ends.count(NOT_BY_ITSELF) if others else 0)
        until = limited[by_limit - 1] if by_limit > 0 else self._now
        return _Wait(others, min(unlimited, max(0, missing - len(limited))), until)

    def _why_behind(self, request: Request, hold: _Hold) -> str:
        if not self._room(request, in_time=True):
            return f"It waits for {describe(request)}{' on each node' * (request.nodes > 1)}."
        reason = f"The GPUs that are free are kept for {hold.job.name}."
        if (gap := hold.until - self._now - STOP_GRACE) >= 60:
            reason += (
                f" Only a job with --time {format_duration(gap // 60 * 60)} or less goes first."
            )
        return reason


def _free(each: _Fit) -> int:
    return len(each.suited.intersection(each.pool.free))


def _place(pool: Pool, free: Sequence[int], job: Job) -> tuple[Sequence[int], Place]:
    """Chooses a pool's GPUs, and describes them as `cluster place` does, to be ranked alike."""
    count = job.request.gpus
    gpus = offers.choose(pool.answer, sorted(free), count)
    place = Place(pool.node, "", pool.kind, len(pool.free) - count, None)
    place = offers.described(place, pool.answer, gpus, [at for at in pool.free if at not in gpus])
    if pool.node.id in job.record.avoid:
        place = replace(place, doubt="has failed to start this job")
    return gpus, place


def _no_such_nodes(request: Request) -> str:
    nodes = "a node" if request.nodes == 1 else f"each of {request.nodes} nodes"
    return (
        f"It needs {describe(request)} on {nodes}, and too many are out of service, unheard of or "
        "with long-running services. It holds nobody up meanwhile. See `docker gpu ls`."
    )
