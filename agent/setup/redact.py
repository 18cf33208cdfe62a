"""Strips dockerd's settings down to what may leave the node in a snapshot."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from agent.gpus import offer
from agent.setup import blockers, options
from agent.setup.blockers import LIVE_RESTORE

_OPEN_KEYS = (blockers.FIREWALL_BACKEND, "iptables")
_OPEN_FLAGS = (
    *(offer.FLAG, options.DEFAULT_RUNTIME, LIVE_RESTORE, "add-runtime", "feature"),
    *_OPEN_KEYS,
)
_LEFT_OUT = "..."


def settings(daemon_json: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every top-level key, but only the values that bear on GPUs."""
    return dict.fromkeys(daemon_json) | gpu_settings(daemon_json)


def gpu_settings(daemon_json: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parts of daemon.json that bear on GPUs or Swarm, misspelt or misplaced too."""
    kept: dict[str, Any] = {}
    for key, value in daemon_json.items():
        meant = options.meant_key(key)
        if meant == options.RUNTIMES and isinstance(value, dict):
            kept[key] = _nested(value, "path", "runtimeType", "BinaryName")
        elif meant == options.EXEC_OPTS and isinstance(value, list):
            kept[key] = list(filter(blockers.names_cgroup_driver, value))
        elif meant in (offer.KEY, options.DEFAULT_RUNTIME, LIVE_RESTORE) or key in _OPEN_KEYS:
            kept[key] = value
        elif key in blockers.CLUSTER_STORE and value:
            kept[key] = _LEFT_OUT
        elif key == "features" and isinstance(value, dict) and blockers.SWARM_NFTABLES in value:
            kept[key] = _nested(value, blockers.SWARM_NFTABLES)
        elif isinstance(value, dict) and (inside := _nested(value)):
            kept[key] = inside
    return kept


def flags(given: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Returns every flag, with the values blanked that bear on neither GPUs nor Swarm."""

    def shown(flag: str, value: str) -> str:
        if flag in _OPEN_FLAGS or blockers.names_cgroup_driver(value):
            return value
        return _LEFT_OUT if flag in blockers.CLUSTER_STORE and value else ""

    return {flag: tuple(shown(flag, value) for value in values) for flag, values in given.items()}


def without_values(message: str, *sources: Mapping[str, Any]) -> str:
    """Removes URLs and the values in `sources` from a message of dockerd's.

    dockerd quotes the value that it objects to, or a part of it.
    """
    message = re.sub(r"\S*(://|@)\S*", _LEFT_OUT, message)
    for value in sorted(_strings(sources), key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", _LEFT_OUT, message)
    return message


def _nested(table: Mapping[str, Any], *also: str) -> dict[str, Any]:
    kept = {}
    for key, value in table.items():
        if key in (*options.OFTEN_NESTED, *also):
            kept[key] = value
        elif isinstance(value, dict) and ((inside := _nested(value, *also)) or also):
            kept[key] = inside
    return kept


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for child in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(child)
