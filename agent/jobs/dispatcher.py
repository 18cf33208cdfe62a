"""Runs the queue on the leading manager: starts jobs, follows them, and clears old ones away."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import docker

from agent.cluster import placeholders
from agent.cluster.agents import ask_agents
from agent.cluster.records import AgentAnswer, Swarm
from agent.cluster.rules.bookings import bookings
from agent.config.schema import Config
from agent.host.docker.manager import KeptManager
from agent.jobs import spec, store
from agent.jobs.records import Job, Launch, Record
from agent.jobs.rules import progress
from agent.jobs.rules.jobs import jobs_in
from agent.jobs.rules.line import plan_line
from agent.model.events import Emit, Event, JobChanged
from agent.model.phrases import counted, listing
from agent.model.snapshot import Membership
from agent.part import NodeState, Part
from agent.util.log import LogOnce, log

_POLL = 0.2  # of the tasks, which have no events
_UNSETTLED = 3.0  # for so long after a change, an agent may still have to catch up with Swarm
_LONGEST_REST = 5.0
_FOLLOWERS_REST = 2.0
_ANSWER_KEPT = 30.0  # from a node that has no room
_RELIST_SOON = 1.0  # since the event of a change that races a listing can be missed
_SWEEP_EVERY = 3600.0
_MOST_LAUNCHES = 50  # in one round, so that its evidence is still fresh for the last


class Dispatcher(Part):
    """Acts on each job's record and tasks, while this node leads.

    Every step is one compare-and-swap of a service, so the agent may die at any point, and what
    this object remembers only spares calls.
    """

    name = "job queue"
    stop_timeout = 0

    def __init__(self, emit: Emit, show: Callable[[Counter[tuple[str, str]]], None]) -> None:
        """`show` gets the number of open jobs by owner and state."""
        self._emit = emit
        self._manager = KeptManager()
        self._show = show
        self._trouble = LogOnce("queue_failed")
        self._services: list[dict[str, Any]] | None = None  # None: they have to be listed
        self._listed_at = 0.0  # by the wall clock, as Docker's events go
        self._tasks: object = None
        self._relist_at = 0.0
        self._changed_at = self._planned_at = self._swept_at = -math.inf
        self._due_at = math.inf  # the next time limit
        self._answers: dict[str, tuple[float, AgentAnswer]] = {}
        self._started: dict[str, float] = {}
        self._unwritable: dict[str, float] = {}

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Runs the queue for a few seconds, most of which it spends waiting for news."""
        config, engine = state.scan.config, state.scan.snapshot.engine
        own = engine.membership if engine else None
        if own is not None and own.is_manager and config.cluster.is_served:
            with self._trouble, self._manager.connect(config.docker) as api:
                if placeholders.leads(api, own):
                    self._lead(api, config, own)
                    return 0
        self._services = None
        self._show(Counter())
        return _FOLLOWERS_REST if own is not None and own.is_manager else None

    def _lead(self, api: docker.APIClient, config: Config, own: Membership) -> None:
        until = time.monotonic() + _LONGEST_REST
        if time.monotonic() - self._swept_at >= min(_SWEEP_EVERY, config.jobs.keep / 2):
            self._swept_at = time.monotonic()
            self._sweep(api, config.jobs.keep)
        while (left := until - time.monotonic()) > 0:
            began = time.monotonic()
            if self._is_round_due(api):
                self._round(api, config, own)
            if self._services is None:
                continue  # it has changed something
            # A large swarm is slow to list, and is then listed less often.
            rest = max(_POLL, min(time.monotonic() - began, 1.0))
            if not self._services:
                rest = max(_POLL, min(left, self._relist_at - time.monotonic()))
            if store.await_service_event(api, self._listed_at, time.time() + rest):
                self._services = None

    def _is_round_due(self, api: docker.APIClient) -> bool:
        now = time.monotonic()
        if self._services is None or now >= self._relist_at:
            if self._services is None:
                self._changed_at = now
            self._relist_at = now + (_RELIST_SOON if self._services is None else _ANSWER_KEPT)
            self._listed_at = time.time()
            self._services = store.open_services(api)
            return True
        if not self._services:
            return False
        tasks = {(task["ID"], task["Status"]["State"]) for task in store.live_tasks(api)}
        if tasks != self._tasks:
            self._tasks, self._changed_at = tasks, now
        is_unsettled = now - self._changed_at < _UNSETTLED
        return (
            is_unsettled or now - self._planned_at >= _LONGEST_REST or time.time() >= self._due_at
        )

    def _round(self, api: docker.APIClient, config: Config, own: Membership) -> None:
        self._planned_at, self._due_at = time.monotonic(), math.inf
        swarm = replace(store.read(api, self._services), manager=own) if self._services else Swarm()
        jobs = [job for job in jobs_in(swarm) if job.record.phase != "ended"]
        self._show(Counter((job.request.owner, progress.state_of(job)) for job in jobs))
        self._note_starts(jobs, swarm.taken_at)
        self._unwritable = {key: at for key, at in self._unwritable.items() if swarm.service(key)}
        followed = []
        for job in jobs:
            record = progress.advance(job, swarm, self._started.get(job.service.id))
            is_blocked = self._unwritable.get(job.service.id, 0) > self._planned_at
            if record != job.record and not is_blocked and self._write(api, job, record):
                job = replace(job, record=record)
            # One that cannot be written, or has yet to be ended, must not be let go.
            if not (job.record.phase == "queued" and (is_blocked or record != job.record)):
                followed.append(job)
        if any(job.record.phase == "stopping" for job in followed):
            self._changed_at = time.monotonic()  # Swarm no longer lists its tasks as live
        # One that has just gone back in line needs its new label read, and keeps its turn.
        is_back = any(job.record.phase == "queued" and job.parts for job in followed)
        if not is_back and any(job.record.phase == "queued" for job in followed):
            line = plan_line(swarm, self._ask_agents(swarm, config), followed)
            for launch in line.launches[:_MOST_LAUNCHES]:
                if not self._launch(api, launch, config):
                    break  # the rest was planned around it

    def _note_starts(self, jobs: Sequence[Job], now: float) -> None:
        earlier, self._started = self._started, {}
        for job in jobs:
            if started := earlier.get(job.service.id) or progress.start_of(job, now):
                self._started[job.service.id] = started
                if job.request.time is not None and job.record.ending is None:
                    self._due_at = min(self._due_at, started + job.request.time)

    def _ask_agents(self, swarm: Swarm, config: Config) -> dict[str, AgentAnswer]:
        """Asks the nodes that have room, and now and then the full ones, for their GPUs."""
        now, nodes = time.monotonic(), []
        self._answers = {key: each for key, each in self._answers.items() if swarm.node(key)}
        for node_id, booked in bookings(swarm).items():
            asked_at, answer = self._answers.get(node_id, (-math.inf, AgentAnswer()))
            has_room = any(pool.free for pool in booked.pools.values())
            # One that is silent costs a timeout, which must not slow every start.
            kept = _LONGEST_REST if answer.state != "ok" else 0 if has_room else _ANSWER_KEPT
            if booked.pools and booked.node.takes_tasks and now - asked_at >= kept:
                nodes.append(booked.node)
        for node_id, answer in ask_agents(swarm, config, nodes).items():
            self._answers[node_id] = time.monotonic(), answer
        return {node_id: answer for node_id, (_, answer) in self._answers.items()}

    def _launch(self, api: docker.APIClient, launch: Launch, config: Config) -> bool:
        attempt = replace(launch.attempt, at=time.time())
        record = replace(launch.job.record, phase="placed", attempt=attempt)
        return self._write(api, launch.job, record, launch, config.usage.owner_label)

    def _write(
        self,
        api: docker.APIClient,
        job: Job,
        record: Record,
        launch: Launch | None = None,
        owner_label: str = "",
    ) -> bool:
        """Stores a record, and tells of it. A job that Docker refuses holds up no other."""
        self._services = None
        try:
            is_written = spec.write(api, job, record, launch, owner_label)
        except docker.errors.APIError as error:
            if error.status_code == HTTPStatus.SERVICE_UNAVAILABLE:
                raise
            if job.service.id not in self._unwritable:  # Docker's words may quote its environment
                fix = f"If it lasts, see `docker service inspect {job.name}`, or remove it."
                log.error("job_unwritable", service=job.name, status=error.status_code, fix=fix)
            self._unwritable[job.service.id] = time.monotonic() + _LONGEST_REST
            return False
        if is_written:
            self._tell(job, record)
        return is_written

    def _tell(self, job: Job, record: Record) -> None:
        request, whose = job.request, f"{job.name}, of {job.request.owner},"
        if record.phase == "placed" and record.attempt is not None:
            nodes = listing(seat.hostname for seat in record.attempt.seats)
            message = f"{whose} gets {counted(request.total, 'GPU')} on {nodes}."
            self._emit(JobChanged("job_placed", job.name, request.owner, message))
        elif record.phase == "queued":
            message = f"{whose} is back in line. {record.setback}"
            self._emit(JobChanged("job_requeued", job.name, request.owner, message))
        elif record.phase == "ended" and record.ending is not None:
            message = f"{whose} has ended: {record.ending.state}. {record.ending.reason}".rstrip()
            self._emit(JobChanged("job_ended", job.name, request.owner, message))

    def _sweep(self, api: docker.APIClient, keep: float) -> None:
        """Removes the jobs that ended more than `keep` seconds ago."""
        for job in store.in_pages(api):
            ending = job.record.ending
            # Someone who has updated it since may be using its service for something else.
            last = max(ending.ended or math.inf, job.service.updated_at) if ending else math.inf
            if job.is_ours and job.record.phase == "ended" and time.time() - last > keep:
                with contextlib.suppress(docker.errors.NotFound):
                    api.remove_service(job.service.id)  # type: ignore[no-untyped-call]
