"""Plans the steps that give each node one placeholder for each value that is out of service."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.cluster.records import (
    WITHHELD_LABEL,
    AgentAnswer,
    Amount,
    Answers,
    Service,
    Swarm,
    SwarmNode,
    Task,
)
from agent.cluster.rules.bookings import Bookings, bookings, gpu_kinds
from agent.cluster.rules.finished_jobs import finished_by_node
from agent.cluster.rules.outage import Outage, outages, why_unknown
from agent.cluster.withholding_records import (
    NAME_PREFIX,
    TRIES_LABEL,
    AddImage,
    AddPlaceholder,
    Obstacle,
    RemoveImage,
    RemovePlaceholder,
    Withholding,
    WithholdingStep,
)
from agent.gpus import wiped
from agent.model.assessment import Assessment

MAX_STEPS = 64  # in one round; the next takes up the rest
# For how many seconds a placeholder must have stood before it is made anew, by its tries.
_PATIENCE = (0, 10, 60, 600)
_REMOVE_FINISHED_JOBS = "Remove the services of finished jobs, or run Docker 29.6 on every manager."


def own_placeholders(swarm: Swarm) -> list[Service]:
    """Lists the services that have both a placeholder's label and its name.

    The label alone does not make a service the agent's to remove.
    """
    return [s for s in swarm.services if s.is_placeholder and s.name.startswith(NAME_PREFIX)]


def node_id_of(placeholder: Service) -> str:
    """Returns the id of the node that a placeholder is for, from its label."""
    return placeholder.labels[WITHHELD_LABEL]


def nodes_to_ask(swarm: Swarm) -> list[SwarmNode]:
    """Lists the nodes that offer any generic resource, since only their agents' answers matter."""
    return [node for node in swarm.nodes if node.resources]


def nodes_in_question(swarm: Swarm, answers: Answers) -> list[str]:
    """Lists the ids of the nodes whose tasks `plan_withholding` needs. A healthy swarm has none."""
    with_placeholders = set(map(node_id_of, own_placeholders(swarm)))

    def is_in_question(node: SwarmNode) -> bool:
        out = outages(node, answers.get(node.id, AgentAnswer()))
        return node.id in with_placeholders or any(each.size for each in out.values())

    return [node.id for node in swarm.nodes if is_in_question(node)]


def plan_withholding(swarm: Swarm, answers: Answers) -> Withholding:
    """Plans one round for the whole swarm: at most `MAX_STEPS` steps, and every obstacle."""
    plans = [Withholding(tuple(_orphans(swarm)))]
    kinds, placeholders = gpu_kinds(swarm, answers), own_placeholders(swarm)
    finished = finished_by_node(swarm)
    for booked in bookings(swarm).values():
        node = booked.node
        answer = answers.get(node.id, AgentAnswer())
        own = [each for each in placeholders if node_id_of(each) == node.id]
        plans += _NodePlanner(swarm, booked, own).plans(answer, finished.get(node.id, ()))
        if (problem := why_unknown(answer)) and (own or kinds.intersection(node.resources)):
            message = (
                f"Nothing is given back on {node.hostname}, and a fault may be missed. {problem}"
            )
            fix = "See `swarm-gpu-agent cluster status`."
            plans.append(Withholding(obstacles=(Obstacle(node.hostname, message, fix),)))
    steps = [step for plan in plans for step in plan.steps]
    obstacles = (obstacle for plan in plans for obstacle in plan.obstacles)
    by_uuid = {n.id for n in swarm.nodes if any(each.values for each in n.resources.values())}
    added = (step.node_id for step in steps if isinstance(step, AddPlaceholder))
    at_risk = frozenset(by_uuid.intersection((*map(node_id_of, placeholders), *added)))
    return Withholding(tuple(steps[:MAX_STEPS]), tuple(dict.fromkeys(obstacles)), at_risk)


def has_collision(swarm: Swarm) -> bool:
    """Tells whether a placeholder has the UUID of a wanted task. It needs no nodes for that."""
    own = {service.id for service in own_placeholders(swarm)}
    withheld: set[tuple[str, str]] = set()
    held: set[tuple[str, str]] = set()
    for task in swarm.tasks:
        if task.holds and task.is_wanted:
            values = ((task.node_id, v) for each in task.assigned.values() for v in each.values)
            (withheld if task.service_id in own else held).update(values)
    return not withheld.isdisjoint(held)


def plan_release(swarm: Swarm, services: Sequence[Service], reason: str) -> list[WithholdingStep]:
    """Returns the steps that remove these placeholders, each with the same reason."""
    return [_removal(swarm, service, reason) for service in services]


def wants_image(assessment: Assessment) -> bool | None:
    """Tells whether a placeholder may come to this node, or returns None if that is not known."""
    snapshot = assessment.snapshot
    has_outage = any(f.code == "gpu-fault" or f.cause == wiped.CODE for f in assessment.findings)
    if snapshot.cordons or has_outage:
        return True
    return False if snapshot.gpus_complete else None


def plan_image(wanted: bool, is_present: bool, is_used: bool) -> list[WithholdingStep]:
    """Plans to add the placeholders' image if it is wanted, or else to remove it once unused."""
    if wanted:
        return [] if is_present else [AddImage()]
    return [RemoveImage()] if is_present and not is_used else []


def _orphans(swarm: Swarm) -> Iterator[RemovePlaceholder]:
    """Yields the removal of each placeholder whose node or kind is gone, which needs no agent."""
    for service in own_placeholders(swarm):
        node = swarm.node(node_id_of(service))
        if node is None:
            yield _removal(swarm, service, "its node has left the swarm")
        elif node.resources.keys().isdisjoint(service.needs.resources):
            yield _removal(swarm, service, "its node no longer offers that kind")


def _removal(swarm: Swarm, service: Service, reason: str) -> RemovePlaceholder:
    node = swarm.node(node_id_of(service))
    return RemovePlaceholder(service.name, service.id, node.hostname if node else "", reason)


class _NodePlanner:
    def __init__(self, swarm: Swarm, booked: Bookings, placeholders: list[Service]) -> None:
        self._swarm = swarm
        self._booked = booked
        self._node = node = booked.node
        self._placeholders = placeholders
        # Two managers that both think they lead choose the same name, and Swarm takes only one.
        names = (f"{NAME_PREFIX}{node.id}-{number}" for number in itertools.count(1))
        taken = {service.name for service in swarm.services}
        self._new_names = (name for name in names if name not in taken)

    def plans(self, answer: AgentAnswer, finished: Sequence[Task]) -> Iterator[Withholding]:
        """Withholds what is known to be out, but gives back only when nothing is unknown."""
        may_give_back = not why_unknown(answer)
        for kind, out in outages(self._node, answer).items():
            if any(kind in task.assigned for task in finished):
                yield self._stand_back(kind, out)
                continue
            if out.futile:
                yield Withholding(obstacles=(self._futility(out),))
            yield from self._adjust(kind, out, may_give_back)

    def _adjust(self, kind: str, out: Outage, may_give_back: bool) -> Iterator[Withholding]:
        holding = {task.service_id for task in self._booked.placeholders}
        present = sorted(
            (each for each in self._placeholders if kind in each.needs.resources),
            key=lambda each: each.id not in holding,
        )
        wanted = self._wanted(kind, out)
        if not may_give_back:
            wanted = max(wanted, len(present))
        # Those that wait go first, or they would take what the others set free.
        for service in reversed(present[wanted:]):
            yield Withholding((_removal(self._swarm, service, _why_too_many(out, len(present))),))
        for service in present[:wanted]:
            if self._collides(service, kind) or _is_parked(service):
                yield self._give_way(service, kind, out)
            else:
                yield self._mend(service, kind, out)
        for name in itertools.islice(self._new_names, max(0, wanted - len(present))):
            yield Withholding((self._addition(name, kind, out),))

    def _wanted(self, kind: str, out: Outage) -> int:
        """Counts the placeholders that the node should have for this kind.

        What a task holds is off the count already, so a placeholder for it would take a good GPU.
        """
        if out.futile:
            return 0
        containers = {task.container_id for task in self._booked.tasks if kind in task.assigned}
        held = sum(
            min(share, sum(holder.container in containers for holder in gpu.holders))
            for gpu, share in out.gpus
        )
        return max(0, out.size - held)

    def _stand_back(self, kind: str, out: Outage) -> Withholding:
        """Removes a kind's placeholders from a node where finished jobs still count against it.

        Swarm adds placeholders to a node's finished jobs, and evicts what does not fit.
        """
        own = [each for each in self._placeholders if kind in each.needs.resources]
        steps = plan_release(self._swarm, own, "beside a finished job, it could get a task evicted")
        if not (own or out.size):
            return Withholding()
        hostname = self._node.hostname
        message = (
            f"Nothing is withheld on {hostname}: Swarm still counts finished jobs there, and "
            "beside them a placeholder could get a task evicted."
        )
        return Withholding(tuple(steps), (Obstacle(hostname, message, _REMOVE_FINISHED_JOBS),))

    def _collides(self, service: Service, kind: str) -> bool:
        """Tells whether a placeholder has the same UUID as a task.

        Swarm can assign that after an election, and would later evict one of them.
        """
        own = (task for task in self._booked.placeholders if task.service_id == service.id)
        values = {value for task in own for value in task.assigned.get(kind, Amount()).values}
        return not values.isdisjoint(self._booked.holders(kind))

    def _give_way(self, service: Service, kind: str, out: Outage) -> Withholding:
        """Replaces a placeholder that collides, or a parked one whose wait is over.

        The new one gets the next value that Swarm takes for free. If that keeps colliding, the
        placeholder is parked.
        """
        tries, hostname = _tries(service), self._node.hostname
        obstacle = Obstacle(
            hostname,
            f"Swarm gives {service.name} the GPU of a running task on {hostname}, so it gives way.",
            "It is tried again every ten minutes. Advertising counts avoids this.",
        )
        addition = self._addition(service.name, kind, out, tries + 1)
        if not _is_parked(service):
            addition = replace(addition, is_parked=tries >= len(_PATIENCE))
        elif self._swarm.taken_at - service.created_at < _PATIENCE[-1]:
            return Withholding(obstacles=(obstacle,))
        removal = _removal(self._swarm, service, "Swarm gave it a running task's GPU")
        return Withholding((removal, addition), (obstacle,) if addition.is_parked else ())

    def _mend(self, service: Service, kind: str, out: Outage) -> Withholding:
        """Makes a placeholder anew if its task has ended, waiting longer with each try.

        Swarm does not replace a task that ends during its restart delay before that is over.
        """
        ended = [
            task
            for task in self._swarm.tasks_of(service)
            if task.desired_state == "ready" and not (task.holds or task.waits)
        ]
        if not ended:
            return Withholding()
        tries, hostname = _tries(service), self._node.hostname
        error = ended[-1].error or "it ended"
        steps: tuple[WithholdingStep, ...] = ()
        if self._swarm.taken_at - service.created_at >= _PATIENCE[min(tries, len(_PATIENCE)) - 1]:
            steps = (
                _removal(self._swarm, service, f"it is made anew, as it holds nothing: {error}"),
                self._addition(service.name, kind, out, tries + 1),
            )
        if tries == 1:  # it may have reached the node a moment before its image
            return Withholding(steps)
        message = f"{service.name} holds nothing on {hostname}: {error}."
        fix = f"It will be tried again. See the agent's log on {hostname}."
        return Withholding(steps, (Obstacle(hostname, message, fix),))

    def _addition(self, name: str, kind: str, out: Outage, tries: int = 1) -> AddPlaceholder:
        return AddPlaceholder(name, self._node.id, self._node.hostname, kind, out.reason, tries)

    def _futility(self, out: Outage) -> Obstacle:
        hostname = self._node.hostname
        return Obstacle(
            hostname,
            f"On {hostname}, {out.reason}. Nothing is withheld, as {out.futile}.",
            "Turn on the gate there, and give each MIG profile its own kind; or drain the node.",
        )


def _why_too_many(out: Outage, present: int) -> str:
    if out.futile:
        return out.futile
    if present > out.size:
        return "a GPU is back in service"
    return "a task still holds the GPU that is out of service"


def _is_parked(placeholder: Service) -> bool:
    return f"node.id!={node_id_of(placeholder)}" in placeholder.needs.constraints


def _tries(placeholder: Service) -> int:
    text = placeholder.labels.get(TRIES_LABEL, "")
    return max(1, int(text[:9])) if text.isdecimal() else 1
