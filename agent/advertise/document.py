"""Builds the output of `sync --json` and `install --json`.

Keys may be added here, never renamed or removed.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from agent.model.documents import SCHEMA
from agent.model.plan import RestartObstacle, SyncResult


def install_document(changes: Sequence[str], outlook: SyncResult) -> dict[str, Any]:
    """Returns the changes made, the GPU entries for Swarm, and what is still pending."""
    return {
        "schema": SCHEMA,
        "changes": list(changes),
        "resources": list(outlook.resources),
        "restart_pending": outlook.restart_pending,
        "reload_pending": outlook.reload_pending,
        "left_to_owner": outlook.left_to_owner,
    }


def sync_document(
    changes: Sequence[str], outlook: SyncResult, obstacles: Iterable[RestartObstacle]
) -> dict[str, Any]:
    """Returns the document of `install`, plus the obstacles to a restart of dockerd."""
    in_the_way = [
        {"code": each.code, "names": list(each.names), "message": each.message, "fix": each.fix}
        for each in obstacles
    ]
    return install_document(changes, outlook) | {"restart_obstacles": in_the_way}
