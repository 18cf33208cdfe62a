"""The Docker API. A container's environment stops here, but for its resource variables."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from agent import config
from agent.allocation.assignment import VARIABLE_PREFIX
from agent.host import docker_socket
from agent.model.seen import Container, Engine

_TASK_ID = "com.docker.swarm.task.id"


class DockerClient:
    """For one thread at a time, but for `events` and the actions, which connect anew."""

    def __init__(self, settings: config.Docker) -> None:
        self._settings = settings
        self._queries = docker_socket.Queries(settings)

    def engine(self) -> Engine:
        info = self._queries.get("/info")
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
        return {row["Id"]: row["State"] for row in self._queries.get("/containers/json")}

    def inspect(self, container_ids: Sequence[str]) -> dict[str, Container]:
        """Those of them that are running or paused."""
        get = self._queries.get
        found = (get(f"/containers/{key}/json", may_be_gone=True) for key in container_ids)
        live = [d for d in found if d and d["State"]["Status"] in ("running", "paused")]
        # Any container can copy Swarm's labels; only this filter is reliable.
        labelled = [d["Id"] for d in live if _TASK_ID in (d["Config"]["Labels"] or ())]
        filters = json.dumps({"id": labelled, "is-task": ["true"]})
        rows = get("/containers/json", all="1", filters=filters) if labelled else []
        tasks = {row["Id"] for row in rows}
        return {details["Id"]: _container(details, details["Id"] in tasks) for details in live}

    def events(self) -> Iterator[str]:
        """Subscribes at once, then yields the id of each container that changes."""
        from agent.host import docker_sdk

        return docker_sdk.events(self._settings)

    def kill(self, container_id: str) -> None:
        from agent.host import docker_sdk

        with docker_sdk.patient_session(self._settings) as api:
            api.kill(container_id, "SIGKILL")

    def restart_container(self, container_id: str) -> None:
        from agent.host import docker_sdk

        with docker_sdk.patient_session(self._settings) as api:
            api.restart(container_id)

    def close(self) -> None:
        self._queries.close()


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
