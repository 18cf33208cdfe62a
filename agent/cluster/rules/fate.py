"""Predicts what Swarm would do if a task failed now, by swarmkit's restart supervisor's rules."""

from agent.allocation.formats import Fate
from agent.cluster.records import Swarm, Task

# Swarm sends a failing task's replacements to the same node until this many have failed there.
_FAILURES_TO_MOVE = 5
_FAILURES_COUNT_FOR = 300.0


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
    earlier = [
        other
        for other in swarm.tasks_of(service)
        if other.id != task.id and (other.seat, other.outdated) == (task.seat, task.outdated)
    ]
    attempts_left = task.restart.max_attempts - len(earlier)
    if attempts_left <= 0:
        return "last-try"
    failed_here = sum(
        other.node_id == task.node_id and swarm.taken_at - other.state_since < _FAILURES_COUNT_FOR
        for other in earlier
        if other.state in ("failed", "rejected")
    )
    # If it is back after that many, no other node has room.
    return "retried" if 0 < _FAILURES_TO_MOVE - failed_here <= attempts_left else "few-tries"
