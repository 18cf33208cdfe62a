"""Reads jobs from a manager, without the tasks and services that have no bearing on them."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import docker

from agent.cluster import service_spec, swarm_json
from agent.cluster.records import WITHHELD_LABEL, Swarm
from agent.jobs import label
from agent.jobs.records import Job
from agent.jobs.rules.jobs import job_of, jobs_in
from agent.util.errors import AgentError

_LIVE = {"desired-state": ["ready", "running", "complete"]}
_IDS_IN_A_FILTER = 200
_SHORT_ID = 12  # as `docker service ls` prints it
_FIRST_LETTERS_OF_IDS = "0123456789abcdefghijklmnopqrstuvwxyz"


def open_services(api: docker.APIClient) -> list[dict[str, Any]]:
    """Lists the services of the jobs that have not ended, as Docker gives them."""
    return list(api.services(filters={"label": label.OPEN}))  # type: ignore[no-untyped-call]


def is_let_go(service: dict[str, Any]) -> bool:
    """Tells whether a job's service, as Docker gives it, has replicas."""
    return bool(service["Spec"]["Mode"].get("Replicated", {}).get("Replicas"))


def live_tasks(api: docker.APIClient) -> list[dict[str, Any]]:
    """Lists the tasks that Swarm wants, as Docker gives them."""
    return list(api.tasks(filters=_LIVE))  # type: ignore[no-untyped-call]


def read(api: docker.APIClient, services: Sequence[dict[str, Any]]) -> Swarm:
    """Reads the nodes, and all that holds GPUs or belongs to these jobs.

    The tasks are newer than the services, which `rules/progress.py` relies on.
    """
    active = [s["ID"] for s in services if label.OPEN in s["Spec"]["Labels"] and is_let_go(s)]
    placeholders = api.services(filters={"label": WITHHELD_LABEL})  # type: ignore[no-untyped-call]
    tasks = {task["ID"]: task for task in live_tasks(api)}
    for start in range(0, len(active), _IDS_IN_A_FILTER):
        tasks |= {t["ID"]: t for t in _tasks_of(api, active[start : start + _IDS_IN_A_FILTER])}
    return swarm_json.swarm(api.nodes(), [*services, *placeholders], tasks.values(), time.time())


def _tasks_of(api: docker.APIClient, service_ids: Sequence[str]) -> list[dict[str, Any]]:
    try:
        return list(api.tasks(filters={"service": list(service_ids)}))  # type: ignore[no-untyped-call]
    except docker.errors.NotFound:  # one has just been removed, which fails the whole list
        if len(service_ids) == 1:
            return []
        return [task for key in service_ids for task in _tasks_of(api, [key])]


def all_services(api: docker.APIClient) -> list[dict[str, Any]]:
    """Lists the services of all jobs, ended ones too."""
    return list(api.services(filters={"label": label.JOB}))  # type: ignore[no-untyped-call]


def in_pages(api: docker.APIClient) -> Iterator[Job]:
    """Yields every job, without its tasks. A week's jobs could be too many to hold at once."""
    for letter in _FIRST_LETTERS_OF_IDS:
        page = api.services(filters={"label": label.JOB, "id": letter})  # type: ignore[no-untyped-call]
        yield from jobs_in(swarm_json.swarm((), page, (), time.time()))


def read_job(api: docker.APIClient, name: str) -> tuple[Job, Swarm]:
    """Reads one job by its name or id, with the nodes. Raises AgentError if there is none."""
    missing = AgentError(
        f"No job is named {name!r}.", "See `docker gpu jobs --all`. It may have been removed."
    )
    try:
        service = service_spec.inspect(api, name)
    except service_spec.ServiceGoneError:
        raise missing from None
    # Docker takes any start of an id, so `cancel 2` could stop a stranger's job.
    if name != service["Spec"]["Name"] and len(name) < _SHORT_ID:
        raise missing
    swarm = swarm_json.swarm(api.nodes(), [service], _tasks_of(api, [service["ID"]]), time.time())
    if label.JOB not in swarm.services[0].labels:
        raise AgentError(f"{name} is a service, and no job.", "Use `docker service` for it.")
    return job_of(swarm.services[0], swarm), swarm


def await_service_event(api: docker.APIClient, since: float, until: float) -> bool:
    """Waits until any service changes, and tells whether one has in that time."""
    query = {"since": f"{since:.6f}", "until": f"{until:.6f}", "filters": '{"type":["service"]}'}
    url = f"{api.base_url}/v{api.api_version}/events"
    with api.get(url, params=query, stream=True, timeout=api.timeout) as events:
        events.raise_for_status()
        return bool(next(events.iter_content(chunk_size=None), b""))
