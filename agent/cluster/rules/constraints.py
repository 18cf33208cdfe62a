"""Placement constraints, as Swarm reads them."""

import ipaddress
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from agent.cluster.records import Platform, SwarmNode

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Constraint(NamedTuple):
    key: str
    equals: bool
    value: str


@lru_cache(maxsize=1024)
def parse(text: str) -> Constraint:
    operator = "==" if "==" in text else "!="
    key, _, value = text.partition(operator)
    return Constraint(key.strip(), operator == "==", value.strip())


def value_on(node: SwarmNode, key: str) -> str | None:
    """Empty for a label that is not set, and None for a key that Swarm does not know."""
    for prefix, labels in (("node.labels.", node.labels), ("engine.labels.", node.engine_labels)):
        if key.lower().startswith(prefix) and len(key) > len(prefix):
            return labels.get(key[len(prefix) :], "")  # only a label's name keeps its case
    return {
        "node.id": node.id,
        "node.hostname": node.hostname,
        "node.ip": node.ip,
        "node.role": node.role,
        "node.platform.os": node.platform.os,
        "node.platform.arch": node.platform.architecture,
    }.get(key.lower())


def meets(node: SwarmNode, text: str) -> bool:
    key, equals, value = parse(text)
    own = value_on(node, key)
    if own is None:
        return False
    if key.lower() == "node.ip":
        return _is_within(own, value) == equals
    return (own.lower() == value.lower()) == equals


def runs_on(node: SwarmNode, platforms: Sequence[Platform]) -> bool:
    """Whether the node is of one of an image's platforms."""

    def architecture(platform: Platform) -> str:
        return _ARCHITECTURES.get(platform.architecture, platform.architecture)

    return not platforms or any(
        platform.os in ("", node.platform.os)
        and architecture(platform) in ("", architecture(node.platform))
        for platform in platforms
    )


def naming(node: SwarmNode, nodes: Sequence[SwarmNode], operator: str = "==") -> str:
    """A constraint about this node alone: by its host name, unless that will not do."""
    namesakes = sum(other.hostname.lower() == node.hostname.lower() for other in nodes)
    if namesakes == 1 and re.fullmatch(r"[\w.-]+", node.hostname, re.ASCII):
        return f"node.hostname{operator}{node.hostname}"
    return f"node.id{operator}{node.id}"


def _is_within(address: str, network: str) -> bool | None:
    """None for a malformed network, which fails with either operator."""
    try:
        wanted = ipaddress.ip_network(network, strict=False)
    except ValueError:
        return None
    try:
        return ipaddress.ip_address(address) in wanted
    except ValueError:
        return False
