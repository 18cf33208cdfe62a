"""Which tasks could move to other nodes, so that a larger one fits where they were."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from agent.cluster.records import Needs, Swarm, SwarmNode, Task
from agent.cluster.rules import fit
from agent.cluster.rules.bookings import Bookings

# This is advice, so the search is small: it may miss a longer way to make room.
_NODES_TRIED = 8
_SERVICES_TRIED = 8
_MOST_MOVED = 3


def moves_that_make_room(
    needs: Needs,
    service_id: str,
    candidates: Sequence[Bookings],
    booked: Sequence[Bookings],
    swarm: Swarm,
) -> tuple[SwarmNode, list[Task]] | None:
    """A candidate, and the fewest tasks to move off it, each of which has somewhere to go."""

    def shortfall(each: Bookings) -> int:
        return sum(max(0, n - each.pool(kind).free) for kind, n in fit.least(needs).items())

    choices = [
        (each, [task for tasks in chosen for task in tasks])
        for each in sorted(candidates, key=shortfall)[:_NODES_TRIED]
        for size in range(1, _MOST_MOVED + 1)
        for chosen in itertools.combinations(_movable(each, needs, service_id, swarm), size)
    ]
    for each, tasks in sorted(choices, key=lambda choice: len(choice[1])):
        rest = each.without({task.id for task in tasks})
        if fit.has_room(needs, rest, service_id) and _fit_elsewhere(tasks, booked):
            return each.node, tasks
    return None


def _movable(booked: Bookings, needs: Needs, service_id: str, swarm: Swarm) -> list[list[Task]]:
    """By service, as a constraint moves all of a service's tasks. An update would rerun a job."""
    by_service: dict[str, list[Task]] = {}
    for task in booked.tasks:
        service = swarm.service(task.service_id)
        if service is None or service.mode != "replicated" or service.id == service_id:
            continue
        if task.is_wanted and task.assigned.keys() & needs.resources.keys():
            # Its successor has the service's needs of today.
            by_service.setdefault(service.id, []).append(replace(task, needs=service.needs))
    return list(by_service.values())[:_SERVICES_TRIED]


def _fit_elsewhere(tasks: Sequence[Task], booked: Sequence[Bookings]) -> bool:
    others = {each.node.id: each for each in booked if each.node.id != tasks[0].node_id}
    for task in sorted(tasks, key=lambda task: -sum(task.needs.resources.values())):
        roomy = (each for each in others.values() if fit.fits(task.needs, each, task.service_id))
        target = next(roomy, None)
        if target is None:
            return False
        others[target.node.id] = target.with_task(task)
    return True
