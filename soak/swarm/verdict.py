"""Where a gated node's log and history disagree with its truth. Pure, as the other verdict is."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from soak import verdict
from soak.journal import Entry
from soak.swarm import holds
from soak.swarm.truth import Order, Recorded, Run, SiteTruth
from soak.truth import overlap
from soak.verdict import Problem

GIVEN_TWICE = "GPUs given twice"
WRONG_GRANT = "Containers with other GPUs than they should have"
JOB_LOST = "Jobs lost, to a withheld GPU or otherwise"
JOB_HARMED = "Jobs harmed"
FAILURE_MISSED = "Failed starts missed"
FALSE_FAILURE = "Failed starts invented, repeated or misnamed"
NEVER_HAPPENED = "Ingredients that never occurred"
CHECKS = (
    *(verdict.MISSED, verdict.FALSE_FINDING, verdict.ENDED_EARLY),
    *(verdict.WRONG_KILL, verdict.MISSED_KILL, GIVEN_TWICE, WRONG_GRANT, JOB_LOST, JOB_HARMED),
    *(FAILURE_MISSED, FALSE_FAILURE, *holds.CHECKS),
    *(verdict.CRASH, verdict.NO_RECOVERY, verdict.HARNESS, NEVER_HAPPENED),
)


def judge(
    truth: SiteTruth, log: Sequence[Entry], kept: Recorded, tolerance: float
) -> list[Problem]:
    # The rules of the other scene know no failed start, and let a double booking pass.
    of_drift = [e for e in log if e.fields.get("code") not in ("start-failing", "double-booked")]
    return [
        *verdict.judge(truth, of_drift),
        *_given_twice(truth, log),
        *(problem for run in truth.runs for problem in _run_problems(run, truth)),
        *_lost_jobs(truth),
        *_missed_failures(truth, log, kept),
        *_false_failures(truth, log, kept),
        *holds.judge(truth, kept.holds, tolerance),
    ]


def contemporaries(runs: Iterable[Run]) -> Iterator[tuple[Run, Run]]:
    """Each pair that was alive at one moment."""
    alive: list[Run] = []
    for run in sorted(runs, key=lambda each: each.since):
        alive = [earlier for earlier in alive if earlier.until > run.since]
        yield from ((earlier, run) for earlier in alive)
        alive.append(run)


def _opened(log: Sequence[Entry], code: str) -> list[Entry]:
    return [e for e in log if e.event == "finding_opened" and e.fields["code"] == code]


def _given_twice(truth: SiteTruth, log: Sequence[Entry]) -> Iterator[Problem]:
    for one, other in contemporaries(truth.runs):
        may_share = one.order.lease_name and one.order.lease_name == other.order.lease_name
        if (both := one.assigned & other.assigned) and not may_share:
            yield GIVEN_TWICE, f"{one.name} and {other.name} could both open {sorted(both)}"
        elif may_share and one.assigned != other.assigned:
            yield WRONG_GRANT, f"{one.name} and {other.name} have one lease, and different GPUs"
    for entry in _opened(log, "double-booked"):
        yield verdict.FALSE_FINDING, entry.fields["message"]


def _run_problems(run: Run, truth: SiteTruth) -> Iterator[Problem]:
    order = run.order
    is_as_asked = len(run.assigned) == order.size and run.assigned <= truth.pools[order.pool]
    if not is_as_asked and (run.has_reported or not order.evictions):
        asked = f"{order.size} of {order.pool}"
        yield WRONG_GRANT, f"{run.name} asked for {asked}, and could open {sorted(run.assigned)}"
    # The gate chooses between these two events.
    cordons = (c for c in truth.cordons if c.since <= run.created and run.started <= c.until)
    if any(cordon.gpu in run.assigned for cordon in cordons):
        yield WRONG_GRANT, f"{run.name} got a cordoned GPU"
    if run.harm:
        yield JOB_HARMED, f"{run.name} {run.harm}"
    elif run.exit_code and not run.got_sigkill:
        yield JOB_HARMED, f"{run.name} exited with {run.exit_code}"


def _lost_jobs(truth: SiteTruth) -> Iterator[Problem]:
    """Only Swarm's own evictions are excused, and only around an election."""
    for order in truth.orders.values():
        in_election = any(overlap(election, order) for election in truth.elections)
        for error in () if order.fails_by else order.errors:
            if not (in_election and error in order.evictions):
                yield JOB_LOST, f"{order.name}: {error}"


def _missed_failures(truth: SiteTruth, log: Sequence[Entry], kept: Recorded) -> Iterator[Problem]:
    """Of a loop, only the tries before it became a finding are logged."""
    logged = {entry.fields["container"] for entry in log if entry.event == "start_failed"}
    found = {entry.fields["service"] for entry in _opened(log, "start-failing")}
    for order in (each for each in truth.orders.values() if each.fails_by):
        if logged.isdisjoint(order.containers):
            yield FAILURE_MISSED, f"{order.name} has no start_failed"
        if order.is_task and order.name not in found:
            yield FAILURE_MISSED, f"{order.name} has no start-failing"
    for container in sorted(logged.difference(kept.failed_starts)):
        yield FAILURE_MISSED, f"{container[:12]} is in the log, and not in the history"


def _false_failures(truth: SiteTruth, log: Sequence[Entry], kept: Recorded) -> Iterator[Problem]:
    # A job that was lost has its own objection, and the agent is right to tell of it.
    failed = {name: order for name, order in truth.orders.items() if order.errors}
    tried = {key: order for order in failed.values() for key in order.containers}
    logged = [entry.fields for entry in log if entry.event == "start_failed"]
    for fields in logged:
        order = tried.get(fields["container"])
        has_started = fields["container"] in truth.subjects
        if order is None or has_started or order.fails_by not in ("", fields["by"]):
            yield FALSE_FAILURE, f"{fields['task']}, by {fields['by']}: {fields['message']}"
    for container, times in Counter(fields["container"] for fields in logged).items():
        if times > 1:
            yield FALSE_FAILURE, f"{container[:12]} is logged {times} times"
    for container in Counter(kept.failed_starts) - Counter(each["container"] for each in logged):
        yield FALSE_FAILURE, f"{container[:12]} is in the history more often than in the log"
    for entry in _opened(log, "start-failing"):
        if entry.fields["service"] not in failed:
            yield verdict.FALSE_FINDING, entry.fields["message"]
    for entry in log:
        if entry.event == "finding_resolved" and _is_early(entry, failed):
            yield verdict.ENDED_EARLY, entry.fields["key"]


def _is_early(resolution: Entry, failed: dict[str, Order]) -> bool:
    """`start-failing` lasts until its service is removed, or for 30 s after the last try."""
    order = failed.get(resolution.fields["service"])
    if order is None or not order.fails_by or resolution.fields["code"] != "start-failing":
        return False
    return resolution.at < min(order.until, order.since + 30)
