"""Whether tasks can all have their GPUs at once.

Swarm's order of placing cannot be foreseen, so this finds only shortages that no order avoids.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Supply = Mapping[str, int]  # of one kind, by node id


@dataclass(frozen=True)
class Demand:
    """Tasks of one service, for one kind."""

    service: str
    tasks: int
    each: int
    nodes: frozenset[str]  # the ids of those that could take one
    max_per_node: int = 0

    @property
    def total(self) -> int:
        return self.tasks * self.each


@dataclass(frozen=True)
class Shortage:
    demands: tuple[Demand, ...]
    nodes: frozenset[str]
    supply: int
    by_limit: bool = False  # `max_replicas_per_node` is what is in the way

    @property
    def wanted(self) -> int:
        return sum(demand.total for demand in self.demands)


def shortages(demands: Sequence[Demand], supply: Supply) -> list[Shortage]:
    """The narrowest first. No service is in two."""
    groups = {demand.nodes for demand in demands}
    groups.add(frozenset().union(*groups))
    found = [
        _among(nodes, tuple(each for each in demands if each.nodes <= nodes), supply)
        for nodes in sorted(groups, key=lambda nodes: (len(nodes), sorted(nodes)))
    ]
    found += (_by_limit(demand, supply) for demand in demands)
    distinct: list[Shortage] = []
    told: set[str] = set()
    for shortage in filter(None, found):
        services = {demand.service for demand in shortage.demands}
        if told.isdisjoint(services):
            distinct.append(shortage)
            told |= services
    return distinct


def places(demand: Demand, supply: Supply) -> int:
    """For how many such tasks there is room, with no others about."""
    fitting = (supply[node] // demand.each for node in demand.nodes)
    return sum(min(count, demand.max_per_node or count) for count in fitting)


def _among(nodes: frozenset[str], demands: tuple[Demand, ...], supply: Supply) -> Shortage | None:
    """A task cannot span nodes, so it also counts in lots of each task's size."""
    for lot in sorted({1, *(demand.each for demand in demands)}):
        wanted = sum(demand.tasks * (demand.each // lot) for demand in demands)
        if wanted > sum(supply[node] // lot for node in nodes):
            large = tuple(demand for demand in demands if demand.each >= lot)
            return Shortage(large, nodes, sum(supply[node] for node in nodes))
    return None


def _by_limit(demand: Demand, supply: Supply) -> Shortage | None:
    if not demand.max_per_node or demand.tasks <= places(demand, supply):
        return None
    return Shortage((demand,), demand.nodes, sum(supply[node] for node in demand.nodes), True)
