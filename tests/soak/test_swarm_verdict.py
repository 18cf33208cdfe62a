"""The swarm's verdict must object to each kind of discrepancy, and to nothing else."""

from dataclasses import replace

import pytest

from soak import verdict as shared
from soak.journal import Entry
from soak.plan import Plan
from soak.swarm import holds as hold_checks
from soak.swarm import ingredients, verdict
from soak.swarm.run import Outcome, Record
from soak.swarm.truth import LEASED, MIG, WHOLE, Cordon, Hold, Order, Recorded, Run, SiteTruth, Span
from soak.truth import Drift

TOLERANCE = 2
POOLS = {WHOLE: frozenset("AB"), MIG: frozenset("M"), LEASED: frozenset("LK")}
REFUSAL = "swarm-gpu-gate: the task needs 1 GPU, but 0 of 2 are free: GPU 1 is cordoned"
EVICTION = "assigned node no longer meets constraints"


def run(name="a", gpus="A", since=10, until=20, order=None, **facts):
    """Docker's events come a second before its first word, and a second after its last."""
    times = {"created": since - 1, "started": since, "until": until, "died": until + 1}
    order = Order(name, **order or {})
    return Run(name, name, 7, frozenset(gpus), since, order=order, **times, **facts)


def holds_of(*runs):
    return [
        Hold(each.id, gpu, each.order.name, each.started, each.until, each.until - each.started)
        for each in runs
        for gpu in sorted(each.assigned)
    ]


def truth_of(runs=(), orders=(), **facts):
    everything = {order.name: order for order in (*orders, *(each.order for each in runs))}
    return SiteTruth({each.id: each for each in runs}, pools=POOLS, orders=everything, **facts)


def objections(runs=(), log=(), holds=None, failed_starts=(), **facts):
    kept = Recorded(holds_of(*runs) if holds is None else holds, list(failed_starts))
    return [check for check, _ in verdict.judge(truth_of(runs, **facts), log, kept, TOLERANCE)]


def finding(code, at=12, event="finding_opened", container="", service="", gpus="A"):
    fields = {"event": event, "code": code, "container": container, "service": service}
    return Entry(at, fields | {"key": f"{code}:{service}", "gpus": list(gpus), "message": "text"})


def lessee(name, gpus, lease_name):
    return run(name, gpus, order={"pool": LEASED, "lease_name": lease_name})


TWICE, WRONG = verdict.GIVEN_TWICE, verdict.WRONG_GRANT
GRANTS = {
    "side by side": ([run(), run("b", "B")], {}, []),
    "handed on before Docker tells of the exit": ([run(), run("b", since=20.5, until=30)], {}, []),
    "at once": ([run(), run("b", since=19.9, until=30)], {}, [TWICE]),
    "with another in between": (
        [run(until=50), run("b", "B", 11, 12), run("c", since=40, until=41)],
        {},
        [TWICE],
    ),
    "a named lease": ([lessee("a", "L", "x"), lessee("b", "L", "x")], {}, []),
    "a named lease, split": ([lessee("a", "L", "x"), lessee("b", "K", "x")], {}, [WRONG]),
    "two named leases": ([lessee("a", "L", "x"), lessee("b", "L", "y")], {}, [TWICE]),
    "two leases with no name": ([lessee("a", "L", ""), lessee("b", "L", "")], {}, [TWICE]),
    "none": ([run(gpus="")], {}, [WRONG]),
    "too many": ([run(gpus="AB")], {}, [WRONG]),
    "too few": ([run(order={"size": 2})], {}, [WRONG]),
    "an instance for a whole one": ([run(gpus="M")], {}, [WRONG]),
    "one of Swarm's for a lease": ([lessee("a", "A", "")], {}, [WRONG]),
    "cordoned before": ([run()], {"cordons": [Cordon(5, 15, "A")]}, [WRONG]),
    "cordoned afterwards": ([run()], {"cordons": [Cordon(11, 15, "A")]}, []),
    "another is cordoned": ([run()], {"cordons": [Cordon(5, 15, "B")]}, []),
    "over its limit": ([run(harm="ran out of memory")], {}, [verdict.JOB_HARMED]),
    "a fork failed": ([run(exit_code=2)], {}, [verdict.JOB_HARMED]),
    "killed": ([run(exit_code=137, got_sigkill=True)], {}, [shared.WRONG_KILL]),
    "drift unseen": ([run(drifts=[Drift("unreachable", frozenset("A"), 11)])], {}, [shared.MISSED]),
    "a double booking that the gate cured": (
        [run(), run("b", "B")],
        {"log": [finding("double-booked", container="b")]},
        [shared.FALSE_FINDING],
    ),
}


@pytest.mark.parametrize(("runs", "facts", "expected"), GRANTS.values(), ids=GRANTS)
def test_what_containers_got(runs, facts, expected):
    assert objections(runs, **facts) == expected


@pytest.mark.parametrize(
    ("error", "elections", "expected"),
    [
        (REFUSAL, [], [verdict.JOB_LOST]),
        (REFUSAL, [Span(0, 15)], [verdict.JOB_LOST]),
        (EVICTION, [Span(0, 5)], [verdict.JOB_LOST]),
        (EVICTION, [Span(0, 15)], []),
    ],
)
def test_a_job_may_be_lost_only_to_swarms_own_eviction_at_an_election(error, elections, expected):
    order = Order("job", since=10, until=20, errors=[error])
    assert objections(orders=[order], elections=elections) == expected


(HOLD,) = holds_of(run())
DOWN = {"blackouts": [Span(14, 30)]}
HOLDS = {
    "late, within the tolerance": (run(), [replace(HOLD, end=22.9, held=12)], {}, []),
    "missing": (run(), [], {}, [hold_checks.MISSING]),
    "too brief to see": (run(until=11), [], {}, []),
    "brief, but waited for": (run(until=11, was_awaited=True), [], {}, [hold_checks.MISSING]),
    "all in a gap": (run(since=15), [], DOWN, []),
    "one of its two": (
        run(gpus="AB", until=11, order={"size": 2}),
        [replace(HOLD, end=11, held=1)],
        {},
        [hold_checks.MISSING],
    ),
    "twice": (run(), [HOLD, HOLD], {}, [hold_checks.INVENTED]),
    "another GPU": (
        run(),
        [replace(HOLD, gpu="B")],
        {},
        [hold_checks.MISSING, hold_checks.INVENTED],
    ),
    "nobody's": (run(), [HOLD, replace(HOLD, container="x")], {}, [hold_checks.INVENTED]),
    "another service": (run(), [replace(HOLD, service="x")], {}, [hold_checks.WRONG]),
    "begins early": (run(), [replace(HOLD, start=8.9)], {}, [hold_checks.WRONG]),
    "begins late": (run(), [replace(HOLD, start=10.1, held=9)], {}, [hold_checks.WRONG]),
    "ends early": (run(), [replace(HOLD, end=17.9, held=7)], {}, [hold_checks.WRONG]),
    "ends when it was last seen": (run(), [replace(HOLD, end=13, held=3)], DOWN, []),
    "ends late": (run(), [replace(HOLD, end=23.1, held=13)], {}, [hold_checks.WRONG]),
    "never ends": (run(), [replace(HOLD, end=None)], {}, [hold_checks.WRONG]),
    "too few hours": (run(), [replace(HOLD, held=7.9)], {}, [hold_checks.WRONG]),
    "too many hours": (run(), [replace(HOLD, held=10.1)], {}, [hold_checks.WRONG]),
}


@pytest.mark.parametrize(("holder", "holds", "facts", "expected"), HOLDS.values(), ids=HOLDS)
def test_recorded_holds(holder, holds, facts, expected):
    assert objections([holder], holds=holds, **facts) == expected


def failure(container="x", by="runtime"):
    fields = {"event": "start_failed", "container": container, "by": by}
    return Entry(11, fields | {"task": "bad.1", "message": "text"})


LOOP = finding("start-failing", service="bad")
MISSED, FALSE = verdict.FAILURE_MISSED, verdict.FALSE_FAILURE
FAILURES = {
    "told": (
        [failure(), LOOP, finding("start-failing", 21, "finding_resolved", "", "bad")],
        "x",
        [],
    ),
    "each try told": ([failure(), failure("y"), LOOP], "xy", []),
    "not logged": ([LOOP], "", [MISSED]),
    "no finding": ([failure()], "x", [MISSED]),
    "not in the history": ([failure(), LOOP], "", [MISSED]),
    "twice in the history": ([failure(), LOOP], "xx", [FALSE]),
    "logged twice": ([failure(), failure(), LOOP], "xx", [FALSE]),
    "blamed on the gate": ([failure(by="gate"), LOOP], "x", [FALSE]),
    "of one that started": ([failure(), failure("a"), LOOP], "xa", [FALSE]),
    "a finding for one that started": (
        [failure(), LOOP, finding("start-failing", service="a")],
        "x",
        [shared.FALSE_FINDING],
    ),
    "resolved while it fails": (
        [failure(), LOOP, finding("start-failing", 19, "finding_resolved", "", "bad")],
        "x",
        [shared.ENDED_EARLY],
    ),
}


@pytest.mark.parametrize(("log", "recorded", "expected"), FAILURES.values(), ids=FAILURES)
def test_failed_starts(log, recorded, expected):
    tries = {"containers": ["x", "y"], "errors": ["no such file"] * 2}
    order = Order("bad", fails_by="runtime", since=10, until=20, **tries)
    assert objections([run()], log, failed_starts=recorded, orders=[order]) == expected


def test_an_ingredient_counts_only_where_it_shows_and_one_that_never_does_fails_the_run():
    same_pick = {"swarms_pick": frozenset("A")}
    runs = [run(**same_pick), run("b", "B", **same_pick), run("c", since=30, until=31, **same_pick)]
    truth = truth_of(runs, by_count=False, cordons=[Cordon(25, 40, "B")])
    records = {"worker": Record(truth, [], Recorded(holds_of(*runs)))}
    outcome = Outcome(Plan(), records)
    seen = {name: count for name, count in outcome.ingredients.items() if count}
    assert seen == {
        ingredients.BY_UUID: 3,
        ingredients.DOUBLE_BOOKING: 1,
        ingredients.CORDON: 1,
        ingredients.BESIDE_CORDON: 1,
    }
    absent = [name for name in ingredients.ALL if name not in seen]
    assert outcome.problems == [(verdict.NEVER_HAPPENED, name) for name in absent]
