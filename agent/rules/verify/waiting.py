"""Tasks that wait at the gate: what `status` says of them, and when that becomes a finding."""

from collections.abc import Iterable, Iterator

from agent.allocation.formats import Fates, Waiter
from agent.model.judged import Finding
from agent.model.seen import Snapshot, WaitingTask

_WORTH_A_FINDING = 60.0
_FIX = (
    "It starts by itself once it can: free, mend or uncordon a GPU. Do not restart dockerd "
    "meanwhile, as that fails the task."
)


def waiting_tasks(line: Iterable[Waiter], fates: Fates, now: float) -> tuple[WaitingTask, ...]:
    """Describes the gate's line for a snapshot. `now` is by the monotonic clock."""
    return tuple(
        WaitingTask(
            container=waiter.container,
            task_id=waiter.task_id,
            name=waiter.name,
            service=waiter.service,
            since=waiter.since,
            reason=waiter.reason,
            is_overdue=now - waiter.came_at > _WORTH_A_FINDING,
            manager_problem=fates.problem if waiter.task_id in fates.tasks else "",
        )
        for waiter in line
    )


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    """Yields `gpu-awaited` for each task that has waited long."""
    for task in snapshot.waiting:
        if task.is_overdue:
            yield Finding(
                "gpu-awaited",
                "warning",
                subject=task.container,
                message=f"{task.name} has waited at the gate for over a minute: {task.outlook}",
                fix=_FIX,
                container=task.container,
                service=task.service,
                task=task.name,
            )
