"""Plans the move of a service to the best node, and the way back to its own constraints."""

import shlex
from collections.abc import Sequence

from agent.allocation.formats import JOB_GPUS_LABEL
from agent.cluster.records import Service, Swarm, Task
from agent.cluster.scheduling_records import AwaitTask, MoveStep, Pin, Ranking, Unpin
from agent.model.plan import Refuse

# Swarm ignores the case of a key. This spelling marks a constraint as ours, and no one else's.
_PIN = "Node.ID=="
_HOLDS_EVERYWHERE = "Node.ID!=none"


def plan_move(
    service: Service, swarm: Swarm, ranking: Ranking, *, interrupt: bool, timeout: float
) -> list[MoveStep]:
    """Returns the steps that move a service to the ranking's best node, or one refusal.

    There are no steps if it is on the best node already, or if no node has room.
    """
    if refusal := _unmovable(service, swarm):
        return [refusal]
    if not ranking.places or ranking.places[0].is_current:
        return []
    best, stops = ranking.places[0], ""
    for task in filter(_may_be_running, swarm.tasks_of(service)):
        node = swarm.node(task.node_id)
        stops = f"{task.name} on {node.hostname if node else task.node_id}"
    if stops and service.restart.condition == "none":
        cause = f"{service.name} runs only once, so if the move failed, {stops} would be lost."
        return [Refuse(cause, "Let it finish, or submit it again with a constraint from the list.")]
    if stops and not interrupt:
        cause = f"Moving it to {best.node.hostname} would stop {stops}."
        return [Refuse(cause, "If it may be restarted, add --interrupt.")]
    is_unknown_here = any(p.is_current and p.numbers is None for p in ranking.places)
    if stops and is_unknown_here and best.numbers is not None:
        cause = f"No agent tells of the GPUs of {stops}, so they may be the better ones."
        return [Refuse(cause, "Find out why with `swarm-gpu-agent cluster status`.")]
    constraint = f"{_PIN}{best.node.id}"
    return [
        Pin(service, constraint, stops),
        AwaitTask(service, best.node, timeout),
        Unpin(service, constraint),
    ]


def is_same_move(now: Sequence[MoveStep], shown: Sequence[MoveStep]) -> bool:
    """Tells whether a fresh plan pins to the same node and stops the same task as the shown one."""

    def pins(steps: Sequence[MoveStep]) -> list[tuple[str, str]]:
        return [(step.constraint, step.stops) for step in steps if isinstance(step, Pin)]

    return pins(now) == pins(shown)


def next_constraints(
    step: Unpin, current: Sequence[str], previous: Sequence[str], task_waits: bool
) -> list[str] | None:
    """Returns the constraints to write next to unpin, or None once nothing of ours is left.

    A rollback, by hand or by Swarm, restores the previous spec, so it takes a second write to
    be rid of the pin. But a write that changes nothing strands a waiting task. For one, the
    first write leaves a constraint that holds everywhere, and the second takes that off.
    """
    own = [text for text in current if text not in (step.constraint, _HOLDS_EVERYWHERE)]
    if step.constraint in current:
        return [*own, _HOLDS_EVERYWHERE] if task_waits else own
    if _HOLDS_EVERYWHERE in current or (step.constraint in previous and not task_waits):
        return own
    return None


def removal_command(service: Service, constraint: str) -> str:
    """Returns the command with which an operator takes a constraint off a service."""
    return f"docker service update --constraint-rm {shlex.quote(constraint)} {service.name}"


def _may_be_running(task: Task) -> bool:
    """Tells whether a task runs or is starting, and so may run before an update reaches it."""
    return task.holds and task.desired_state == "running"


def _unmovable(service: Service, swarm: Swarm) -> Refuse | None:
    name = service.name
    by_hand = "Give it a constraint of your own, such as one from the list."
    if service.is_placeholder:
        return Refuse(f"{name} is the agent's placeholder.", "It must stay with its GPUs.")
    if JOB_GPUS_LABEL in service.container_labels:
        return Refuse(f"{name} is the queue's job.", "The queue places it; see `docker gpu jobs`.")
    if service.mode.startswith("global"):
        return Refuse(f"{name} is global, so its tasks cannot change nodes.", by_hand)
    if service.mode != "replicated":
        fix = "Give it a constraint from the list when you create it."
        return Refuse(f"{name} is a job, and any update runs a job again.", fix)
    if service.replicas == 0:
        return Refuse(f"{name} is scaled to 0, so it has no task to move.", by_hand)
    if service.replicas != 1:
        cause = f"{name} has {service.replicas} replicas, and a constraint would move them all."
        return Refuse(cause, f"--apply moves only a service of one replica. {by_hand}")
    for constraint in service.needs.constraints:
        if constraint.startswith(_PIN):
            return Refuse(
                f"{name} has the constraint of another `cluster place --apply`.",
                f"If that one has ended, run `{removal_command(service, constraint)}`.",
            )
    live = [t for t in swarm.tasks_of(service) if t.is_wanted and (t.holds or t.waits)]
    if not live:
        cause = f"No task of {name} runs or waits, and a move could run finished work again."
        return Refuse(cause, by_hand)
    if len(live) > 1:
        fix = f"Let it end; `swarm-gpu-agent cluster why {name}` says what holds it up."
        return Refuse(f"An update of {name} is under way.", fix)
    return None
