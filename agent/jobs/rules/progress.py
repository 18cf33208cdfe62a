"""Works out what becomes of a job from its tasks: it runs on, ends, or goes back in line.

A job goes back only on proof that no part of it has begun. The gate supplies that proof: it starts
a part only after a manager has seen all parts reach their gates.
"""

import re
from dataclasses import replace
from typing import Literal

from agent.cluster.records import Swarm, Task
from agent.cluster.rules.crashes import has_run
from agent.cluster.rules.finished_jobs import EVICTED
from agent.jobs.records import MAX_SETBACKS, Ending, Job, Record, State
from agent.util.durations import format_duration
from agent.verify.starts import runtime_message

ROOM_PATIENCE = 3.0  # the scheduler puts off a pass for a second at most
SWARM_PATIENCE = 60.0
# Swarm can call a node down for seconds, as after an election. Its part may have ended well.
NODE_PATIENCE = 30.0
_NOT_STARTED = "starting container failed"
_CODES_WITHOUT_A_RUN = (None, -1, 0, 126, 127, 128)  # all that one which never started can have
_GONE = "No such container"
_NO_IMAGE = re.compile(
    r"No such image|pull access denied|manifest unknown|failed to resolve reference", re.IGNORECASE
)
# Another try would meet these again. Any other error may be the node's, such as a full disk.
_OF_THE_JOB = re.compile(r"exec: |unable to find (user|group)|chdir to cwd|invalid mount config")


def advance(job: Job, swarm: Swarm, started: float | None = None) -> Record:
    """Returns the job's next record, which is the present one if nothing is to be done.

    `started` is when it was seen to start, which Swarm forgets once its tasks have ended.
    """
    record, now = job.record, swarm.taken_at
    if was_rolled_back(job) and record.ending is None and not has_begun(job):
        reason = "Its service was rolled back. It may have begun by then, so it is not run again."
        return _end(job, Ending("failed", reason), now)
    if record.phase in ("queued", "ended") or record.attempt is None:
        return record
    started = start_of(job, now) or started or (record.attempt.at if has_begun(job) else None)
    if record.phase == "stopping":
        is_over = not any(_is_live(part, swarm) for part in job.parts)
        return _stopped(job, started, now) if is_over else record
    broken = sorted((p for p in job.parts if _is_broken(p, swarm)), key=_first_to_blame)
    if len(job.parts) < job.request.nodes and now - record.attempt.at > SWARM_PATIENCE:
        reason = "Swarm has no record of its task. Its service was changed, or its node removed."
        return _end(job, Ending("failed", reason, started=started), now)
    if started is None:
        return _before_its_start(job, broken, swarm)
    if not all(_may_have_ended_well(part, swarm) for part in broken):
        code = broken[0].exit_code if has_run(broken[0]) else None
        return _end(job, Ending("failed", _trouble(broken[0], swarm), code, started), now)
    if _is_complete(job):
        return _end(job, Ending("done", exit_code=0, started=started), now)
    if job.request.time is not None and now >= started + job.request.time:
        reason = f"It was stopped at its limit of {format_duration(job.request.time)}."
        return _end(job, Ending("timed-out", reason, started=started), now)
    return record


def cancelled(job: Job, swarm: Swarm, by: str) -> Record:
    """Returns the record that cancels a job, or its own if it has ended or is being stopped."""
    now, after = swarm.taken_at, advance(job, swarm)
    if after.ending is not None:  # if it is due to be stopped, no leader may be there to do that
        return after if after.phase == "stopping" else job.record
    ending = Ending("cancelled", f"It was cancelled by {by}.", started=start_of(job, now))
    return _end(job, ending, now)


def state_of(job: Job) -> State:
    """Names a job's state. One that is being stopped counts as running, as it holds its GPUs."""
    record = job.record
    if record.phase == "ended" and record.ending is not None:
        return record.ending.state
    if record.phase == "queued":
        return "queued"
    return "running" if has_begun(job) else "starting"


def as_seen(job: Job, swarm: Swarm) -> Job:
    """Returns a job with the ending that its tasks show, even if no leader has noted it yet."""
    after = advance(job, swarm)
    return replace(job, record=after) if after.phase == "ended" else job


def was_rolled_back(job: Job) -> bool:
    """Tells whether `docker service rollback` has brought back an earlier record of a job."""
    return job.service.update_state.startswith("rollback")


def has_begun(job: Job) -> bool:
    """Tells whether the command of any part is known to have begun."""
    if job.record.ending is not None and job.record.ending.started is not None:
        return True
    return any(map(_has_begun, job.parts))


def _has_begun(part: Task) -> bool:
    if part.state == "shutdown":
        return part.exit_code not in _CODES_WITHOUT_A_RUN
    return part.state in ("running", "complete") or has_run(part)


def start_of(job: Job, now: float) -> float | None:
    """Returns when a job started, if its record or a running task tells."""
    attempt, ending = job.record.attempt, job.record.ending
    if ending is not None and ending.started is not None:
        return ending.started
    times = [part.state_since for part in job.parts if part.state == "running"]
    if attempt is None or not times:
        return None
    return min(max(min(times), attempt.at), now)  # a node's clock may be wrong


def _before_its_start(job: Job, broken: list[Task], swarm: Swarm) -> Record:
    record, now = job.record, swarm.taken_at
    if hopeless := next(filter(_is_hopeless, broken), None):
        return _end(job, Ending("failed", _trouble(hopeless, swarm)), now)
    if record.phase == "withdrawing":
        return _withdrawn(job, swarm)
    if broken:
        return _withdraw(record, _trouble(broken[0], swarm), [part.node_id for part in broken])
    assert record.attempt is not None
    waiting = [part for part in job.parts if part.waits]
    waited, seats = now - record.attempt.at, record.attempt.seats
    if not waiting or waited < ROOM_PATIENCE:
        return record
    unmet = {seat.node_id for seat in seats} - {part.node_id for part in job.parts}
    if any(_has_lost_its_room(node_id, job, swarm) for node_id in unmet):
        return replace(record, phase="withdrawing", setback="Its room was taken first.")
    if waited < SWARM_PATIENCE:
        return record
    return _withdraw(record, f"Swarm did not place it: {waiting[0].error or 'no reason'}.", unmet)


def _has_lost_its_room(node_id: str, job: Job, swarm: Swarm) -> bool:
    node = swarm.node(node_id)
    if node is None or not node.takes_tasks:
        return True
    booked = [task for task in swarm.tasks if task.holds and task.node_id == node_id]
    return any(
        sum(task.assigned[kind].count for task in booked if kind in task.assigned) + count
        > (node.resources[kind].count if kind in node.resources else 0)
        for kind, count in job.parts[0].needs.resources.items()
    )


def _withdraw(record: Record, why: str, node_ids: list[str] | set[str]) -> Record:
    avoid = tuple(sorted({*record.avoid, *node_ids} - {""}))
    return replace(
        record, phase="withdrawing", setbacks=record.setbacks + 1, setback=why, avoid=avoid
    )


def _withdrawn(job: Job, swarm: Swarm) -> Record:
    """Judges a job that no gate will start any longer, by tasks that were read after that."""
    record, now = job.record, swarm.taken_at
    assert record.attempt is not None
    none_was_cleared = record.attempt.is_gated and not all(map(_has_reached_gate, job.parts))
    is_whole = len(job.parts) == job.request.nodes
    if none_was_cleared or (is_whole and all(map(_is_known_not_to_have_begun, job.parts))):
        if record.setbacks < MAX_SETBACKS:
            return replace(record, phase="queued")
        reason = f"It could not be started in {MAX_SETBACKS} tries. {record.setback}"
        return _end(job, Ending("failed", reason), now)
    if not is_whole or any(_is_live(part, swarm) for part in job.parts):
        return record
    reason = f"{record.setback} It may have begun by then, so it is not run again."
    return _end(job, Ending("failed", reason), now)


def _has_reached_gate(part: Task) -> bool:
    # Swarm learns a task's container as the task turns to `starting`.
    return bool(part.container_id) or part.state == "starting"


def _is_known_not_to_have_begun(part: Task) -> bool:
    if part.state == "failed":
        return _NOT_STARTED in part.error
    if not part.node_id:
        return not part.is_wanted
    return part.state in ("rejected", "shutdown") and not part.container_id


def _is_lost(part: Task, swarm: Swarm) -> bool:
    return part.holds and swarm.is_away(part.node_id)


def _may_have_ended_well(part: Task, swarm: Swarm) -> bool:
    """Tells whether its node has only just gone down or come back, and may have news of it."""
    node = swarm.node(part.node_id)
    return part.holds and node is not None and swarm.taken_at - node.updated_at < NODE_PATIENCE


def _is_live(part: Task, swarm: Swarm) -> bool:
    if _is_lost(part, swarm):
        return _may_have_ended_well(part, swarm)
    return part.waits or part.holds


def _is_broken(part: Task, swarm: Swarm) -> bool:
    is_under_way = part.is_wanted and (part.waits or part.holds) and not _is_lost(part, swarm)
    return part.state != "complete" and not is_under_way


def _is_complete(job: Job) -> bool:
    return [part.state for part in job.parts] == ["complete"] * job.request.nodes


def _is_hopeless(part: Task) -> bool:
    has_not_started = part.state == "rejected" or _NOT_STARTED in part.error
    return has_not_started and bool(_NO_IMAGE.search(part.error) or _OF_THE_JOB.search(part.error))


def _first_to_blame(part: Task) -> tuple[bool, float]:
    """Puts a part that was lost or stopped first, as those that then fail only follow it."""
    return has_run(part), part.state_since


def _trouble(part: Task, swarm: Swarm) -> str:
    node, error = swarm.hostname(part.node_id), runtime_message(part.error)
    if has_run(part):
        return f"It ended with exit code {part.exit_code} on {node}."
    if _is_lost(part, swarm) or part.state == "orphaned":
        return f"Its node, {node}, went away."
    if EVICTED in error:
        return f"Swarm evicted it from {node}."
    if _GONE in error:
        return f"Its container on {node} is gone with its output, as after a restart of dockerd."
    if part.state == "rejected" and _NO_IMAGE.search(error):
        fix = "Check its name, and if it is private, run `docker login` first."
        return f"Its image could not be pulled on {node}: {error}. {fix}"
    if part.state in ("failed", "rejected"):
        return f"It did not start on {node}: {error}."
    return f"Swarm stopped it on {node}, as for a drain, an outage or a change to its service."


def _end(job: Job, ending: Ending, now: float) -> Record:
    """Ends a job, by way of `stopping` unless Swarm is known to have nothing of it left to run."""
    record, parts = job.record, job.parts
    is_over = len(parts) == job.request.nodes and not any(p.holds or p.waits for p in parts)
    phase: Literal["ended", "stopping"] = "stopping"
    if is_over or record.phase == "queued":
        phase, ending = "ended", replace(ending, ended=_end_time(job, now))
    # A job that is cancelled in line has no tasks, whatever its earlier attempt had.
    attempt = None if record.phase == "queued" else record.attempt
    return replace(record, phase=phase, ending=ending, attempt=attempt)


def _stopped(job: Job, started: float | None, now: float) -> Record:
    ending = replace(job.record.ending or Ending("failed"), started=started)
    codes = [p.exit_code for p in job.parts if not p.holds and p.exit_code is not None]
    if ending.exit_code is None and ending.started is not None and codes:
        is_ours = ending.state != "failed" or job.request.nodes == 1  # else they were only stopped
        ending = replace(ending, exit_code=next(filter(None, codes), 0) if is_ours else None)
    return replace(job.record, phase="ended", ending=replace(ending, ended=_end_time(job, now)))


def _end_time(job: Job, now: float) -> float:
    if job.record.attempt is None or not job.parts or any(part.holds for part in job.parts):
        return now
    return min(max(job.record.attempt.at, *(part.state_since for part in job.parts)), now)
