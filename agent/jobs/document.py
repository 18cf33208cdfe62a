"""Builds the JSON of `cluster jobs`. Keys may be added here, never renamed or removed."""

from agent.cluster.records import Answers, Service, Swarm
from agent.cluster.scheduling_records import Explanation
from agent.jobs.records import Job, Line
from agent.jobs.rules import progress
from agent.jobs.rules.jobs import jobs_in
from agent.jobs.rules.line import plan_line
from agent.jobs.submit import leader_warning
from agent.model.documents import SCHEMA, Document, timestamp


def jobs_document(swarm: Swarm, answers: Answers, *, with_ended: bool = False) -> Document:
    """Lists the jobs: those that were let go, then the line, and then those that have ended.

    A job with a damaged label is listed as failed for as long as it is there, so that it is seen.
    """
    jobs = [progress.as_seen(job, swarm) for job in jobs_in(swarm)]
    line = plan_line(swarm, answers, jobs)
    active = [job for job in jobs if job.record.phase not in ("queued", "ended")]
    ended = [job for job in jobs if job.record.phase == "ended" and (with_ended or not job.is_ours)]
    positions = {job.service.id: position for position, job in enumerate(line.order, 1)}
    warning = leader_warning(swarm, answers) if active or line.order else ""
    return {
        "schema": SCHEMA,
        "time": timestamp(swarm.taken_at),
        "jobs": [
            _job(job, positions.get(job.service.id), _reason(job, line, answers, warning), swarm)
            for job in (*active, *line.order, *ended)
        ],
        "notes": [warning] if warning else [],
    }


def explain_job(service: Service, swarm: Swarm, answers: Answers) -> Explanation:
    """Explains a job for `cluster why`."""
    document = jobs_document(swarm, answers, with_ended=True)
    job = next(each for each in document["jobs"] if each["name"] == service.name)
    state, name = job["state"], service.name
    place = f", in position {job['position']}" if state == "queued" else ""
    message = f"It is {job['owner']}'s job, and is {state}{place}. {job['reason']}".rstrip()
    if state == "queued":
        fix = " ".join(document["notes"]) or f"Wait for it, or run `docker gpu cancel {name}`."
        return Explanation("queued", message, fix)
    if state in ("failed", "timed-out"):
        fix = f"See its output with `docker gpu logs {name}`." if job["started"] else ""
        return Explanation("failed", message, fix)
    return Explanation("running" if job["ended"] is None else "finished", message)


def _job(job: Job, position: int | None, reason: str, swarm: Swarm) -> Document:
    record, request, state = job.record, job.request, progress.state_of(job)
    ending = record.ending if record.phase == "ended" else None
    seats = record.attempt.seats if record.attempt and state != "queued" else ()
    started = progress.start_of(job, swarm.taken_at)
    return {
        "name": job.name,
        "owner": request.owner,
        "state": state,
        "position": position,
        "reason": reason,
        "gpus": request.gpus,
        "node_count": request.nodes,
        "nodes": [seat.hostname for seat in seats],
        "time_limit_seconds": request.time,
        "submitted": timestamp(job.service.created_at),
        "started": None if started is None else timestamp(started),
        "ended": timestamp(ending.ended) if ending and ending.ended else None,
        "exit_code": ending.exit_code if ending else None,
    }


def _reason(job: Job, line: Line, answers: Answers, warning: str) -> str:
    record = job.record
    if record.phase == "queued":
        return "No leader's agent answers." if warning else line.reasons[job.service.id]
    if record.ending is not None:
        return record.ending.reason + (" It is stopping." if record.phase == "stopping" else "")
    if progress.has_begun(job):
        return ""
    if record.phase == "withdrawing":
        return record.setback
    if any(part.state == "preparing" for part in job.parts):
        return "Its image is being pulled."
    at_gates = (answers[p.node_id].waiting.get(p.id) for p in job.parts if p.node_id in answers)
    return next((f"It waits at the gate: {why}" for why in at_gates if why), "")
