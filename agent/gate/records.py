"""Reads dockerd's container records on disk, which say what a runtime is not told.

A runtime may not call Docker to ask.
"""

import json
from typing import Any, NamedTuple

from agent.allocation.formats import JOB_GPUS_LABEL
from agent.gate.spec import Spec

_SWARM = "com.docker.swarm."
# What a record tells is never worth failing a create for.
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError)


class Name(NamedTuple):
    """Holds the names by which messages refer to a container and its Swarm service."""

    title: str = ""  # "train.2" for a task; empty if it cannot be told
    service: str = ""


class JobGpus(NamedTuple):
    """Holds the UUIDs that the queue chose for a job, and all of those that would do."""

    chosen: frozenset[str]
    allowed: frozenset[str]


class Records:
    """Answers questions about containers from dockerd's files.

    A record that cannot be read gives an empty or false answer, never an error.
    """

    def __init__(self, spec: Spec, own_id: str) -> None:
        # dockerd mounts a few files, such as /etc/hosts, from the folder that has its record.
        sources = (str(mount.get("source")) for mount in spec.get("mounts") or ())
        marker = f"/containers/{own_id}/"
        self._data_root = next((s.partition(marker)[0] for s in sources if marker in s), None)

    def name_of(self, container_id: str) -> Name:
        """Returns a task's name and service, or a plain container's own name."""
        try:
            record = self._read(container_id, "config.v2.json")
            name = record["Name"].lstrip("/")
            if not record.get("Managed"):  # by Swarm
                return Name(name)
            labels = record["Config"]["Labels"]
            task = name.removesuffix("." + labels[f"{_SWARM}task.id"])
            return Name(task, labels[f"{_SWARM}service.name"])
        except _UNREADABLE:
            return Name()

    def task_id(self, container_id: str) -> str:
        """Returns the id of a container's Swarm task, or "" unless it is known to be one."""
        is_managed, label = self._origin(container_id)
        return label if is_managed else ""

    def job_gpus(self, container_id: str) -> JobGpus | None:
        """Returns the GPUs for a task of a queued job, or None for any other container."""
        try:
            record = self._read(container_id, "config.v2.json")
            labels = record["Config"]["Labels"]
            job = json.loads(labels[JOB_GPUS_LABEL])
            # `docker commit` passes the label on to other services.
            if record["Managed"] and job["service"] == labels[f"{_SWARM}service.id"]:
                return JobGpus(frozenset(job["chosen"]), frozenset(job["allowed"]))
        except _UNREADABLE:
            pass
        return None

    def is_copy_of_task(self, container_id: str) -> bool:
        """Tells whether it is a plain container with a task's labels, as after `docker commit`."""
        is_managed, label = self._origin(container_id)
        return is_managed is False and bool(label)

    def was_signalled(self, container_id: str) -> bool:
        """Tells whether Docker has sent a container a signal, which is most often to stop it."""
        try:
            return bool(self._read(container_id, "config.v2.json")["HasBeenManuallyStopped"])
        except _UNREADABLE:
            return False

    def restarts_by_itself(self, container_id: str) -> bool:
        """Tells whether a container has run before, and has a restart policy."""
        try:
            started = self._read(container_id, "config.v2.json")["State"]["StartedAt"]
            return bool(self._policy(container_id)) and not started.startswith("0001-")
        except _UNREADABLE:
            return False

    def is_coming_back(self, container_id: str) -> bool:
        """Tells whether Docker is about to start a container again. Ask only if it does not run."""
        try:
            record, policy = self._read(container_id, "config.v2.json"), self._policy(container_id)
            state = record["State"]
            if state["Restarting"]:
                return True
            if record["HasBeenManuallyStopped"] or state["Error"]:
                return False
            # dockerd notes a crash only after the bundle is gone, and a power cut never.
            return bool(policy) if state["Running"] else policy in ("always", "unless-stopped")
        except _UNREADABLE:
            return False

    def _origin(self, container_id: str) -> tuple[bool | None, str]:
        """Returns whether Swarm manages a container (None if unknown), and its task id label."""
        try:
            record = self._read(container_id, "config.v2.json")
            labels = record["Config"]["Labels"] or {}
            return bool(record["Managed"]), labels.get(f"{_SWARM}task.id", "")
        except _UNREADABLE:
            return None, ""

    def _policy(self, container_id: str) -> str:
        """Returns the name of a container's restart policy, which is empty if it has none."""
        name: str = self._read(container_id, "hostconfig.json")["RestartPolicy"]["Name"]
        return "" if name == "no" else name

    def _read(self, container_id: str, name: str) -> Any:
        if self._data_root is None:
            raise FileNotFoundError(name)
        with open(f"{self._data_root}/containers/{container_id}/{name}", "rb") as file:
            return json.load(file)
