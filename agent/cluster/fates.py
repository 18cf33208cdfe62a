"""Asks and answers what Swarm would do if a task failed now, which is the task's fate.

A worker's agent asks a manager's, and only about its own tasks.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import docker

from agent.allocation.formats import Fate
from agent.cluster import swarm
from agent.cluster.managers import MAX_TASKS, Managers, node_and_tasks
from agent.cluster.records import Swarm
from agent.cluster.rules.fate import fate_of
from agent.config.schema import Config
from agent.host.docker import manager as docker_manager
from agent.model.documents import SCHEMA
from agent.model.snapshot import Membership

PATH, PARAMETERS = "/tasks", ("node", "ids")

# Takes Swarm's own fates and the tasks, and adds what the queue knows of its jobs.
Refine = Callable[[Mapping[str, Fate], Swarm, docker.APIClient, Config], dict[str, Fate]]


class FateSource:
    """Asks this node's dockerd if it is a manager, and otherwise each manager's agent in turn."""

    def __init__(self, refine: Refine) -> None:
        self._refine = refine
        self._managers = Managers()

    def ask(self, task_ids: Collection[str], config: Config, own: Membership) -> dict[str, Fate]:
        """Returns the fates of this node's tasks. Raises AgentError if no manager tells them."""
        ids = list(task_ids)[:MAX_TASKS]
        if own.is_manager:
            return _look_up(own.node_id, ids, config, self._refine)
        target = f"{PATH}?node={own.node_id}&ids={'+'.join(ids)}"
        return dict(self._managers.ask(target, config, own)["tasks"])


def answer(query: Mapping[str, str], config: Config, refine: Refine) -> dict[str, Any]:
    """Answers another node's question. Raises ValueError for a bad one, and NoAnswerError."""
    node_id, ids = node_and_tasks(query)
    return {"schema": SCHEMA, "tasks": _look_up(node_id, ids, config, refine)}


def _look_up(node_id: str, ids: list[str], config: Config, refine: Refine) -> dict[str, Fate]:
    """Reads the tasks' fates from this manager's dockerd, leaving out other nodes' tasks."""
    with docker_manager.manager(config.docker, local=True) as api:
        seen = swarm.read_tasks(api, node_id, ids)
        tasks = {task.id: task for task in seen.tasks}
        own = (key for key in ids if key not in tasks or tasks[key].node_id == node_id)
        return refine({key: fate_of(tasks.get(key), seen) for key in own}, seen, api, config)
