from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.model.snapshot import FailedStart, SourceFailure, WaitingTask
from agent.model.stored import Breaker, Ledger, Pause, Replacement
from agent.respond.rules import ledger as ledger_rules
from agent.respond.rules.policy import decide, preview
from agent.verify import open_findings
from agent.verify.assess import assess
from agent.verify.protection import Case
from rig.scenes import (
    BAD_TOOLKIT,
    ENGINE,
    GOOD_TOOLKIT,
    PILE_UP,
    UUIDS,
    config,
    container,
    id_of,
    judge,
    pid_of,
    use,
)
from tests.strategies import snapshots

NOW = 10_000
STRAY = (container("t.1", [1], reach=[0, 1]), use("t.1", 0))


def action(task="old.1", at=NOW - 60, outcome="healthy"):
    service = task.partition(".")[0]
    return Replacement(at, service, task, id_of(task), pid_of(task), "wrong-gpu", outcome)


def rules(*things, lasted=30, respond=None, **fields):
    assessment = judge(*things, **fields)
    cases = [Case(finding, lasted) for finding in assessment.findings]
    policy = config(respond=respond or {})
    decisions = decide(assessment, cases, assessment.snapshot.ledger, policy, NOW)
    assert all(decision.reason for decision in decisions)
    return {d.finding.task: (d.step, d.rule) for d in decisions}


def stray(**fields):
    return container("t.1", [1], reach=[0, 1], **fields), use("t.1", 0)


def test_the_offender_goes_and_the_victim_stays():
    assert rules(*PILE_UP) == {"train.2": ("replace", "drift")}
    everything = {"codes": ["wrong-gpu", "over-exposed"]}
    assert rules(*PILE_UP, respond=everything)["train.1"] == ("hold", "victim")


GATED = replace(ENGINE, default_runtime="swarm-gpu-gate")
HOLDERS = [container(f"u.{gpu}", [gpu]) for gpu in (0, 2, 3)]
WAITER = WaitingTask("c", "x", "job.1", "job", 0, "GPU 1 is held")
HOLDS = {
    "opted-out": (stray(labels={"swarm-gpu-agent.restart": "False"}), {}),
    "opted-out, misspelt": (stray(labels={"swarm-gpu-agent.restart": "flase"}), {}),
    "plain-container": (stray(service=""), {}),
    "not-running": (stray(state="paused"), {}),
    "not-running, as it shuts down": (stray(told_to_stop=True), {}),
    "unknown, whether it shuts down": (stray(told_to_stop=None), {}),
    "not-replaced": (stray(task_id="x"), {"fates": {"x": "last-try"}}),
    "not-running, by the manager": (stray(task_id="x"), {"fates": {"x": "unwanted"}}),
    "no-gpu-for-replacement, occupied": (
        (*STRAY, *HOLDERS[:2], use(None, 3)),
        {"lost": (1,), "engine": GATED},
    ),
    "exec": ((STRAY[0], replace(STRAY[1], by_exec=True)), {}),
    "paused": (STRAY, {"pause": Pause(0)}),
    "unknown, its own GPU": (STRAY, {"use_known": UUIDS[:1]}),
    "unknown, its reach": ((container("t.1", [1], reach=None), use("t.1", 0)), {}),
    "unknown, the toolkit": (STRAY, {"toolkit": None}),
    "unknown, its version": (STRAY, {"toolkit": replace(GOOD_TOOLKIT, version=None)}),
    "unknown, MPS": ((container("t.1", [1], reach=[]), use(None, 1, "nvidia-cuda-mps")), {}),
    "invalid-assignment": ((container("t.1", UUIDS[1][:12], reach=[0]), use("t.1", 0)), {}),
    "computing, with a stray context": ((*STRAY, use("t.1", 1)), {}),
    "computing, revoked": ((container("t.1", [0], reach=[], visible=[0]), use("t.1", 0)), {}),
    "computing, on part": ((container("t.1", [0, 1], reach=[]), use("t.1", 0)), {}),
    "victim": ((container("t.1", [0], reach=[]), use(None, 0)), {}),
    "toolkit-ignores-swarm": (STRAY, {"toolkit": BAD_TOOLKIT}),
    "driver-mismatch": (STRAY, {"driver_mismatch": True}),
    "privileged": (stray(privileged=True), {}),
    "double-booked": ((*STRAY, container("u.1", [1])), {}),
    "gpu-fault": (STRAY, {"lost": (1,)}),
    "no-gpu-for-replacement": ((*STRAY, *HOLDERS), {"lost": (1,), "engine": GATED}),
    "no-gpu-for-replacement, a task waits": (STRAY, {"waiting": (WAITER,), "engine": GATED}),
    "no-gpu-for-replacement, blind": (STRAY, {"inventory_problem": "is empty", "engine": GATED}),
    "start-failing": (STRAY, {"failed_starts": (FailedStart("c", "t.2", "t", 0, "No."),)}),
    "state-unreadable": (STRAY, {"ledger": None}),
    "state-unreadable, the pause": (STRAY, {"gaps": (SourceFailure("state", "No.", "Fix."),)}),
    "breaker": (STRAY, {"ledger": Ledger(breaker=Breaker(0, "old.1", None))}),
    "already-tried": (STRAY, {"ledger": Ledger((action("t.1"),))}),
    "service-budget": (STRAY, {"ledger": Ledger((action("t.9"),) * 3)}),
    "service-budget, clock set back": (STRAY, {"ledger": Ledger((action("t.9", NOW * 9),) * 3)}),
    "node-budget": (STRAY, {"ledger": Ledger((action(),) * 10)}),
}


@pytest.mark.parametrize("name", HOLDS)
def test_holds(name):
    things, fields = HOLDS[name]
    assert rules(*things, **fields) == {"t.1": ("hold", name.partition(",")[0])}


def test_what_does_not_hold():
    replaced = {"t.1": ("replace", "drift")}
    assert rules(container("t.1", [0], reach=[], visible=[0])) == replaced
    assert rules(*stray(service=""), respond={"plain_containers": True}) == replaced
    assert rules(*STRAY, ledger=Ledger((action("t.9", NOW - 3600),) * 10)) == replaced
    assert rules(*STRAY, *HOLDERS[:2], lost=(1,), engine=GATED) == replaced
    assert rules(*STRAY, ledger=Ledger((action("other.1"),) * 3)) == replaced


def test_a_container_that_has_become_exempt_is_left_alone():
    cases = [Case(finding, 30) for finding in judge(*STRAY).findings]
    exempt = judge(
        *stray(labels={"team": "ops"}), settings={"verify": {"exempt": [{"label": "team"}]}}
    )
    (decision,) = decide(exempt, cases, Ledger(), config(), NOW)
    assert (decision.step, decision.rule) == ("hold", "exempt")


def test_grace_and_doubt():
    assert rules(*STRAY, lasted=29) == {"t.1": ("wait", "grace")}
    assert rules(*STRAY, lasted=None) == {"t.1": ("hold", "unknown")}


def test_a_job_that_lets_go_of_its_gpu_for_a_moment_gets_a_new_grace():
    found = open_findings.advance({}, judge(*STRAY, use("t.1", 1)), 0).open
    found = open_findings.advance(found, judge(*STRAY), 500).open
    for now, step in ((529, "wait"), (530, "replace")):
        cases = [entry.as_case(now) for entry in found.values()]
        assert decide(judge(*STRAY), cases, Ledger(), config(), NOW)[0].step == step


def test_one_at_a_time():
    both = (*STRAY, container("t.2", [2], reach=[]))
    assert sorted(rules(*both).values()) == [("replace", "drift"), ("wait", "one-at-a-time")]
    waiting = rules(*both, ledger=Ledger((action(outcome="pending"),)))
    assert set(waiting.values()) == {("wait", "one-at-a-time")}


def test_the_preview_says_who_goes_once_the_node_is_fixed():
    (decision,) = preview(judge(*PILE_UP, toolkit=BAD_TOOLKIT), config())
    assert (decision.finding.task, decision.until_fixed) == ("train.2", True)
    assert "1.19.0" in decision.fix
    assert preview(judge(*PILE_UP, pause=Pause(0)), config())[0].step == "replace"


def successor(**fields):
    return container("new", [0], task="t.1", service="t", **fields)


def review(ledger, *things, now=NOW, **fields):
    return ledger_rules.review(ledger, judge(*things, **fields), config().respond, now)


@pytest.mark.parametrize(
    ("things", "fields", "outcomes"),
    [
        ([successor()], {}, ["pending", "healthy", "healthy"]),
        ([successor(reach=[0, 1])], {}, ["drifted"] * 3),
        ([successor(reach=None)], {}, ["pending"] * 3),
        ([], {"containers": None}, ["pending"] * 3),
        ([], {}, ["pending", "pending", "not-seen"]),
        (STRAY, {}, ["pending", "pending", "not-seen"]),
    ],
    ids=["healthy", "drifts", "unknown", "no docker", "elsewhere", "will not die"],
)
def test_the_verdict_on_a_replacement(things, fields, outcomes):
    ledger = Ledger((action("t.1", NOW, "pending"),))
    for elapsed, outcome in zip((1, 31, 120), outcomes, strict=True):
        ledger = review(ledger, *things, now=NOW + elapsed, **fields)
        assert (ledger.actions[0].outcome, bool(ledger.breaker)) == (outcome, outcome == "drifted")


@pytest.mark.parametrize(("things", "outcome"), [([successor()], "healthy"), ([], "not-seen")])
def test_a_clock_that_is_set_back_does_not_put_off_the_verdict(things, outcome):
    ledger = Ledger((action("t.1", NOW, "pending"),))
    for now in (NOW + 1, NOW - 3600, NOW - 3600 + 31):
        ledger = review(ledger, *things, now=now)
    assert ledger.actions[0].outcome == outcome


def test_a_restart_is_not_given_up_while_the_container_still_stops():
    restart = Replacement(NOW, "", "plain", id_of("plain"), pid_of("plain"), "wrong-gpu", "pending")
    stopping = container("plain", [0], told_to_stop=True)
    assert review(Ledger((restart,)), stopping, now=NOW + 600).actions == (restart,)


def test_the_breaker_alerts_until_the_node_changes():
    tripped = review(Ledger((action("t.1", NOW, "pending"),)), successor(reach=[]))
    assert [finding.code for finding in judge(ledger=tripped).findings] == ["breaker-open"]
    assert review(tripped, now=NOW * 100).breaker
    assert review(tripped, toolkit=None).breaker
    assert not review(tripped, toolkit=replace(GOOD_TOOLKIT, version="1.20.0")).breaker


def test_old_actions_are_dropped_but_never_from_the_budget():
    ledger = review(Ledger((action(at=0),) * 30 + (action(),) * 20))
    assert ledger.actions == (action(),) * 20


steps = st.lists(
    st.tuples(snapshots(generations=4), st.sampled_from([1, 40, 200]), st.booleans()),
    min_size=5,
    max_size=25,
)


def test_no_sequence_of_snapshots_does_harm():
    budget = {"per_service": 1, "per_node": 2, "window": 1000}
    codes = ["wrong-gpu", "unreachable", "over-exposed", "double-booked"]
    policy = config(respond={"grace": 0, "codes": codes, "budget": budget})
    total = []

    @settings(max_examples=120)
    @given(steps)
    def play(sequence):
        ledger, found, now, kills = Ledger(), {}, 0, []
        for seen, elapsed, reset in sequence:
            now += elapsed
            assessment = assess(seen, policy)
            found = open_findings.advance(found, assessment, now).open
            ledger = ledger_rules.review(ledger, assessment, policy.respond, now)
            ledger = replace(ledger, breaker=None) if reset else ledger
            cases = [f.as_case(now) for f in found.values()]
            decisions = decide(assessment, cases, ledger, policy, now)
            chosen = [d.finding for d in decisions if d.step == "replace"]
            assert len(chosen) <= 1
            for finding in chosen:
                target = assessment.workload(finding.container)
                assert_fair(target, seen)
                assert not ledger.breaker
                ledger = ledger_rules.record(ledger, target.container, finding.code, now)
                kills.append((now, target.container.service))
                recent = [service for at, service in kills if at > now - 1000]
                assert len(recent) <= 2
                assert len(recent) == len(set(recent))
        total.extend(kills)

    play()
    assert len(total) > 20, "the sequences must reach the case that they are about"


def assert_fair(target, seen):
    """Worked out from the raw snapshot, not from what the rules made of it."""
    me, own = target.container, set(target.assigned)
    live = {"", *(c.id for c in seen.containers if c.state != "stopping")}
    mine = {u.gpu for u in seen.uses if u.container == me.id}
    theirs = {u.gpu for u in seen.uses if u.container != me.id and u.container in live}
    assert not (mine <= own and own & theirs), "a victim"
    assert not own <= mine, "computing on all its GPUs"
    assert me.access is not None
    assert own <= set(seen.use_known)
    assert (bool(me.service), me.state) == (True, "running")
    assert seen.toolkit == GOOD_TOOLKIT
