"""Finds the jobs among a swarm's services."""

from agent.cluster.records import Service, Swarm, Task
from agent.jobs import label
from agent.jobs.records import Ending, Job, Record, Request


def jobs_in(swarm: Swarm) -> list[Job]:
    """Lists the swarm's jobs, oldest first."""
    services = (service for service in swarm.services if label.JOB in service.labels)
    jobs = (job_of(service, swarm) for service in services)
    return sorted(jobs, key=lambda job: (job.service.created_at, job.service.id))


def job_of(service: Service, swarm: Swarm) -> Job:
    """Reads one job. If its label is damaged, it has failed, and nothing more is known of it."""
    try:
        record = label.load(service.labels[label.JOB], service.name)
        if (label.OPEN in service.labels) == (record.phase == "ended"):
            raise label.DamagedError(f"Its label {label.OPEN} was added or removed by hand.")
    except label.DamagedError as error:
        reason = f"{error} The queue leaves it alone; remove it with `docker service rm`."
        request = Request(service.labels.get("owner", ""), gpus=0)
        ending = Ending("failed", reason, ended=service.updated_at)
        return Job(service, Record(request, "ended", ending=ending), is_ours=False)
    parts: dict[int, Task] = {}
    if record.attempt is not None and record.phase != "queued":
        for task in swarm.tasks_of(service):
            # A later task, in the same slot or a further one, comes of an edit and must not run.
            if task.force_update == record.attempt.number and len(parts) < record.request.nodes:
                parts.setdefault(task.slot, task)
    return Job(service, record, tuple(parts[slot] for slot in sorted(parts)))
