"""What Swarm would do if a task failed now, by the rules of swarmkit's restart supervisor."""

from agent.allocation.formats import Fate
from agent.model.cluster import Swarm, Task

# Swarm sends a failing task's replacements to the same node until this many have failed there.
_FAILURES_TO_MOVE = 5


def fate_of(task: Task | None, swarm: Swarm) -> Fate:
    """Tells a task's fate. None stands for a task that Swarm has forgotten.

    If its attempts are limited, `swarm` must have its service's other tasks. Swarm keeps one more
    of them than that limit. All count here, even those outside the policy's window.
    """
    service = swarm.service(task.service_id) if task else None
    if task is None or service is None or not (task.is_wanted and task.holds):
        return "unwanted"
    if task.restart.condition == "none":
        return "last-try"
    if not task.restart.max_attempts:
        return "retried"
    spent = sum(
        other.name == task.name and other.outdated == task.outdated
        for other in swarm.tasks_of(service)
        if other.id != task.id
    )
    if spent >= task.restart.max_attempts:
        return "last-try"
    return "retried" if spent < _FAILURES_TO_MOVE <= task.restart.max_attempts else "few-tries"
