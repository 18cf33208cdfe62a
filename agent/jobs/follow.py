"""Watches one job until it ends, for `run`, `logs`, `wait` and `cancel`."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

import docker

from agent.cluster.agents import ask_agents
from agent.cluster.records import Answers, Swarm
from agent.config.schema import Config
from agent.host.docker.manager import manager
from agent.host.docker.membership import membership
from agent.jobs import spec, store
from agent.jobs.output import Output
from agent.jobs.records import Job
from agent.jobs.rules import progress
from agent.jobs.rules.jobs import jobs_in
from agent.jobs.rules.line import plan_line
from agent.jobs.submit import leader_warning
from agent.util.errors import AgentError, NoAnswerError
from agent.util.say import say

_POLL, _POLL_IN_LINE = 0.25, 1.0
_EXPLAIN_AFTER, _EXPLAIN_EVERY = 1.0, 5.0
_OUTAGE = 300.0  # for so long a manager may be away
_CANCEL_TRIES = 20
_LAST_OUTPUT_PATIENCE = 30.0  # after an election, a node takes a while to find the new leader


def read_line(
    api: docker.APIClient, config: Config, *, with_ended: bool = False
) -> tuple[Swarm, Answers]:
    """Reads the jobs and, if any is open, what the agents say."""
    services = store.all_services(api) if with_ended else store.open_services(api)
    swarm = replace(store.read(api, services), manager=membership(api.info()))
    is_open = any(job.record.phase != "ended" for job in jobs_in(swarm))
    nodes = [node for node in swarm.nodes if is_open and (node.resources or node.leader)]
    return swarm, ask_agents(swarm, config, nodes)


def states(config: Config, name: str) -> Iterator[tuple[Job, Swarm]]:
    """Yields a job again and again until it has ended, and rides out the loss of the manager."""
    heard_at, key, has_told = None, name, False
    while True:
        try:
            with manager(config.docker) as api:
                while True:
                    job, swarm = store.read_job(api, key)
                    heard_at, key, has_told = time.monotonic(), job.service.id, False
                    job = progress.as_seen(job, swarm)
                    yield job, swarm
                    if job.record.phase == "ended":
                        return
                    time.sleep(_POLL_IN_LINE if job.record.phase == "queued" else _POLL)
        except NoAnswerError as error:
            if heard_at is None or time.monotonic() - heard_at > _OUTAGE:
                fix = f"The job goes on. `docker gpu logs --follow {name}` takes it up again."
                raise NoAnswerError(error.cause, error.fix if heard_at is None else fix) from None
            if not has_told:
                say(f"note: {error.cause} The job goes on, and this keeps trying.", err=True)
            has_told = True
            time.sleep(_POLL_IN_LINE)
        except AgentError:
            if heard_at is None:
                raise
            raise AgentError(
                f"{name} was removed.", "Ask whoever ran `docker service rm`."
            ) from None


class Follower:
    """Prints a job's output as it comes, and until then why it waits."""

    def __init__(self, config: Config, name: str) -> None:
        self._config = config
        self._name = name
        self._outputs: dict[str, Output] = {}
        self._said = ""
        self._explain_at = time.monotonic() + _EXPLAIN_AFTER

    @property
    def has_printed(self) -> bool:
        """Tells whether there has been any output."""
        return not all(output.is_empty for output in self._outputs.values())

    def follow(self) -> Job | None:
        """Returns the job once it has ended, or None once nobody reads the output."""
        for job, swarm in states(self._config, self._name):
            if job.record.phase == "ended":
                self.print_so_far(job, swarm, _LAST_OUTPUT_PATIENCE)
                return job
            if not progress.has_begun(job):
                self._explain(job)
            for output in self._outputs_of(job, swarm):
                output.follow()
            if self._is_unread():
                break
        return None

    def print_so_far(self, job: Job, swarm: Swarm, patience: float = 0) -> bool:
        """Prints the output that has not been printed yet, and tells whether that is all of it."""
        deadline = time.monotonic() + patience
        while (problems := self._catch_up(job, swarm)) and time.monotonic() < deadline:
            time.sleep(_POLL_IN_LINE)
        if self._is_unread():
            return True
        down = [p.node_id for p in job.parts if p.container_id and swarm.is_away(p.node_id)]
        for name in map(swarm.hostname, down):
            problems.append(f"The output on {name} cannot be had while it is away.")
        for problem in problems:
            say(f"note: {problem}", err=True)
        return not problems

    def _catch_up(self, job: Job, swarm: Swarm) -> list[str]:
        problems = []
        for output in self._outputs_of(job, swarm):
            try:
                output.catch_up()
            except NoAnswerError as error:
                problems.append(error.cause)
        return problems

    def _is_unread(self) -> bool:
        """Tells whether our reader has left, as `head` does. Raises AgentError for a full disk."""
        errors = [each.write_error for each in self._outputs.values() if each.write_error]
        for error in errors:
            if not isinstance(error, BrokenPipeError):
                raise AgentError(
                    f"The output of {self._name} cannot be written: {error.strerror}.",
                    f"The job is not affected. See `docker gpu logs --follow {self._name}`.",
                )
        return bool(errors)

    def _outputs_of(self, job: Job, swarm: Swarm) -> list[Output]:
        attempt = job.record.attempt
        # One that Swarm stopped, and that then exited with 0, does not show whether it began.
        if attempt is None or not (progress.has_begun(job) or job.record.phase == "ended"):
            return []
        ranks = {seat.node_id: rank for rank, seat in enumerate(attempt.seats)}
        # Docker would wait for a container that is still at the gate, or on a node that is down.
        parts = [p for p in job.parts if p.container_id and p.state != "starting"]
        parts = [p for p in parts if p.node_id in ranks and not swarm.is_away(p.node_id)]
        for part in parts:
            prefix = f"[{ranks[part.node_id]}] " if len(ranks) > 1 else ""
            self._outputs.setdefault(part.id, Output(self._config.docker, part.id, prefix))
        return [self._outputs[p.id] for p in sorted(parts, key=lambda p: ranks[p.node_id])]

    def _explain(self, job: Job) -> None:
        if time.monotonic() < self._explain_at:
            return
        began, text = time.monotonic(), self._said
        if job.record.phase == "queued":
            with contextlib.suppress(NoAnswerError), manager(self._config.docker) as api:
                text = _place_in_line(job, *read_line(api, self._config)) or text
        elif job.record.attempt and any(part.state == "preparing" for part in job.parts):
            text = f"{job.name} is placed, and waits for its image to be pulled."
        # Many may be attached to a long line, and each must cost the manager little.
        rest = max(_EXPLAIN_EVERY, 20 * (time.monotonic() - began))
        self._explain_at = time.monotonic() + rest
        if text != self._said:
            self._said = text
            say(text, err=True)


def _place_in_line(job: Job, swarm: Swarm, answers: Answers) -> str:
    line = plan_line(swarm, answers, jobs_in(swarm))
    ids, warning = [each.service.id for each in line.order], leader_warning(swarm, answers)
    is_starting = any(each.job.service.id == job.service.id for each in line.launches)
    if job.service.id not in ids or (is_starting and not warning):
        return ""
    reason = warning or line.reasons[job.service.id]
    return f"{job.name} is queued, in position {ids.index(job.service.id) + 1}. {reason}"


def cancel(config: Config, name: str, by: str) -> bool:
    """Has Swarm stop a job, or takes it out of the line. Returns False if it is ending anyway."""
    with manager(config.docker) as api:
        for _ in range(_CANCEL_TRIES):  # the leader may be changing it too
            job, swarm = store.read_job(api, name)
            if not job.is_ours and job.record.ending is not None:
                raise AgentError(f"{job.name} cannot be cancelled.", job.record.ending.reason)
            record = progress.cancelled(job, swarm, by)
            if record == job.record:
                return False
            if spec.write(api, job, record):
                return True
    raise NoAnswerError(f"{name} keeps changing, and was not cancelled.", "Try again.")
