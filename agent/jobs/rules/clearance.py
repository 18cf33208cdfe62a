"""Decides when the gate may start a job's task: only when all of its job's parts can start."""

from agent.allocation.formats import Fate
from agent.allocation.waiting import AWAITS_CLEARANCE
from agent.cluster.records import AgentAnswer, Answers, Task
from agent.jobs.records import Job
from agent.jobs.rules.progress import has_begun, was_rolled_back


def fate_of(task: Task, job: Job, answers: Answers) -> Fate:
    """Tells the fate of a task that Swarm wants, and that is of this job's service.

    `answers` need only be those of the nodes of a job with several parts.
    """
    attempt, phase = job.record.attempt, job.record.phase
    if task.state == "running":
        return "last-try"
    seats = {seat.node_id for seat in attempt.seats} if attempt else set()
    if task not in job.parts or task.node_id not in seats or phase in ("stopping", "ended"):
        return "unwanted"
    if was_rolled_back(job):
        return "unwanted"
    if task.state != "starting":  # Swarm must have it on record that this task may begin
        return "held"
    if has_begun(job):
        return "cleared"
    if phase == "withdrawing":
        return "unwanted"
    others = [part for part in job.parts if part != task]
    is_whole = len(job.parts) == job.request.nodes
    return "cleared" if is_whole and all(_has_its_gpus(p, answers) for p in others) else "held"


def _has_its_gpus(part: Task, answers: Answers) -> bool:
    waiting = answers.get(part.node_id, AgentAnswer()).waiting
    is_there = part.state == "starting" and part.is_wanted
    return is_there and waiting.get(part.id, "").startswith(AWAITS_CLEARANCE)
