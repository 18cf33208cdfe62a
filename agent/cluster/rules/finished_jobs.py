"""Finds finished jobs that Swarm still counts against their nodes, and the tasks they endanger.

Before Docker 29.6, each node update or election has the leader add up a node's tasks, finished jobs
among them, and reject one that does not fit. If that is the job's, the job runs again.
"""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from agent.cluster.records import Amount, Service, Swarm, SwarmNode, Task
from agent.cluster.scheduling_records import Explanation
from agent.model.assessment import Finding
from agent.model.findings import new_finding
from agent.model.phrases import listing
from agent.setup import versions

CODE: Final = "eviction-risk"
EVICTED = "no longer meets constraints"  # Swarm's words, whatever it was that did not fit


class Risk(NamedTuple):
    """Pairs a finished job with the tasks that Swarm counts against the same resources."""

    job: Service
    endangered: tuple[Task, ...]  # that have its room now; other finished tasks among them


def counts_finished_jobs(nodes: Sequence[SwarmNode]) -> bool:
    """Tells whether any manager's Docker still counts finished jobs, since any may come to lead."""
    managers = (node for node in nodes if node.role == "manager")
    return any(versions.counts_finished_jobs(node.engine_version) for node in managers)


def finished_by_node(swarm: Swarm) -> dict[str, list[Task]]:
    """Lists, by node id, the finished tasks whose reservations the leader still counts."""
    found: dict[str, list[Task]] = {}
    if counts_finished_jobs(swarm.nodes):
        for task in filter(_is_finished_job, swarm.tasks):
            found.setdefault(task.node_id, []).append(task)
    return found


def risks(swarm: Swarm) -> list[Risk]:
    """Lists the finished jobs that would cost a task at the next node update."""
    finished = finished_by_node(swarm)
    counted = {node_id: list(tasks) for node_id, tasks in finished.items()}
    for task in swarm.tasks:
        if task.node_id in counted and task.holds and task.is_wanted:
            counted[task.node_id].append(task)
    rivals: dict[str, dict[str, Task]] = {}  # by the job's service id, and then by their own
    for node in swarm.nodes:
        for group in _overbooked(node, counted.get(node.id, ())):
            # A queue leaves thousands of finished tasks on one GPU, and a few names tell enough.
            named = sorted(group, key=_is_finished_job)[:9]
            for job in filter(_is_finished_job, group):
                others = {task.id: task for task in named if task.id != job.id}
                rivals.setdefault(job.service_id, {}).update(others)
    return [
        Risk(service, tuple(rivals[service.id].values()))
        for service in swarm.services
        if rivals.get(service.id)
    ]


def findings(swarm: Swarm) -> Iterator[Finding]:
    """Yields `eviction-risk` for each of `risks`."""
    for risk in risks(swarm):
        name = risk.job.name
        yield new_finding(CODE, name, _message(risk), removal([name]), service=name)


def why_endangered(service: Service, swarm: Swarm) -> Explanation | None:
    """Explains a service that is a risk, or whose running task is at risk."""
    for risk in risks(swarm):
        live = (task.service_id for task in risk.endangered if task.holds)
        if service.id in (risk.job.id, *live):
            return Explanation("eviction-risk", _message(risk), removal([risk.job.name]))
    return None


def why_evicted(task: Task, swarm: Swarm) -> Explanation | None:
    """Explains a rejected task, if a finished job accounts for that. Its constraints must hold."""
    if EVICTED not in task.error:
        return None
    jobs = [
        service.name
        for job in finished_by_node(swarm).get(task.node_id, ())
        if job.state_since <= task.state_since and _may_collide(job, task)
        if (service := swarm.service(job.service_id))
    ]
    if not jobs:
        return None
    names = list(dict.fromkeys(jobs))
    message = (
        f"A node update or an election evicted {task.name}, as Swarm counts the reservation of "
        f"{listing(names)}, which had finished. That can happen again."
    )
    return Explanation("eviction-risk", message, removal(names))


def removal(names: Sequence[str]) -> str:
    """Gives the command that ends the risk of these services."""
    return f"Save any output that you need, then run `docker service rm {' '.join(names)}`."


def _is_finished_job(task: Task) -> bool:
    return task.state == "complete" and task.desired_state == "complete"


def _overbooked(node: SwarmNode, tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """Yields groups of tasks that cannot all have what they were given."""
    for kind, offer in node.resources.items():
        users = [task for task in tasks if kind in task.assigned]
        by_value: dict[str, list[Task]] = {}
        for task in users:
            for value in task.assigned[kind].values:
                by_value.setdefault(value, []).append(task)
        yield from (group for group in by_value.values() if len(group) > 1)
        if not offer.values and sum(task.assigned[kind].count for task in users) > offer.count:
            yield users
    if node.resources and sum(task.needs.memory_bytes for task in tasks) > node.memory_bytes:
        yield [task for task in tasks if task.needs.memory_bytes]
    if node.resources and sum(task.needs.nano_cpus for task in tasks) > node.nano_cpus:
        yield [task for task in tasks if task.needs.nano_cpus]


def _may_collide(job: Task, task: Task) -> bool:
    for kind, amount in task.assigned.items():
        its = job.assigned.get(kind, Amount())
        if its.count and (not amount.values or set(amount.values).intersection(its.values)):
            return True
    both = job.needs, task.needs
    return all(each.memory_bytes for each in both) or all(each.nano_cpus for each in both)


def _message(risk: Risk) -> str:
    live = [task.name for task in risk.endangered if task.holds]
    cause = f"{risk.job.name} has finished, but before Docker 29.6 Swarm counts what it reserved."
    effect = f"evicts {listing(live, 4, 'or')}, or runs" if live else "runs"
    which = "the job" if live else "it, or another finished job,"
    return f"{cause} The next node update or election {effect} {which} again."
