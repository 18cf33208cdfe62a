"""Raises a finding for each task that has waited too long at the gate."""

from collections.abc import Iterator

from agent.model.assessment import Finding
from agent.model.findings import new_finding
from agent.model.snapshot import Snapshot


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    """Yields `gpu-awaited` for each task that has waited long."""
    for task in snapshot.waiting:
        if task.is_overdue:
            yield new_finding(
                "gpu-awaited",
                subject=task.container,
                message=f"{task.name} has waited at the gate for over a minute: {task.outlook}",
                container=task.container,
                service=task.service,
                task=task.name,
            )
