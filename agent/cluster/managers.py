"""Lets a node's agent put a question about its own tasks to the managers' agents."""

import re
from collections.abc import Mapping
from typing import Any

from agent.cluster import agents
from agent.cluster.records import SwarmNode
from agent.config.schema import Config
from agent.model.snapshot import Membership
from agent.util.errors import NoAnswerError

MAX_TASKS = 500  # in one question, which must fit a request's header
_SWARM_ID = re.compile(r"[0-9a-z]{25}")


class Managers:
    """Asks each manager's agent in turn, beginning with the one that answered last."""

    def __init__(self) -> None:
        self._last_to_answer = ""

    def ask(self, target: str, config: Config, own: Membership) -> Mapping[str, Any]:
        """Returns the first document that one gives. Raises AgentError if none does."""
        problems = []
        for key, address in sorted(own.managers, key=lambda each: each[0] != self._last_to_answer):
            try:
                document = agents.ask_manager(SwarmNode(key, address, address), own, config, target)
            except NoAnswerError as error:
                problems.append(error.cause)
            else:
                self._last_to_answer = key
                return document
        raise NoAnswerError(
            " ".join(dict.fromkeys(sorted(problems))) or "Docker knows of no manager.",
            f"Run `swarm-gpu-agent install` on each manager, and open its port "
            f"{config.cluster.port} to this node.",
        )


def node_and_tasks(query: Mapping[str, str]) -> tuple[str, list[str]]:
    """Returns the ids of the node and the tasks that a question is about. Raises ValueError."""
    node_id, ids = query.get("node", ""), query.get("ids", "").split()
    if not (0 < len(ids) <= MAX_TASKS and all(map(_SWARM_ID.fullmatch, (node_id, *ids)))):
        raise ValueError(f"Give a node's full id as `node`, and 1 to {MAX_TASKS} tasks' as `ids`.")
    return node_id, ids
