"""Reads a running container's OCI bundle, which holds the spec that its runtime was given."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent.allocation import nodes
from agent.host.linux import procfs
from agent.host.linux.gpu_nodes import access_mode
from agent.model.snapshot import Container

_ANY_NUMBER = (None, -1)


def bundle_of(container: Container) -> Path:
    """Returns a container's bundle folder. Raises OSError or ValueError if it cannot be found."""
    bundle = Path(f"/proc/{procfs.parent_of(container.pid)}/cwd")  # the shim's
    if bundle.readlink().name != container.id:
        raise ValueError("its bundle is not where its shim runs")
    return bundle


def nodes_outside_spec(container: Container) -> tuple[nodes.Node, ...] | None:
    """Returns the GPU nodes in a container's /dev that its spec does not allow, None if unknown."""
    if container.access is None:
        return None
    if not container.access.visible:
        return ()
    try:
        spec = json.loads((bundle_of(container) / "config.json").read_bytes())
        rules = spec["linux"]["resources"]["devices"]
        return tuple(node for node in container.access.visible if not _allows_node(rules, node))
    except (OSError, ValueError, KeyError):
        return None


def allows(rules: Sequence[dict[str, Any]], major: int, minor: int, access: str) -> bool:
    """Tells whether a spec's cgroup rules open a character device.

    The last matching rule counts.
    """
    granted: set[str] = set()
    for rule in rules:
        if (
            rule.get("type") in (None, "", "a", "c")
            and rule.get("major") in (*_ANY_NUMBER, major)
            and rule.get("minor") in (*_ANY_NUMBER, minor)
        ):
            named = set(rule.get("access", ""))
            granted = granted | named if rule["allow"] else granted - named
    return granted.issuperset(access)


def _allows_node(rules: Sequence[dict[str, Any]], node: nodes.Node) -> bool:
    number = os.stat(nodes.path(node)).st_rdev
    access = "rw" if access_mode(node) & os.W_OK else "r"
    return allows(rules, os.major(number), os.minor(number), access)
