"""Lists the swarm's nodes in a file on each manager, for Prometheus to discover them by.

Its own discovery needs the Docker socket, and an API version that a newer dockerd may refuse.
"""

import contextlib
import json
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from agent.cluster import swarm
from agent.cluster.records import SwarmNode
from agent.config.schema import Config
from agent.config.values import split_address
from agent.host.docker.manager import manager
from agent.host.linux import files
from agent.model.events import Event
from agent.part import NodeState, Part
from agent.util.errors import NoAnswerError
from agent.util.log import LogOnce

_REST = 60.0


class ScrapeTargets(Part):
    """Rewrites the file every minute. It stays while the agent or the swarm does not answer."""

    name = "list of scrape targets"
    stop_timeout = 0

    def __init__(self) -> None:
        self._written_at = -math.inf
        self._trouble = LogOnce("state_failed")

    def update(self, state: NodeState, _events: Sequence[Event]) -> None:
        """Writes the file on a manager if that is due, and removes it from any other node."""
        engine, config = state.scan.snapshot.engine, state.scan.config
        # Beside the run folder, which Prometheus's user may not enter.
        path = Path(f"{config.paths.run}-targets", "nodes.json")
        if engine is None or engine.membership is None:
            return
        if not engine.manager:
            with contextlib.suppress(OSError):
                path.unlink()
        elif engine.membership.is_manager and time.monotonic() > self._written_at + _REST:
            with self._trouble, contextlib.suppress(NoAnswerError):
                with manager(config.docker, local=True) as api:
                    nodes = swarm.nodes_from(api).nodes
                files.write_for_everyone(path, json.dumps(targets(nodes, config)).encode())
                self._written_at = time.monotonic()


def targets(nodes: Iterable[SwarmNode], config: Config) -> list[dict[str, object]]:
    """Returns each node in the form of `file_sd_configs`, at the port of this node's metrics."""
    listen = config.metrics.listen
    port = split_address(listen)[1] if listen else config.cluster.port
    return [
        {"targets": [f"{_in_url(node.address)}:{port}"], "labels": {"node": node.hostname}}
        for node in nodes
        if node.address
    ]


def _in_url(address: str) -> str:
    return f"[{address}]" if ":" in address else address
