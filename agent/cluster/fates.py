"""Asks and answers what Swarm would do if a task failed now, which is the task's fate.

This is the one exchange that a worker's agent starts: it asks a manager's about its own tasks.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import docker

from agent.allocation.formats import Fate
from agent.cluster import agents, swarm
from agent.cluster.records import Swarm, SwarmNode
from agent.cluster.rules.fate import fate_of
from agent.config.schema import Config
from agent.host.docker import manager as docker_manager
from agent.model.documents import SCHEMA
from agent.model.snapshot import Membership
from agent.util.errors import NoAnswerError

PATH, PARAMETERS = "/tasks", ("node", "ids")
MAX_TASKS = 500  # in one question, which must fit a request's header
_SWARM_ID = re.compile(r"[0-9a-z]{25}")

# Takes Swarm's own fates and the tasks, and adds what the queue knows of its jobs.
Refine = Callable[[Mapping[str, Fate], Swarm, docker.APIClient, Config], dict[str, Fate]]


class FateSource:
    """Asks this node's dockerd if it is a manager, and otherwise each manager's agent in turn."""

    def __init__(self, refine: Refine) -> None:
        self._refine = refine
        self._last_to_answer = ""

    def ask(self, task_ids: Collection[str], config: Config, own: Membership) -> dict[str, Fate]:
        """Returns the fates of this node's tasks. Raises AgentError if no manager tells them."""
        ids = list(task_ids)[:MAX_TASKS]
        if own.is_manager:
            return _look_up(own.node_id, ids, config, self._refine)
        target, problems = f"{PATH}?node={own.node_id}&ids={'+'.join(ids)}", []
        for key, address in sorted(own.managers, key=lambda each: each[0] != self._last_to_answer):
            try:
                fates = agents.ask_fates(SwarmNode(key, address, address), own, config, target)
            except NoAnswerError as error:
                problems.append(error.cause)
            else:
                self._last_to_answer = key
                return fates
        raise NoAnswerError(
            " ".join(dict.fromkeys(sorted(problems))) or "Docker knows of no manager.",
            f"Run `swarm-gpu-agent install` on each manager, and open its port "
            f"{config.cluster.port} to this node.",
        )


def answer(query: Mapping[str, str], config: Config, refine: Refine) -> dict[str, Any]:
    """Answers another node's question. Raises ValueError for a bad one, and NoAnswerError."""
    node_id, ids = query.get("node", ""), query.get("ids", "").split()
    if not (0 < len(ids) <= MAX_TASKS and all(map(_SWARM_ID.fullmatch, (node_id, *ids)))):
        raise ValueError(f"Give a node's full id as `node`, and 1 to {MAX_TASKS} tasks' as `ids`.")
    return {"schema": SCHEMA, "tasks": _look_up(node_id, ids, config, refine)}


def _look_up(node_id: str, ids: list[str], config: Config, refine: Refine) -> dict[str, Fate]:
    """Reads the tasks' fates from this manager's dockerd, leaving out other nodes' tasks."""
    with docker_manager.manager(config.docker, local=True) as api:
        seen = swarm.read_tasks(api, node_id, ids)
        tasks = {task.id: task for task in seen.tasks}
        own = (key for key in ids if key not in tasks or tasks[key].node_id == node_id)
        return refine({key: fate_of(tasks.get(key), seen) for key in own}, seen, api, config)
