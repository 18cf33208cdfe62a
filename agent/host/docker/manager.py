"""Connects to a Swarm manager as the docker CLI would."""

import contextlib
import os
from collections.abc import Iterator

import docker
import requests
import urllib3
from docker.context.config import get_current_context_name

from agent.config import schema
from agent.host.docker import context, local_socket, transport
from agent.host.docker.membership import host_of
from agent.model.plan import Managers
from agent.util.errors import NoAnswerError

_LEAST_TIMEOUT = 15.0  # a busy manager takes seconds to list thousands of tasks
_UNAVAILABLE = 503
_ENDED = ("complete", "shutdown", "failed", "rejected", "orphaned", "remove")
_ELSEWHERE = "Run this on a manager, or point DOCKER_HOST or a Docker context at one."
_ERRORS = (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError, ValueError)


def count_managers(settings: schema.Docker) -> Managers:
    """Counts the swarm's voting managers, and the reachable others. Call it on a manager."""
    with manager(settings, local=True) as api:
        swarm, nodes = api.info()["Swarm"], api.nodes()
        own_id = swarm["NodeID"]
        # Not by role: one that is being promoted or demoted votes only while it has this status.
        voters = {node["ID"]: node["ManagerStatus"] for node in nodes if node.get("ManagerStatus")}
        leads = voters.get(own_id, {}).get("Leader")
        tasks = api.tasks() if leads else ()  # type: ignore[no-untyped-call]
    others = [status for node_id, status in voters.items() if node_id != own_id]
    engines = (node["Description"].get("Engine", {}) for node in nodes if node["ID"] in voters)
    encryption = (swarm.get("Cluster") or {}).get("Spec", {}).get("EncryptionConfig", {})
    return Managers(
        total=len(voters),
        others_reachable=sum(each.get("Reachability") == "reachable" for each in others),
        is_only_node=len(nodes) == 1,
        leads_gpu_tasks=any(
            task.get("GenericResources") and task["Status"]["State"] not in _ENDED for task in tasks
        ),
        locks_at_restart=bool(encryption.get("AutoLockManagers")),
        versions=tuple(engine.get("EngineVersion", "") for engine in engines),
    )


@contextlib.contextmanager
def manager(settings: schema.Docker, *, local: bool = False) -> Iterator[docker.APIClient]:
    """Yields a client for a manager, whose errors leave the block as `NoAnswerError`.

    `local` is for the daemon, which must not follow whatever context root last chose.
    """
    host, tls = ("", None) if local else _chosen_endpoint()
    with _translated_errors(host or str(settings.socket)):
        timeout = max(settings.timeout, _LEAST_TIMEOUT)
        api = _open_remote(host, tls, timeout) if host else local_socket.open_api(settings)
        api.timeout = timeout  # type: ignore[assignment]
        with contextlib.closing(api), _explaining_unavailability(api):
            yield api


class KeptManager:
    """Keeps one client for this node's dockerd, for a thread that asks it every few seconds.

    Each new connection costs a run of systemctl.
    """

    def __init__(self) -> None:
        self._api: docker.APIClient | None = None

    @contextlib.contextmanager
    def connect(self, settings: schema.Docker) -> Iterator[docker.APIClient]:
        """Yields the client as `manager` does. A failure closes it, as dockerd may have changed."""
        with _translated_errors(str(settings.socket)), contextlib.ExitStack() as on_failure:
            api, self._api = self._api or local_socket.open_api(settings), None
            api.timeout = max(settings.timeout, _LEAST_TIMEOUT)  # type: ignore[assignment]
            on_failure.callback(api.close)
            with _explaining_unavailability(api):
                yield api
            on_failure.pop_all()
            self._api = api


@contextlib.contextmanager
def _explaining_unavailability(api: docker.APIClient) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        if error.status_code == _UNAVAILABLE:
            _require_manager(api)
        raise


def _chosen_endpoint() -> tuple[str, docker.TLSConfig | None]:
    """Picks a host and its TLS settings in the docker CLI's order.

    No host means the local socket.
    """
    if host := os.environ.get("DOCKER_HOST"):
        with _translated_errors(host):
            return host, context.tls_from_environment()
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name in ("", "default"):
        return "", None
    return context.endpoint_of(name)


def _open_remote(host: str, tls: docker.TLSConfig | None, timeout: float) -> docker.APIClient:
    if host.startswith("ssh://"):
        return transport.open_api(host, timeout)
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
        peers = sorted(host_of(peer["Addr"]) for peer in swarm.get("RemoteManagers") or ())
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
    """Describes the first error of a chain, which each HTTP layer has wrapped in its own words."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return str(getattr(error, "strerror", None) or error).rstrip(".")
