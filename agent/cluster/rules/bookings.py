"""Rebuilds Swarm's own accounts, which it hides: what each node offers, and who holds it."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from agent.allocation.assignment import gpu_of, may_name_device, names_device
from agent.cluster.records import Amount, Answers, Swarm, SwarmNode, Task

_SOUNDS_LIKE_GPUS = re.compile(r"gpu|nvidia|\bmig\b", re.IGNORECASE)
_SOUNDS_LIKE_MEMORY = re.compile(r"mem|ram", re.IGNORECASE)


@dataclass(frozen=True)
class KindPool:
    """Holds how much of one kind a node offers, and how much of that is taken.

    Its figures count what Swarm does, so each replica is one.
    """

    kind: str
    offered: int = 0
    held: int = 0  # by tasks, placeholders aside
    withheld: int = 0  # by placeholders
    values: tuple[str, ...] = ()  # none if the kind is a bare count
    free_values: tuple[str, ...] = ()  # those that no task names, in the order that Swarm takes

    @property
    def free(self) -> int:
        """Counts how many Swarm could still book.

        That is fewer than `free_values` after a double booking, as each holder still counts.
        """
        uncounted = max(0, self.offered - self.held - self.withheld)
        return min(uncounted, len(self.free_values)) if self.values else uncounted

    @property
    def gpus(self) -> tuple[str, ...]:
        """Lists the UUIDs behind the values, each once."""
        return tuple(dict.fromkeys(map(gpu_of, self.values)))


@dataclass(frozen=True)
class Bookings:
    """Holds what Swarm has booked on one node."""

    node: SwarmNode
    tasks: tuple[Task, ...]  # that hold their reservations, placeholders aside
    placeholders: tuple[Task, ...]
    pools: dict[str, KindPool]  # by kind

    def pool(self, kind: str) -> KindPool:
        """Returns the node's pool of a kind, which is empty if the node does not offer it."""
        return self.pools.get(kind) or KindPool(kind)

    @property
    def free_nano_cpus(self) -> int:
        """Returns the node's nano-CPUs, less what its tasks reserve."""
        return self.node.nano_cpus - sum(task.needs.nano_cpus for task in self.tasks)

    @property
    def free_memory_bytes(self) -> int:
        """Returns the node's memory, less what its tasks reserve."""
        return self.node.memory_bytes - sum(task.needs.memory_bytes for task in self.tasks)

    def holders(self, kind: str) -> dict[str, list[Task]]:
        """Lists the tasks that hold each value, placeholders aside. Two are a double booking."""
        holders: dict[str, list[Task]] = {}
        for task in self.tasks:
            for value in task.assigned.get(kind, Amount()).values:
                holders.setdefault(value, []).append(task)
        return holders

    def without(self, task_ids: Collection[str]) -> "Bookings":
        """Returns the bookings as they would be if these tasks or placeholders were gone."""
        return _book(
            self.node,
            [task for task in self.tasks if task.id not in task_ids],
            [task for task in self.placeholders if task.id not in task_ids],
        )

    def with_task(self, task: Task) -> "Bookings":
        """Returns the bookings as they would be if Swarm put this task here. It must fit."""
        assigned = {}
        for kind, wanted in task.needs.resources.items():
            values = self.pool(kind).free_values[: wanted or None]
            assigned[kind] = Amount(len(values) or wanted, values)
        placed = replace(task, node_id=self.node.id, state="assigned", assigned=assigned)
        return _book(self.node, [*self.tasks, placed], list(self.placeholders))


def bookings(swarm: Swarm) -> dict[str, Bookings]:
    """Works out each node's bookings from the tasks, by node id and in the swarm's order."""
    placeholder_services = {service.id for service in swarm.services if service.is_placeholder}
    tasks: dict[str, list[Task]] = {}
    placeholders: dict[str, list[Task]] = {}
    for task in swarm.tasks:
        if task.holds:
            by_node = placeholders if task.service_id in placeholder_services else tasks
            by_node.setdefault(task.node_id, []).append(task)
    return {
        node.id: _book(node, tasks.get(node.id, []), placeholders.get(node.id, []))
        for node in swarm.nodes
    }


def gpu_kinds(swarm: Swarm, answers: Answers) -> set[str]:
    """Returns the kinds that are GPUs. For a bare count, only an agent or its name shows that."""
    kinds = {gpu.kind for answer in answers.values() for gpu in answer.gpus if gpu.kind}
    for node in swarm.nodes:
        for kind, amount in node.resources.items():
            if kind not in kinds and holds_gpus(kind, amount):
                kinds.add(kind)
    return kinds


def holds_gpus(kind: str, amount: Amount) -> bool:
    """Guesses whether a kind is of GPUs, from its values or else from its name."""
    if any(names_device(value) or may_name_device(value) for value in amount.values):
        return True
    return bool(_SOUNDS_LIKE_GPUS.search(kind)) and not _SOUNDS_LIKE_MEMORY.search(kind)


def _book(node: SwarmNode, tasks: list[Task], placeholders: list[Task]) -> Bookings:
    pools = {
        kind: _pool(kind, offer, tasks, placeholders) for kind, offer in node.resources.items()
    }
    return Bookings(node, tuple(tasks), tuple(placeholders), pools)


def _pool(kind: str, offer: Amount, tasks: list[Task], placeholders: list[Task]) -> KindPool:
    held = [task.assigned[kind] for task in tasks if kind in task.assigned]
    withheld = [task.assigned[kind] for task in placeholders if kind in task.assigned]
    named = {value for amount in (*held, *withheld) for value in amount.values}
    free_values = tuple(value for value in offer.values if value not in named)
    return KindPool(
        kind, offer.count, _total(held, offer), _total(withheld, offer), offer.values, free_values
    )


def _total(amounts: list[Amount], offer: Amount) -> int:
    """Counts what Swarm takes off a node: only what matches its offer, by value or as a count."""
    if not offer.values:
        return sum(amount.count for amount in amounts if not amount.values)
    times_held = Counter(value for amount in amounts for value in amount.values)
    return sum(times_held[value] for value in set(offer.values))
