"""The Docker API. A container's environment stops here, but for its resource variables."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import docker
import requests
import urllib3

from agent import config
from agent.allocation.assignment import VARIABLE_PREFIX
from agent.errors import NoAnswerError
from agent.host import docker_socket
from agent.model import Container, Engine

_EVENTS = ["start", "die", "pause", "unpause", "update", "rename"]
_ANY_API_VERSION = "1.41"
_ACTION_TIMEOUT = 60
_TASK_ID = "com.docker.swarm.task.id"
# docker-py lets the errors of the layers below it through.
_ERRORS = (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError, ValueError)


class DockerClient:
    """For one thread at a time, but for `events` and the actions, which connect anew."""

    def __init__(self, settings: config.Docker) -> None:
        self._settings = settings
        self._api: docker.APIClient | None = None

    def engine(self) -> Engine:
        with self._session() as api:
            info = api.info()
        swarm = info.get("Swarm") or {}
        return Engine(
            version=info.get("ServerVersion", ""),
            resources=tuple(map(_resource, info.get("GenericResources") or ())),
            default_runtime=info.get("DefaultRuntime", ""),
            in_swarm=swarm.get("LocalNodeState", "inactive") != "inactive",
            live_restore=bool(info.get("LiveRestoreEnabled")),
            cgroup_driver=info.get("CgroupDriver"),
            labels=tuple(info.get("Labels") or ()),
            # A locked or starting node does not tell its role, so it may be a manager.
            manager=bool(swarm.get("ControlAvailable"))
            or swarm.get("LocalNodeState") in ("locked", "pending", "error"),
        )

    def states(self) -> dict[str, str]:
        """The state of each live container, by id."""
        with self._session() as api:
            return {row["Id"]: row["State"] for row in api.containers()}

    def inspect(self, container_ids: Sequence[str]) -> dict[str, Container]:
        """Those of them that are running or paused."""
        live = []
        with self._session() as api:
            for container_id in container_ids:
                with contextlib.suppress(docker.errors.NotFound):
                    details = api.inspect_container(container_id)
                    if details["State"]["Status"] in ("running", "paused"):
                        live.append(details)
            # Any container can copy Swarm's labels; only this filter is reliable.
            labelled = [d["Id"] for d in live if _TASK_ID in (d["Config"]["Labels"] or ())]
            filters: dict[str, Any] = {"id": labelled, "is-task": "true"}
            rows = api.containers(all=True, filters=filters) if labelled else []
        tasks = {row["Id"] for row in rows}
        return {details["Id"]: _container(details, details["Id"] in tasks) for details in live}

    def events(self) -> Iterator[str]:
        """Subscribes at once, then yields the id of each container that changes."""
        with self._translated_errors():
            api = self._connect()
            stream = api.events(decode=True, filters={"type": "container", "event": _EVENTS})

        def ids() -> Iterator[str]:
            with contextlib.closing(api), self._translated_errors():
                yield from (event["Actor"]["ID"] for event in stream)

        return ids()

    def kill(self, container_id: str) -> None:
        with self._patient_session() as api:
            api.kill(container_id, "SIGKILL")

    def restart_container(self, container_id: str) -> None:
        with self._patient_session() as api:
            api.restart(container_id)

    def close(self) -> None:
        if self._api is not None:
            self._api.close()
        self._api = None

    @contextlib.contextmanager
    def _session(self) -> Iterator[docker.APIClient]:
        try:
            with self._translated_errors():
                self._api = self._api or self._connect()
                yield self._api
        except NoAnswerError:
            self.close()  # the next dockerd may speak another API version
            raise

    @contextlib.contextmanager
    def _patient_session(self) -> Iterator[docker.APIClient]:
        with self._translated_errors(), contextlib.closing(self._connect()) as api:
            api.timeout = _ACTION_TIMEOUT
            yield api

    def _connect(self) -> docker.APIClient:
        adapter = docker_socket.Adapter(self._settings)
        try:
            version = self._client(_ANY_API_VERSION, adapter).version(api_version=False)
        except BaseException:
            adapter.close()
            raise
        return self._client(version["ApiVersion"], adapter)

    def _client(self, version: str, adapter: docker_socket.Adapter) -> docker.APIClient:
        url = f"unix://{self._settings.socket}"
        api = docker.APIClient(url, version, timeout=max(1, round(self._settings.timeout)))
        api.trust_env = False  # a proxy is no way to a local socket
        api.mount("http+docker://", adapter)
        return api

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[None]:
        fix = f"See `journalctl -u {self._settings.unit}`."
        try:
            yield
        except docker.errors.APIError as error:
            raise NoAnswerError(f"Docker refused: {error.explanation}.", fix) from None
        except requests.Timeout:
            raise NoAnswerError("Docker did not answer in time.", fix) from None
        except _ERRORS as error:
            cause = f"The connection to Docker failed ({type(error).__name__})."
            raise NoAnswerError(cause, fix) from None


def _resource(entry: dict[str, Any]) -> str:
    spec = entry.get("NamedResourceSpec") or entry["DiscreteResourceSpec"]
    return f"{spec['Kind']}={spec.get('Value', 0)}"


def _container(details: dict[str, Any], is_task: bool) -> Container:
    labels = details["Config"]["Labels"] or {}
    swarm = labels if is_task else {}
    task_id = swarm.get(_TASK_ID, "")
    variables = (entry.partition("=") for entry in details["Config"]["Env"] or ())
    return Container(
        id=details["Id"],
        name=details["Name"].lstrip("/"),
        image=details["Config"]["Image"],
        pid=details["State"]["Pid"],
        started_at=details["State"]["StartedAt"],
        state=details["State"]["Status"],
        service=swarm.get("com.docker.swarm.service.name", ""),
        task=swarm.get("com.docker.swarm.task.name", "").removesuffix(f".{task_id}"),
        runtime=details["HostConfig"].get("Runtime", ""),
        privileged=details["HostConfig"]["Privileged"],
        labels=labels,
        # Where a name repeats, the last wins, and that one is Swarm's.
        resources={name: value for name, _, value in variables if name.startswith(VARIABLE_PREFIX)},
    )
