"""Tells whether one more task fits on a node, by the tests of Swarm's scheduler."""

import ipaddress
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from agent.cluster.records import Amount, Needs, Platform, SwarmNode
from agent.cluster.rules.bookings import Bookings
from agent.model.phrases import counted

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Constraint(NamedTuple):
    """Holds a parsed placement constraint. `equals` is False for `!=`."""

    key: str
    equals: bool
    value: str


@lru_cache(maxsize=1024)
def parse(text: str) -> Constraint:
    """Splits a constraint such as `node.role==worker` into its key, operator and value."""
    operator = "==" if "==" in text else "!="
    key, _, value = text.partition(operator)
    return Constraint(key.strip(), operator == "==", value.strip())


def value_on(node: SwarmNode, key: str) -> str | None:
    """Returns the value that a constraint's key has on a node.

    It is empty for a label that is not set, and None for a key that Swarm does not know.
    """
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
    """Tells whether a node meets one constraint. No node meets one with an unknown key."""
    key, equals, value = parse(text)
    own = value_on(node, key)
    if own is None:
        return False
    if key.lower() == "node.ip":
        return _is_within(own, value) == equals
    return (own.lower() == value.lower()) == equals


def runs_on(node: SwarmNode, platforms: Sequence[Platform]) -> bool:
    """Tells whether the node is of one of an image's platforms."""

    def architecture(platform: Platform) -> str:
        return _ARCHITECTURES.get(platform.architecture, platform.architecture)

    return not platforms or any(
        platform.os in ("", node.platform.os)
        and architecture(platform) in ("", architecture(node.platform))
        for platform in platforms
    )


def naming(node: SwarmNode, nodes: Sequence[SwarmNode], operator: str = "==") -> str:
    """Returns a constraint about this node alone: by host name if that will do, else by id."""
    namesakes = sum(other.hostname.lower() == node.hostname.lower() for other in nodes)
    if namesakes == 1 and re.fullmatch(r"[\w.-]+", node.hostname, re.ASCII):
        return f"node.hostname{operator}{node.hostname}"
    return f"node.id{operator}{node.id}"


def _is_within(address: str, network: str) -> bool | None:
    """Tells whether an address is in a network.

    Returns None for a malformed network, which then fails with either operator.
    """
    try:
        wanted = ipaddress.ip_network(network, strict=False)
    except ValueError:
        return None
    try:
        return ipaddress.ip_address(address) in wanted
    except ValueError:
        return False


def fits(needs: Needs, booked: Bookings, service_id: str = "") -> bool:
    """Tells whether Swarm could put one more task with these needs on the node now.

    Swarm also tests for plugins and cluster volumes, and says so itself when they fail.
    """
    node = booked.node
    return node.takes_tasks and is_allowed(needs, node) and has_room(needs, booked, service_id)


def is_allowed(needs: Needs, node: SwarmNode) -> bool:
    """Tells whether a node meets all of a task's constraints, and can run its image."""
    meets_all = all(meets(node, text) for text in needs.constraints)
    return meets_all and runs_on(node, needs.platforms)


def has_room(needs: Needs, booked: Bookings, service_id: str = "") -> bool:
    """Tells whether the node's bookings leave room for a task, whatever its constraints."""
    return not short_kinds(needs, booked) and not other_obstacle(needs, booked, service_id)


def least(needs: Needs) -> dict[str, int]:
    """Returns how many of each kind must be free for a task to start.

    A task that reserves 0 takes all that are free, and waits while none is.
    """
    return {kind: max(1, count) for kind, count in needs.resources.items()}


def is_large_enough(needs: Needs, node: SwarmNode) -> bool:
    """Tells whether the node offers the task's generic resources, be they free or not."""
    return all(offer(node, kind) >= count for kind, count in least(needs).items())


def offer(node: SwarmNode, kind: str) -> int:
    """Returns how many of a kind the node advertises, be they free or not."""
    return node.resources.get(kind, Amount()).count


def short_kinds(needs: Needs, booked: Bookings) -> list[str]:
    """Lists the kinds of which too few are free, then any values that are reserved by name."""
    short = [kind for kind, count in least(needs).items() if booked.pool(kind).free < count]
    return [*short, *needs.named]


def other_obstacle(needs: Needs, booked: Bookings, service_id: str = "") -> str:
    """Says what, other than generic resources, keeps the task off the node.

    The words follow the node's name. They are empty if nothing is in the way.
    """
    if needs.memory_bytes and needs.memory_bytes > booked.free_memory_bytes:
        free, wanted = memory(booked.free_memory_bytes), memory(needs.memory_bytes)
        return f"has {free} of memory unreserved, and the task reserves {wanted}"
    if needs.nano_cpus and needs.nano_cpus > booked.free_nano_cpus:
        free, wanted = cpus(booked.free_nano_cpus), cpus(needs.nano_cpus)
        return f"has {free} unreserved, and the task reserves {wanted}"
    for port in needs.host_ports:
        for task in booked.tasks:
            if port in task.needs.host_ports:
                return f"has given port {port} to {task.name}"
    if needs.max_per_node:
        own = sum(task.service_id == service_id and task.is_wanted for task in booked.tasks)
        if own >= needs.max_per_node:
            return f"has {counted(own, 'task')} of the service, which is its limit for one node"
    return ""


def memory(size: int) -> str:
    """Formats bytes as GiB, or as MiB below 1 GiB. A negative size shows as 0."""
    size = max(0, size)
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def cpus(nano_cpus: int) -> str:
    """Formats Docker's nano-CPUs, as in "1.5 CPUs". A negative amount shows as 0."""
    return "1 CPU" if nano_cpus == 10**9 else f"{max(0, nano_cpus) / 1e9:g} CPUs"
