"""The scene's outcome, for people."""

from collections import Counter

from rig.tables import table
from soak.summary import conclusion
from soak.swarm import verdict
from soak.swarm.run import Outcome


def summary(outcome: Outcome) -> str:
    truth = outcome.truth
    orders = Counter(order.kind for order in truth.orders.values())
    starts = Counter(truth.orders[run.order].kind for run in truth.runs)
    remarks = Counter(remark.kind for remark in outcome.remarks)
    placeholders = [t for t in truth.tasks.values() if t.is_placeholder and t.values]
    parts = [
        f"{len(truth.runs)} starts and {outcome.faults.total()} faults in {outcome.seconds:.0f} s. "
        f"Swarm booked a GPU for a placeholder {len(placeholders)} times.",
        table(
            ("Kind", "Ordered", "Starts"), ((k, n, starts[k]) for k, n in sorted(orders.items()))
        ),
        table(("Fault", "Injected"), sorted(outcome.faults.items())),
        table(("Finding", "Opened"), sorted(outcome.findings.items())),
        table(("Allowance", "Count"), ((kind, remarks[kind]) for kind in verdict.ALLOWANCES)),
        *conclusion(verdict.VIOLATIONS, outcome.problems),
    ]
    return "\n\n".join(parts)
