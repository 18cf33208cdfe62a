"""Asks and answers who owns a task by the labels of its service, which only a manager can read."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from agent.cluster import swarm
from agent.cluster.managers import Managers, node_and_tasks
from agent.config.schema import Config
from agent.host.docker.manager import manager
from agent.model.documents import SCHEMA, Document
from agent.model.snapshot import Membership
from agent.usage.rules.holders import as_name

PATH, PARAMETERS = "/owners", ("node", "ids", "label")


def ask(ids: Sequence[str], config: Config, own: Membership, managers: Managers) -> dict[str, str]:
    """Returns the owners of this node's tasks, by id. Raises AgentError if no manager tells them.

    An owner is empty where the service has no label. A task whose service is gone is left out.
    """
    label = config.usage.owner_label
    if own.is_manager:
        return _look_up(own.node_id, ids, label, config)
    query = urlencode({"node": own.node_id, "ids": " ".join(ids), "label": label})
    told = managers.ask(f"{PATH}?{query}", config, own)["owners"]
    # JSON can carry text that is not Unicode, which SQLite would refuse.
    return {key: as_name(told[key].encode(errors="replace").decode()) for key in ids if key in told}


def answer(query: Mapping[str, str], config: Config) -> Document:
    """Answers another node's question. Raises ValueError for a bad one, and NoAnswerError."""
    node_id, ids = node_and_tasks(query)
    label = query.get("label", config.usage.owner_label)
    return {"schema": SCHEMA, "owners": _look_up(node_id, ids, label, config)}


def _look_up(node_id: str, ids: Sequence[str], label: str, config: Config) -> dict[str, str]:
    """Reads the owners from this manager's dockerd, leaving out other nodes' tasks."""
    with manager(config.docker, local=True) as api:
        seen = swarm.read_tasks(api, node_id, ids)
    return {
        task.id: as_name(service.labels.get(label, ""))
        for task in seen.tasks
        if task.id in ids and task.node_id == node_id and (service := seen.service(task.service_id))
    }
