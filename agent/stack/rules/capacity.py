"""Checks that the swarm has GPUs for all of a stack's tasks at once, and for their updates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from agent.cluster.records import Swarm, Task
from agent.cluster.rules import fit
from agent.cluster.rules.bookings import Bookings, bookings
from agent.model.phrases import counted, listing
from agent.stack.records import StackFinding, StackService, Value
from agent.stack.rules import advice
from agent.stack.rules.overlay import replicas_of
from agent.stack.rules.placeable import usable_needs

Supply = Mapping[str, int]  # of one kind, by node id
_NAMED = 4  # services or tasks in one sentence


@dataclass(frozen=True)
class Demand:
    """Describes what a service's tasks need of one kind, and where they may run."""

    service: str
    tasks: int
    each: int
    nodes: frozenset[str]  # the ids of those that could take one
    max_per_node: int = 0

    @property
    def total(self) -> int:
        """Returns how many of the kind its tasks need together."""
        return self.tasks * self.each


@dataclass(frozen=True)
class Shortage:
    """Describes demands that do not fit on the nodes that could take them."""

    demands: tuple[Demand, ...]
    nodes: frozenset[str]
    supply: int
    by_limit: bool = False  # `max_replicas_per_node` is what is in the way

    @property
    def wanted(self) -> int:
        """Returns how many of the kind all its demands need together."""
        return sum(demand.total for demand in self.demands)


def shortages(demands: Sequence[Demand], supply: Supply) -> list[Shortage]:
    """Finds the demands that cannot be met, on the smallest set of nodes first.

    No service is in two shortages.
    """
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
    """Counts how many of the demand's tasks would fit if there were no other demands."""
    fitting = (supply[node] // demand.each for node in demand.nodes)
    return sum(min(count, demand.max_per_node or count) for count in fitting)


def _among(nodes: frozenset[str], demands: tuple[Demand, ...], supply: Supply) -> Shortage | None:
    """Finds a shortage on these nodes, if there is one.

    A task cannot span nodes, so it also counts the supply in lots of each task's size.
    """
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


def too_many(
    services: Sequence[StackService], swarm: Swarm, own_stack: str
) -> Iterator[StackFinding]:
    """Reports long-running tasks that would not all fit, and start-first updates with no room.

    The tasks of `own_stack` count as gone, since the deploy replaces them.
    """
    booked = {
        node_id: each.without(
            {task.id for task in each.tasks if _gives_way(task, swarm, own_stack)}
        )
        for node_id, each in bookings(swarm).items()
    }
    lasting = [service for service in services if not _is_batch(service)]
    for kind in dict.fromkeys(kind for service in lasting for kind in service.needs.resources):
        # A reservation of 0 has a finding of its own, and no size to count with.
        users = {each.name: each for each in lasting if each.needs.resources.get(kind)}
        capacity = _KindCapacity(kind, users, booked)
        demands = [demand for service in users.values() for demand in capacity.demands(service)]
        yield from capacity.exceeded(demands)
        yield from capacity.stuck_updates(demands)


def _gives_way(task: Task, swarm: Swarm, own_stack: str) -> bool:
    """Tells whether a task's GPUs will come free for the stack.

    The deploy replaces the stack's own tasks, and jobs and unwanted tasks end by themselves.
    """
    service = swarm.service(task.service_id)
    if service is None or not task.is_wanted or service.mode.endswith("-job"):
        return True
    return bool(own_stack) and service.stack == own_stack


def _is_batch(service: StackService) -> bool:
    """Tells whether its tasks end, so that more of them than there are GPUs only make a queue."""
    return service.mode.text.endswith("-job") or service.restart_condition == "none"


def _may_end(service: StackService) -> bool:
    """Tells whether it may be a batch: servers and batches alike restart on failure."""
    return service.restart_condition == "on-failure" and not _is_server(service)


def _is_server(service: StackService) -> bool:
    """Tells whether it has ports, a health check or start-first, for which a batch has no use."""
    keys = ("ports", "expose", "healthcheck")
    is_called = any(layer.at(key).data for layer in service.layers for key in keys)
    return is_called or bool(_start_first(service))


def _start_first(service: StackService) -> dict[str, Value]:
    orders = {"update_config": service.update_order, "rollback_config": service.rollback_order}
    return {key: order for key, order in orders.items() if order.text == "start-first"}


@dataclass(frozen=True)
class _KindCapacity:
    """Weighs the stack's services that reserve one kind against what others hold on each node."""

    kind: str
    services: dict[str, StackService]
    booked: dict[str, Bookings]

    def demands(self, service: StackService) -> list[Demand]:
        """Returns the service's demand, or one for each node if it is global.

        The list is empty if no node could take a task.
        """
        needs = usable_needs(service)
        nodes = [
            each.node
            for each in self.booked.values()
            if fit.is_large_enough(needs, each.node) and fit.is_allowed(needs, each.node)
        ]
        size = needs.resources[self.kind]
        if service.is_global:
            return [
                Demand(service.name, 1, size, frozenset({n.id})) for n in nodes if n.takes_tasks
            ]
        ids = frozenset(node.id for node in nodes)
        demand = Demand(service.name, replicas_of(service), size, ids, needs.max_per_node)
        return [demand] if nodes else []

    def exceeded(self, demands: Sequence[Demand]) -> Iterator[StackFinding]:
        """Reports each shortage, as a mere note if all would fit once on-failure tasks end."""
        supply = self._free()
        certain = [each for each in demands if not _may_end(self.services[each.service])]
        if found := shortages(certain, supply):
            yield from (self._exceeds(shortage, supply) for shortage in found)
            return
        for shortage in shortages(demands, supply):
            finding = self._exceeds(shortage, supply)
            message = f"{finding.message} That is no fault if those that restart on-failure end."
            yield replace(finding, code="may-wait", severity="info", message=message)

    def stuck_updates(self, demands: Sequence[Demand]) -> Iterator[StackFinding]:
        """Reports the start-first services whose update or rollback would hang.

        An update gets through if there is room for one task more, however many it may start.
        """
        supply = self._free()
        certain = [each for each in demands if not _may_end(self.services[each.service])]
        for name, service in self.services.items():
            if not _start_first(service):
                continue
            updating = [replace(d, tasks=d.tasks + 1) if d.service == name else d for d in certain]
            for shortage in shortages(updating, supply):
                if any(demand.service == name for demand in shortage.demands):
                    yield self._no_spare(service, shortage)

    def _free(self) -> Supply:
        return {
            node_id: each.pool(self.kind).free if each.node.takes_tasks else 0
            for node_id, each in self.booked.items()
        }

    def _exceeds(self, shortage: Shortage, supply: Supply) -> StackFinding:
        largest = max(shortage.demands, key=lambda demand: demand.total)
        service = self.services[largest.service]
        request = next(request for request in service.requests if request.kind == self.kind)
        line = service.replicas.line if service.replicas.exists else request.line
        left = (shortage.supply - shortage.wanted + largest.total) // largest.each
        fitting = min(left, places(largest, supply))
        fix, lines = "Run fewer tasks, reserve less for each, or make room.", ""
        if shortage.by_limit:
            fix = "Raise `max_replicas_per_node`, or run fewer tasks."
        if 0 < fitting < largest.tasks:
            fix, lines = f"{fix} This many fit:", advice.setting(("deploy", "replicas"), fitting)
        message = f"{self._figures(shortage)}{self._taken(shortage)} Some tasks would wait."
        return StackFinding("exceeds-cluster", "warning", service.name, line, message, fix, lines)

    def _figures(self, shortage: Shortage) -> str:
        first = shortage.demands[0]
        if shortage.by_limit:
            return (
                f"It has {counted(first.tasks, 'task')} and allows {first.max_per_node} on a node, "
                f"so there is room for {places(first, self._free())}."
            )
        shares = (f"{each.service} {each.tasks} x {each.each}" for each in shortage.demands)
        figures = (
            f"The long-running tasks need {shortage.wanted} {self.kind} ({listing(shares, _NAMED)})"
            f", and the nodes that could take them have {shortage.supply} for this stack"
        )
        if shortage.wanted <= shortage.supply:
            return f"{figures}, but a task cannot span nodes."
        return f"{figures}."

    def _taken(self, shortage: Shortage) -> str:
        """Describes what the shortage's nodes offer that the stack cannot have now."""
        nodes = [each for node_id, each in self.booked.items() if node_id in shortage.nodes]
        active = [each for each in nodes if each.node.takes_tasks]
        away = [each.node.hostname for each in nodes if not each.node.takes_tasks]
        holders = [
            task.name for each in active for task in each.tasks if self.kind in task.assigned
        ]
        text = f" Others are held by {listing(holders, _NAMED)}." if holders else ""
        if withheld := sum(each.pool(self.kind).withheld for each in active):
            text += f" Withheld as faulty or cordoned: {withheld}."
        if away:
            text += f" Drained, paused or down: {listing(away, _NAMED)}."
        return text

    def _no_spare(self, service: StackService, shortage: Shortage) -> StackFinding:
        orders = _start_first(service)
        what = "An update" if "update_config" in orders else "A rollback"
        lack = "`max_replicas_per_node` leaves no room" if shortage.by_limit else ""
        lack = lack or f"too few {self.kind} are left"
        lines = "deploy:" + "".join(f"\n  {key}:\n    order: stop-first" for key in orders)
        return StackFinding(
            "start-first-no-spare",
            "warning",
            service.name,
            next(iter(orders.values())).line,
            f"{what} starts a new task before it stops the old one, and with every task running, "
            f"{lack} for that. It would hang without failing.{self._taken(shortage)}",
            "Keep room for one more task, or stop the old one first:",
            lines,
        )
