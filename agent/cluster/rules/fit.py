"""Whether one more task fits on a node, by the tests of Swarm's scheduler."""

from agent.cluster.records import Amount, Needs, SwarmNode
from agent.cluster.rules import constraints
from agent.cluster.rules.bookings import Bookings
from agent.model.phrases import counted


def fits(needs: Needs, booked: Bookings, service_id: str = "") -> bool:
    """Swarm also tests for plugins and cluster volumes, and says so itself when they fail."""
    node = booked.node
    return node.takes_tasks and is_allowed(needs, node) and has_room(needs, booked, service_id)


def is_allowed(needs: Needs, node: SwarmNode) -> bool:
    meets_all = all(constraints.meets(node, text) for text in needs.constraints)
    return meets_all and constraints.runs_on(node, needs.platforms)


def has_room(needs: Needs, booked: Bookings, service_id: str = "") -> bool:
    return not short_kinds(needs, booked) and not other_obstacle(needs, booked, service_id)


def least(needs: Needs) -> dict[str, int]:
    """By kind. A task that reserves 0 takes all that are free, and waits while none is."""
    return {kind: max(1, count) for kind, count in needs.resources.items()}


def is_large_enough(needs: Needs, node: SwarmNode) -> bool:
    """Whether it offers the generic resources, be they free or not."""
    return all(offer(node, kind) >= count for kind, count in least(needs).items())


def offer(node: SwarmNode, kind: str) -> int:
    return node.resources.get(kind, Amount()).count


def short_kinds(needs: Needs, booked: Bookings) -> list[str]:
    short = [kind for kind, count in least(needs).items() if booked.pool(kind).free < count]
    return [*short, *needs.named]


def other_obstacle(needs: Needs, booked: Bookings, service_id: str = "") -> str:
    """What is in the way but for generic resources, to follow the node's name. Empty if nothing."""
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
    size = max(0, size)
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def cpus(nano_cpus: int) -> str:
    return "1 CPU" if nano_cpus == 10**9 else f"{max(0, nano_cpus) / 1e9:g} CPUs"
