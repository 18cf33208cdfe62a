"""The scene's outcome, for people."""

from rig.tables import table
from soak.summary import conclusion, count_timeouts, drift_table
from soak.swarm import verdict
from soak.swarm.holds import end_error, watched
from soak.swarm.run import Outcome


def summary(outcome: Outcome) -> str:
    records = outcome.records.values()
    runs = [run for record in records for run in record.truth.runs]
    late = sum(count_timeouts(record.truth, record.log) for record in records)
    evicted = sum(len(order.evictions) for r in records for order in r.truth.orders.values())
    parts = [
        f"{outcome.starts} task starts and {outcome.faults.total()} faults in "
        f"{outcome.seconds:.0f} s. Swarm evicted {evicted} tasks. "
        f"A source timed out {late} times with no fault of its own.",
        _about_the_holds(outcome),
        table(("Fault", "Injected"), sorted(outcome.faults.items())),
        table(("Ingredient", "Occurred"), outcome.ingredients.items()),
        drift_table(runs, outcome.log),
        *conclusion(verdict.CHECKS, outcome.problems),
    ]
    return "\n\n".join(parts)


def _about_the_holds(outcome: Outcome) -> str:
    holds, errors, unbooked = 0, [0.0], []
    for truth, _, kept in outcome.records.values():
        holds += len(kept.holds)
        for hold in kept.holds:
            if hold.end is not None and (run := truth.subjects.get(hold.container)):
                errors.append(end_error(hold, run, truth.blackouts))
        booked = {hold.container for hold in kept.holds}
        others = (run for run in truth.runs if run.id not in booked)
        unbooked += (watched(run.since, run.until, truth.blackouts) for run in others)
    return (
        f"The history has {holds} holds, and the worst end is {max(errors):.2f} s off. It lacks "
        f"{len(unbooked)} containers, of which the agent could have seen the longest for "
        f"{max(unbooked, default=0):.2f} s. The tolerance is {outcome.plan.tolerance:g} s."
    )
