"""Reaches a swarm manager as the docker CLI would, and reads the swarm from it."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence

import docker
import requests
import urllib3
from docker.context.config import get_current_context_name
from docker.utils import kwargs_from_env

from agent import config
from agent.errors import NoAnswerError
from agent.host import docker_context, docker_socket, docker_ssh, service_spec, swarm_records
from agent.model.cluster import Membership, Swarm
from agent.model.plan import Managers

_LEAST_TIMEOUT = 15.0  # a busy manager takes seconds to list thousands of tasks
_UNAVAILABLE = 503
_ELSEWHERE = "Run this on a manager, or point DOCKER_HOST or a Docker context at one."
_ERRORS = (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError, ValueError)


def read_swarm(settings: config.Docker) -> Swarm:
    with manager(settings) as api:
        return read_from(api)


def read_from(api: docker.APIClient) -> Swarm:
    """Three calls, whatever the swarm's size. Tasks come last, as they change fastest."""
    nodes, services, tasks = api.nodes(), api.services(), api.tasks()  # type: ignore[no-untyped-call]
    return swarm_records.swarm(nodes, services, tasks, taken_at=time.time())


def read_service(api: docker.APIClient, service_id: str) -> Swarm:
    """One service and its tasks, without the nodes."""
    service = service_spec.inspect(api, service_id)
    tasks = api.tasks(filters={"service": service_id})  # type: ignore[no-untyped-call]
    return swarm_records.swarm((), [service], tasks, taken_at=time.time())


def read_tasks(api: docker.APIClient, node_id: str, task_ids: Sequence[str]) -> Swarm:
    """Reads some tasks and their services; where attempts are limited, earlier tasks too."""
    api.inspect_node(node_id)  # raises on a manager of another swarm, which knows none of them
    tasks = api.tasks(filters={"id": list(task_ids)})  # type: ignore[no-untyped-call]
    service_ids = list({task["ServiceID"] for task in tasks})
    # An empty filter would list them all.
    services = api.services(filters={"id": service_ids}) if tasks else []  # type: ignore[no-untyped-call]
    found = swarm_records.swarm((), services, tasks, taken_at=time.time())
    limited = {
        t.service_id for t in found.tasks if t.restart.max_attempts and found.service(t.service_id)
    }
    if not limited:
        return found
    history = api.tasks(filters={"service": list(limited)})  # type: ignore[no-untyped-call]
    tasks = {task["ID"]: task for task in (*tasks, *history)}.values()
    return swarm_records.swarm((), services, tasks, taken_at=time.time())


def has_jobs(api: docker.APIClient) -> bool:
    """Tells whether any service in one of Swarm's job modes reserves anything."""
    modes = {"mode": ["replicated-job", "global-job"]}
    jobs = swarm_records.swarm((), api.services(filters=modes), (), 0).services  # type: ignore[no-untyped-call]
    return any(job.needs.resources or job.needs.memory_bytes or job.needs.nano_cpus for job in jobs)


def read_membership(settings: config.Docker) -> Membership:
    """Asks this machine's dockerd, which need not be a manager."""
    with manager(settings, local=True) as api:
        return swarm_records.membership(api.info())


def count_managers(settings: config.Docker) -> Managers:
    """On one of them."""
    with manager(settings, local=True) as api:
        own_id = api.info()["Swarm"]["NodeID"]
        nodes = api.nodes()
    # Not by role: one that is being promoted or demoted votes only while it has this status.
    voters = {node["ID"]: node["ManagerStatus"] for node in nodes if node.get("ManagerStatus")}
    others = [status for node_id, status in voters.items() if node_id != own_id]
    return Managers(len(voters), sum(each.get("Reachability") == "reachable" for each in others))


@contextlib.contextmanager
def manager(settings: config.Docker, *, local: bool = False) -> Iterator[docker.APIClient]:
    """A client whose errors leave the block as `NoAnswerError`.

    `local` is for the daemon, which must not follow whatever context root last chose.
    """
    host, tls = ("", None) if local else _chosen_endpoint()
    with _translated_errors(host or str(settings.socket)):
        timeout = max(settings.timeout, _LEAST_TIMEOUT)
        api = _open_remote(host, tls, timeout) if host else docker_socket.open_api(settings)
        api.timeout = timeout  # type: ignore[assignment]
        with contextlib.closing(api):
            try:
                yield api
            except docker.errors.APIError as error:
                if error.status_code == _UNAVAILABLE:
                    _require_manager(api)
                raise


def _chosen_endpoint() -> tuple[str, docker.TLSConfig | None]:
    """In the docker CLI's order. No host means this machine's own socket."""
    if host := os.environ.get("DOCKER_HOST"):
        with _translated_errors(host):
            return host, kwargs_from_env().get("tls")
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name in ("", "default"):
        return "", None
    return docker_context.endpoint_of(name)


def _open_remote(host: str, tls: docker.TLSConfig | None, timeout: float) -> docker.APIClient:
    if host.startswith("ssh://"):
        return docker_ssh.open_api(host, timeout)
    return docker.APIClient(host, "auto", round(timeout), tls or False)


def _require_manager(api: docker.APIClient) -> None:
    info = api.info()
    name, swarm = info.get("Name", "This node"), info.get("Swarm") or {}
    state = swarm.get("LocalNodeState", "inactive")
    if state == "inactive":
        raise NoAnswerError(f"{name} is not in a swarm.", _ELSEWHERE)
    if state == "locked":
        raise NoAnswerError(f"The swarm is locked on {name}.", "Run `docker swarm unlock` there.")
    if state == "active" and not swarm.get("ControlAvailable"):
        peers = sorted(
            swarm_records.host_of(peer["Addr"]) for peer in swarm.get("RemoteManagers") or ()
        )
        known = f" Its managers: {', '.join(peers)}." if peers else ""
        raise NoAnswerError(
            f"{name} is a worker, and only managers see the swarm.{known}", _ELSEWHERE
        )


@contextlib.contextmanager
def _translated_errors(where: str) -> Iterator[None]:
    fix = "Check that `docker node ls` works from here."
    try:
        yield
    except docker.errors.APIError as error:
        explanation = str(error.explanation).rstrip(".")
        raise NoAnswerError(f"Docker at {where} refused: {explanation}.", fix) from None
    except requests.Timeout:
        raise NoAnswerError(f"Docker at {where} did not answer in time.", fix) from None
    except _ERRORS as error:
        raise NoAnswerError(f"Cannot reach Docker at {where}: {_root(error)}.", fix) from None


def _root(error: BaseException) -> str:
    """The first error of a chain, which each layer of HTTP has wrapped in its own words."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return str(getattr(error, "strerror", None) or error).rstrip(".")
