"""Finds the node that an operator means."""

from agent.cluster.records import Swarm, SwarmNode
from agent.model.phrases import listing
from agent.util.errors import AgentError


def node_named(name: str, swarm: Swarm) -> SwarmNode:
    """Returns the node with this id or host name. Raises AgentError unless there is just one.

    A machine that joins again leaves its old entry behind, as down, so a live one counts first.
    """
    typed = name.strip().lower()
    found = [node for node in swarm.nodes if typed in (node.id, node.hostname.lower())]
    found = [node for node in found if node.state != "down"] or found
    if not found:
        raise AgentError(f"No node is named {name[:60]!r}.", "Give a name from `docker node ls`.")
    if len(found) > 1:
        ids = listing((node.id for node in found), last_word="or")
        raise AgentError(f"{len(found)} nodes are named {name!r}.", f"Give its id: {ids}.")
    return found[0]
