"""Finds the GPUs that Swarm has booked for two tasks, as it can after an election.

The gate keeps such tasks apart, but Swarm does not know that, and evicts one at its next check.
"""

from collections.abc import Iterator

from agent.cluster.records import Swarm
from agent.cluster.rules.bookings import bookings, gpu_kinds
from agent.cluster.rules.finished_jobs import CODE
from agent.model.assessment import Finding
from agent.model.findings import new_finding
from agent.model.phrases import listing

_FIX = (
    "Until one of them has ended, put off updates of that node and restarts of managers. "
    "`advertise.values: count` prevents this."
)


def findings(swarm: Swarm) -> Iterator[Finding]:
    """Yields `eviction-risk` once for each group of tasks that have one GPU on Swarm's books."""
    kinds = gpu_kinds(swarm, {})
    for booked in bookings(swarm).values():
        groups = {}
        for kind in (each for each in booked.pools if each in kinds):
            for holders in booked.holders(kind).values():
                wanted = {task.id: task for task in holders if task.is_wanted}
                if len(wanted) > 1:
                    groups[",".join(wanted)] = list(wanted.values())
        for subject, tasks in groups.items():
            message = (
                f"Swarm has booked one GPU of {booked.node.hostname} for "
                f"{listing(task.name for task in tasks)}. "
                "The next node update or election evicts one of them."
            )
            service = swarm.service(tasks[-1].service_id)
            yield new_finding(CODE, subject, message, _FIX, service=service.name if service else "")
