"""Containers' names, from dockerd's records: a runtime is told none, and may not call Docker."""

import json
from typing import NamedTuple

from agent.gate.spec import Spec

_SWARM = "com.docker.swarm."


class Name(NamedTuple):
    title: str = ""  # "train.2" for a task; empty if it cannot be told
    service: str = ""


class Names:
    def __init__(self, spec: Spec, own_id: str) -> None:
        # dockerd mounts a few files, such as /etc/hosts, from the folder that has its record.
        sources = (str(mount.get("source")) for mount in spec.get("mounts") or ())
        marker = f"/containers/{own_id}/"
        self._data_root = next((s.partition(marker)[0] for s in sources if marker in s), None)

    def of(self, container_id: str) -> Name:
        if self._data_root is None:
            return Name()
        try:
            with open(f"{self._data_root}/containers/{container_id}/config.v2.json", "rb") as file:
                record = json.load(file)
            name = record["Name"].lstrip("/")
            if not record.get("Managed"):  # by Swarm
                return Name(name)
            labels = record["Config"]["Labels"]
            task = name.removesuffix("." + labels[f"{_SWARM}task.id"])
            return Name(task, labels[f"{_SWARM}service.name"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return Name()  # a name is never worth failing a create for
