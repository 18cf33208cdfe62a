"""Reaches a swarm manager as the docker CLI would, and reads the swarm from it."""

import time
from collections.abc import Sequence
from dataclasses import replace

import docker

from agent.cluster import service_spec, swarm_json
from agent.cluster.records import Swarm
from agent.config import schema
from agent.host.docker.manager import manager
from agent.host.docker.membership import membership
from agent.model.snapshot import Membership


def read_swarm(settings: schema.Docker) -> Swarm:
    """Connects to a manager, and reads all the nodes, services and tasks."""
    with manager(settings) as api:
        return replace(read_from(api), manager=membership(api.info()))


def read_nodes(settings: schema.Docker) -> Swarm:
    """Connects to a manager, and reads only the nodes."""
    with manager(settings) as api:
        return replace(nodes_from(api), manager=membership(api.info()))


def nodes_from(api: docker.APIClient) -> Swarm:
    """Reads only the nodes, over an open connection."""
    return swarm_json.swarm(api.nodes(), (), (), taken_at=time.time())


def read_from(api: docker.APIClient) -> Swarm:
    """Reads the whole swarm in three calls. Tasks come last, as they change fastest."""
    nodes, services, tasks = api.nodes(), api.services(), api.tasks()  # type: ignore[no-untyped-call]
    return swarm_json.swarm(nodes, services, tasks, taken_at=time.time())


def read_without_services(api: docker.APIClient) -> Swarm:
    """Reads the nodes, and the tasks that Swarm means to be running."""
    nodes, tasks = api.nodes(), api.tasks(filters={"desired-state": ["ready", "running"]})  # type: ignore[no-untyped-call]
    return swarm_json.swarm(nodes, (), tasks, taken_at=time.time())


def read_service(api: docker.APIClient, service_id: str) -> Swarm:
    """Reads one service and its tasks, without the nodes."""
    service = service_spec.inspect(api, service_id)
    tasks = api.tasks(filters={"service": service_id})  # type: ignore[no-untyped-call]
    return swarm_json.swarm((), [service], tasks, taken_at=time.time())


def read_service_after_tasks(api: docker.APIClient, service_id: str) -> Swarm:
    """Reads one service's tasks and then the service, or nothing if that is gone."""
    try:
        tasks = api.tasks(filters={"service": service_id})  # type: ignore[no-untyped-call]
        service = service_spec.inspect(api, service_id)
    except (docker.errors.NotFound, service_spec.ServiceGoneError):
        return Swarm()
    return swarm_json.swarm((), [service], tasks, taken_at=time.time())


def read_tasks(api: docker.APIClient, node_id: str, task_ids: Sequence[str]) -> Swarm:
    """Reads some tasks and their services; where attempts are limited, earlier tasks too."""
    api.inspect_node(node_id)  # raises on a manager of another swarm, which knows none of them
    tasks = api.tasks(filters={"id": list(task_ids)})  # type: ignore[no-untyped-call]
    service_ids = list({task["ServiceID"] for task in tasks})
    # An empty filter would list them all.
    services = api.services(filters={"id": service_ids}) if tasks else []  # type: ignore[no-untyped-call]
    found = swarm_json.swarm((), services, tasks, taken_at=time.time())
    limited = {
        t.service_id for t in found.tasks if t.restart.max_attempts and found.service(t.service_id)
    }
    if not limited:
        return found
    history = api.tasks(filters={"service": list(limited)})  # type: ignore[no-untyped-call]
    tasks = {task["ID"]: task for task in (*tasks, *history)}.values()
    return swarm_json.swarm((), services, tasks, taken_at=time.time())


def has_jobs(api: docker.APIClient) -> bool:
    """Tells whether any service in one of Swarm's job modes reserves anything."""
    modes = {"mode": ["replicated-job", "global-job"]}
    jobs = swarm_json.swarm((), api.services(filters=modes), (), 0).services  # type: ignore[no-untyped-call]
    return any(job.needs.resources or job.needs.memory_bytes or job.needs.nano_cpus for job in jobs)


def read_membership(settings: schema.Docker) -> Membership:
    """Reads this node's place in the swarm from its own dockerd, which need not be a manager."""
    with manager(settings, local=True) as api:
        return membership(api.info())
