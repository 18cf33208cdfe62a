"""Explains why a task finds no room now, and which moves would make some."""

import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.cluster.records import AgentAnswer, Answers, Needs, Swarm, SwarmNode, Task
from agent.cluster.rules import fit
from agent.cluster.rules.bookings import Bookings
from agent.cluster.scheduling_records import Explanation
from agent.model.phrases import listing
from agent.util.durations import format_duration

_NAMED = 4  # nodes or tasks in one sentence
_WORTH_TELLING = 600.0  # of a holder's idle seconds
_UNAVAILABLE = {"drain": "drained", "pause": "paused"}
# This is advice, so the search is small: it may miss a longer way to make room.
_NODES_TRIED = 8
_SERVICES_TRIED = 8
_MOST_MOVED = 3


@dataclass(frozen=True)
class Search:
    """Holds what one task needs, and the swarm in which to find it a node."""

    needs: Needs
    swarm: Swarm
    booked: Sequence[Bookings]  # every node's
    answers: Answers
    service_id: str = ""
    only_node: str = ""  # the id of the node that a global service's task belongs to

    def candidates(self) -> list[Bookings]:
        """Lists the bookings of the nodes that could take the task once active and empty."""
        return [
            each
            for each in self.booked
            if self.only_node in ("", each.node.id)
            and fit.is_large_enough(self.needs, each.node)
            and fit.is_allowed(self.needs, each.node)
        ]

    def has_room(self, booked: Bookings) -> bool:
        """Tells whether enough is unreserved on a node for the task."""
        return fit.has_room(self.needs, booked, self.service_id)


def why_no_room(search: Search) -> Explanation | None:
    """Explains why no node has room for the task now, or returns None if one has.

    The search must have candidates: call `why_impossible` first.
    """
    candidates = search.candidates()
    active = [each for each in candidates if each.node.takes_tasks]
    if any(map(search.has_room, active)):
        return None
    return (
        _other_resources(search, active)
        or _withheld(search, active)
        or _unavailable(search, candidates, active)
        or _too_few(search, active)
    )


def _other_resources(search: Search, active: Sequence[Bookings]) -> Explanation | None:
    needs = search.needs
    obstacles = [
        f"{each.node.hostname} {fit.other_obstacle(needs, each, search.service_id)}"
        for each in active
        if not fit.short_kinds(needs, each)
    ]
    if not obstacles:
        return None
    lead = "Enough GPUs are free, but" if needs.resources else "No node has room:"
    more = f"; and {len(obstacles) - 2} more nodes likewise" if len(obstacles) > 2 else ""
    return Explanation(
        "other-resources",
        f"{lead} {'; '.join(obstacles[:2])}{more}.",
        "Ask for less of that in the service, or move the tasks that have it.",
    )


def _withheld(search: Search, active: Sequence[Bookings]) -> Explanation | None:
    for each in active:
        if each.placeholders and search.has_room(each.without({t.id for t in each.placeholders})):
            kind = fit.short_kinds(search.needs, each)[0]
            pool, name = each.pool(kind), each.node.hostname
            answer = search.answers.get(each.node.id, AgentAnswer())
            states = [
                f"GPU {gpu.number} is {gpu.state}"
                for gpu in answer.gpus
                if gpu.state in ("faulty", "cordoned")
            ]
            return Explanation(
                "withheld",
                f"A task needs {fit.least(search.needs)[kind]} {kind}. {name} has {pool.free} "
                f"free, and {pool.withheld} withheld: {listing(states) or 'out of service'}.",
                f"Run `swarm-gpu-agent status` on {name}. The task starts by itself once "
                "the GPUs there are repaired or uncordoned.",
            )
    return None


def _unavailable(
    search: Search, candidates: Sequence[Bookings], active: Sequence[Bookings]
) -> Explanation | None:
    away = [each for each in candidates if not each.node.takes_tasks]
    # Swarm has moved the tasks of a node that is down, but still lists them there as running.
    roomy = [
        each
        for each in away
        if search.has_room(each.without({task.id for task in each.tasks if not task.is_wanted}))
    ]
    if active and not roomy:
        return None
    nodes = sorted((each.node for each in roomy or away), key=lambda node: node.state != "ready")
    states = (
        f"{node.hostname} is {_UNAVAILABLE[node.availability]}"
        if node.state == "ready"
        else f"{node.hostname} is down"
        for node in nodes
    )
    lead = "The only room is on nodes that take no tasks" if roomy else "No node for it takes tasks"
    name = shlex.quote(nodes[0].hostname)
    if nodes[0].state == "ready":
        fix = f"If its maintenance is over, run `docker node update --availability active {name}`."
    else:
        fix = f"Bring {name} back: check that it is up, runs Docker and reaches a manager."
    return Explanation("nodes-unavailable", f"{lead}: {listing(states, _NAMED)}.", fix)


def _too_few(search: Search, active: Sequence[Bookings]) -> Explanation:
    needs = search.needs
    short = [set(fit.short_kinds(needs, each)) for each in active]
    kind = max(needs.resources, key=lambda kind: sum(kind in kinds for kinds in short))
    count = fit.least(needs)[kind]
    if not all(kind in kinds for kinds in short):
        return Explanation(
            "fragmented",
            f"A task needs {listing(needs.resources)} on one node, and each is free on another.",
            "Wait for a task to end, or stop one.",
        )
    # A node that is too small for this task can still take the tasks that are in its way.
    usable = [
        each
        for each in search.booked
        if each.node.takes_tasks
        and search.only_node in ("", each.node.id)
        and fit.is_allowed(needs, each.node)
    ]
    free = [each.pool(kind).free for each in usable]
    if sum(free) >= count:
        figures = f"{sum(free)} are free, but at most {max(free)} on one node"
        return _fragmented(search, active, f"A task needs {count} {kind}; {figures}")
    return _all_busy(search, usable, kind)


def _fragmented(search: Search, active: Sequence[Bookings], figures: str) -> Explanation:
    found = moves_that_make_room(
        search.needs, search.service_id, active, search.booked, search.swarm
    )
    if found is None:
        fix = "Wait for a task to end, or reserve fewer GPUs for each task."
        return Explanation("fragmented", f"{figures}.", fix)
    node, tasks = found
    keep_off = shlex.quote(fit.naming(node, search.swarm.nodes, "!="))
    services = dict.fromkeys(task.name.rpartition(".")[0] for task in tasks)
    commands = (f"`docker service update --constraint-add {keep_off} {name}`" for name in services)
    return Explanation(
        "fragmented",
        f"{figures}; moving {listing(task.name for task in tasks)} off {node.hostname} "
        "would make room.",
        f"Run {listing(commands)}, which restarts what it moves. "
        "Afterwards, --constraint-rm restarts nothing.",
    )


def _all_busy(search: Search, usable: Sequence[Bookings], kind: str) -> Explanation:
    free = sum(each.pool(kind).free for each in usable)
    offered = sum(each.pool(kind).offered for each in usable)
    message = (
        f"A task needs {fit.least(search.needs)[kind]} {kind}, and {free} of {offered} "
        f"{'is' if free == 1 else 'are'} free."
    )
    holders = [task for each in usable for task in each.tasks if kind in task.assigned]
    holders.sort(key=lambda task: -task.assigned[kind].count)
    if holders:
        shares = (f"{task.name} ({task.assigned[kind].count})" for task in holders)
        message += f" Held by {listing(shares, _NAMED)}."
    if withheld := sum(each.pool(kind).withheld for each in usable):
        message += f" Withheld as faulty or cordoned: {withheld}."
    everywhere = sum(each.pool(kind).free for each in search.booked if each.node.takes_tasks)
    if everywhere > free and not search.only_node:
        message += f" Its constraints rule out {everywhere - free} more."
    return Explanation(
        "all-busy", message, f"Wait for a task to end, or stop one.{_idlest(holders, search)}"
    )


def _idlest(tasks: Sequence[Task], search: Search) -> str:
    names = {task.container_id: task.name for task in tasks}
    idle = [
        (holder.idle_seconds, names[holder.container])
        for answer in search.answers.values()
        for gpu in answer.gpus
        for holder in gpu.holders
        if holder.container in names and (holder.idle_seconds or 0) >= _WORTH_TELLING
    ]
    if not idle:
        return ""
    seconds, name = max(idle)
    return f" {name} has been idle for {format_duration(seconds or 0)}."


def moves_that_make_room(
    needs: Needs,
    service_id: str,
    candidates: Sequence[Bookings],
    booked: Sequence[Bookings],
    swarm: Swarm,
) -> tuple[SwarmNode, list[Task]] | None:
    """Finds a candidate node, and the fewest tasks to move off it to make room.

    Each of those tasks has somewhere to go. Returns None if the small search finds no way.
    """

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
    """Lists the tasks that could be moved off a node, grouped by service.

    A constraint moves all of a service's tasks. Jobs are left out, as an update would rerun them.
    """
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
