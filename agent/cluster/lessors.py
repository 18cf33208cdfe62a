"""Lets the managers know of lessors: nodes that have GPUs, and offer Swarm none.

To Swarm, such a node looks like one without a GPU. So its agent tells the managers' agents, and
`cluster usage` then misses it when it is silent.
"""

import contextlib
from dataclasses import dataclass

from agent.cluster import agents
from agent.cluster.records import SwarmNode
from agent.config.schema import Config, Paths
from agent.host.store import Store
from agent.model.snapshot import Membership, Snapshot
from agent.util.errors import AgentError

PATH = "/lessor"
_MOST = 2000


@dataclass(frozen=True)
class Lessors:
    """Holds the ids of the nodes that have told this manager, latest last. It is stored."""

    nodes: tuple[str, ...] = ()


def store(paths: Paths) -> Store[Lessors]:
    """Opens the file in which a manager keeps them."""
    return Store(paths.state / "lessors.json", Lessors())


def is_lessor(snapshot: Snapshot) -> bool:
    """Tells whether the node has GPUs, while its dockerd advertises nothing."""
    return bool(snapshot.gpus) and snapshot.engine is not None and not snapshot.engine.resources


def announce(manager_id: str, address: str, config: Config, own: Membership) -> None:
    """Tells one manager's agent that this node is a lessor. Raises AgentError."""
    manager = SwarmNode(manager_id, address, address)
    agents.ask_manager(manager, own, config, f"{PATH}?node={own.node_id}", "POST")


def remember(node_id: str, paths: Paths) -> None:
    """Adds a node to this manager's list. Raises AgentError."""
    store(paths).update(
        lambda known: known if node_id in known.nodes else Lessors((*known.nodes, node_id)[-_MOST:])
    )


def known(paths: Paths) -> list[str]:
    """Returns this manager's list, or an empty one if it is damaged: the hours matter more."""
    with contextlib.suppress(AgentError):
        return list(store(paths).read().nodes)
    return []
