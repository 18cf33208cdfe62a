"""Runs the queue's commands."""

import contextlib
import json
import signal
import time
from collections.abc import Iterator, Sequence

from agent.config.schema import Config
from agent.host.docker.manager import manager
from agent.host.linux.signals import putting_off_interruptions
from agent.host.linux.users import operator
from agent.jobs import follow, store, submit
from agent.jobs.document import jobs_document
from agent.jobs.records import STOP_GRACE, Job, Program, Request
from agent.util.errors import AgentError, Exit
from agent.util.say import say

# As `docker run`, `timeout` and a shell have them.
_WITHOUT_A_CODE = {"done": 0, "failed": Exit.NOT_THE_JOBS, "timed-out": 124, "cancelled": 130}
_CANCEL_PATIENCE = STOP_GRACE + 20


def run(
    config: Config, request: Request, program: Program, name: str | None, *, detach: bool
) -> int:
    """Queues a job. Unless it is detached, follows it and returns its exit code."""
    with _own_errors_as_125():
        made = None
        try:
            with manager(config.docker) as api:
                if warning := submit.check(api, config, request):
                    say(f"warning: {warning}", err=True)
                with putting_off_interruptions():  # so that a Ctrl-C knows what to cancel
                    made = submit.submit(api, request, program, name)
                    follower = follow.Follower(config, made)
            if detach:
                say(made)
                return 0
            job = follower.follow()
        except KeyboardInterrupt:
            if made is None:
                raise
            with putting_off_interruptions():
                follow.cancel(config, made, operator())
            say(f"Cancelling {made}. Press Ctrl-C again to leave before it has stopped.", err=True)
            try:
                job = follower.follow()
            except KeyboardInterrupt:
                return _WITHOUT_A_CODE["cancelled"]
        if job is None:
            say(f"note: {made} goes on, though nothing reads its output.", err=True)
            return 128 + signal.SIGPIPE
        return _exit_code(job)


def wait(config: Config, names: Sequence[str]) -> int:
    """Waits for all of the jobs to end, and returns the first exit code that is not 0."""
    with _own_errors_as_125():
        with manager(config.docker) as api:
            for name in names:  # a misspelt name must not show only after hours
                store.read_job(api, name)
        codes = [_exit_code(_ended(config, name)) for name in names]
    return next(filter(None, codes), 0)


def _ended(config: Config, name: str) -> Job:
    return next(job for job, _ in follow.states(config, name) if job.record.phase == "ended")


def _exit_code(job: Job) -> int:
    """Returns an ended job's code, which is 0 only if it is done, and says why if need be."""
    ending = job.record.ending
    assert ending is not None
    is_its_own_doing = ending.state == "failed" and ending.exit_code and job.request.nodes == 1
    if ending.reason and not (is_its_own_doing and ending.reason.startswith("It ended")):
        say(f"{job.name}: {ending.reason}", err=True)
    return ending.exit_code or _WITHOUT_A_CODE[ending.state]


@contextlib.contextmanager
def _own_errors_as_125() -> Iterator[None]:
    """Keeps our own failure from passing for the job's, whose code is often 1."""
    try:
        yield
    except AgentError as error:
        error.exit_code = Exit.NOT_THE_JOBS
        raise


def logs(config: Config, name: str, *, follow_it: bool) -> Exit:
    """Prints a job's output so far, or until it ends."""
    follower = follow.Follower(config, name)
    if follow_it:
        job = follower.follow()
    else:
        job, swarm = next(follow.states(config, name))
        if not follower.print_so_far(job, swarm):
            return Exit.UNKNOWN
    if job is not None and not follower.has_printed:
        why = "It has not run."
        if any(part.container_id for part in job.parts):  # Docker gives no error if it is gone
            why = "It has printed none, or a prune or a restart of dockerd removed its container."
        say(f"note: Docker has no output of {job.name}. {why}", err=True)
    return Exit.OK


def cancel(config: Config, names: Sequence[str]) -> Exit:
    """Cancels as many of the jobs as it can, and waits a while for them to stop."""
    code, stopping = Exit.OK, []
    for name in names:
        try:
            if follow.cancel(config, name, operator()):
                stopping.append(name)
            else:
                say(f"{name} has ended already, or is ending.")
        except AgentError as error:
            say(f"error: {error}", err=True)
            code = error.exit_code
    deadline = time.monotonic() + _CANCEL_PATIENCE
    for name in stopping:
        states = (job.record.phase == "ended" for job, _ in follow.states(config, name))
        has_ended = next(is_so for is_so in states if is_so or time.monotonic() > deadline)
        say(f"Cancelled {name}." if has_ended else f"{name} is still stopping.")
    return code


def show_jobs(config: Config, *, with_ended: bool, as_json: bool) -> None:
    """Prints the jobs."""
    with manager(config.docker) as api:
        swarm, answers = follow.read_line(api, config, with_ended=with_ended)
    document = jobs_document(swarm, answers, with_ended=with_ended)
    if as_json:
        print(json.dumps(document, indent=2))
        return
    if document["jobs"]:
        from agent.jobs.screen import job_blocks  # rich is slow to load
        from agent.util.screen import show

        show(job_blocks(document["jobs"], document["time"]))
    else:
        say("There are no jobs." if with_ended else "No job runs or waits. --all shows ended ones.")
    for note in document["notes"]:
        say(f"warning: {note}", err=True)
