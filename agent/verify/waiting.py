"""Tasks that wait at the gate: what `status` says of them, and when that becomes a finding."""

from collections.abc import Iterator

from agent.model.assessment import Finding
from agent.model.snapshot import Snapshot

_FIX = (
    "It starts by itself once it can: free, mend or uncordon a GPU. Do not restart dockerd "
    "meanwhile, as that fails the task."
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
