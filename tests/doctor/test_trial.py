"""What `doctor --try` asks for, and how it judges what comes of that."""

from dataclasses import replace

import pytest

from agent.allocation.formats import RUNTIME_NAME, Claim
from agent.doctor.records import CudaTrial, NotStarted, Started, TrialRequest, UvmMajors
from agent.doctor.rules import trial
from agent.model.diagnosis import Diagnosis, Fault, Remedy
from agent.model.health import CudaOutcome
from agent.model.snapshot import SourceFailure
from rig.scenes import (
    BAD_TOOLKIT,
    BIG,
    ENGINE,
    GONE,
    GPUS,
    KIND,
    SMALL,
    SPLIT,
    VARIABLE,
    A,
    B,
    config,
    container,
    having,
    snapshot,
)

GATED = replace(ENGINE, default_runtime=RUNTIME_NAME)
CLEAN = Diagnosis("node-1", (), ())
ASK = TrialRequest(VARIABLE, A)


def offering(*entries, engine=ENGINE):
    return {"engine": replace(engine, resources=entries)}


@pytest.mark.parametrize(
    ("node", "leased", "expected"),
    [
        pytest.param(snapshot(), [], [f"{VARIABLE}={A}"], id="one of a kind"),
        pytest.param(snapshot(container("a.1", [0])), [], [f"{VARIABLE}={B}"], id="a free one"),
        pytest.param(snapshot(lost=(0,)), [], [f"{VARIABLE}={B}"], id="a healthy one"),
        pytest.param(
            snapshot(container("a.1", [0, 1, 2, 3])), [], [f"{VARIABLE}={A}"], id="all are held"
        ),
        pytest.param(
            snapshot(**offering(f"big={A}", "ssd=fast", f"small={B}")),
            [],
            [f"DOCKER_RESOURCE_BIG={A}", f"DOCKER_RESOURCE_SMALL={B}"],
            id="kinds",
        ),
        pytest.param(
            snapshot(**having(GPUS, [f"{A}::0", f"{A}::1"])),
            [],
            [f"{VARIABLE}={A}::0"],
            id="shares",
        ),
        pytest.param(
            snapshot(**having(SPLIT, [BIG.uuid, SMALL.uuid, B, GONE])),
            [],
            [f"{VARIABLE}={value}" for value in (BIG.uuid, B, GONE)],
            id="MIG, whole and stale",
        ),
        pytest.param(snapshot(**offering(f"{KIND}=4")), [], [f"{VARIABLE}=1"], id="a count"),
        pytest.param(snapshot(**offering(engine=GATED)), [A], ["GPU_LEASE=1"], id="leases alone"),
        pytest.param(snapshot(**offering()), [A], [], id="leases without the gate"),
        pytest.param(snapshot(engine=GATED), [A], [f"{VARIABLE}={A}"], id="leased after a restart"),
        pytest.param(snapshot(engine=None), [], [], id="no dockerd"),
    ],
)
def test_what_is_asked_for(node, leased, expected):
    settings = config(gpus={"lease": leased})
    assert list(map(str, trial.requests_to_try(node, settings))) == expected
    assert (trial.obstacle(node, settings) is None) == bool(expected)


def ran(assigned=(0,), **fields):
    cuda = CudaTrial(CudaOutcome("ok"), UvmMajors(509, 509, 509), has_libcuda=True)
    return Started(container("trial", assigned, runtime="nvidia", **fields), cuda)


def judged(outcome, before=CLEAN, **fields):
    return trial.with_outcomes(before, {ASK: outcome}, snapshot(**fields))


@pytest.mark.parametrize(
    ("outcome", "fields", "verdict", "words"),
    [
        (ran(), {}, "ok", "was given GPU 0, and reached it and no other"),
        (ran(reach=[1], claim=Claim("trial", (B,))), {}, "ok", "was given GPU 1, and"),
        (ran(reach=[0, 1]), {}, "faults", "but reached GPUs 0 and 1"),
        (ran(reach=[0, 1]), {"toolkit": BAD_TOOLKIT}, "faults", "cause is toolkit-ignores-swarm"),
        (ran(reach=[1]), {}, "faults", "but reached GPU 1"),
        (ran(reach=[], visible=[0]), {}, "faults", "but reached no GPU"),
        (ran("1", reach=[1]), {}, "faults", "names no GPU of this node"),
        (ran(reach=None), {}, "unknown", "cannot be traced"),
        (ran(), {"gpus": (), "gpus_complete": False}, "unknown", "cannot be traced"),
        (SourceFailure("docker", "No space left.", "Make room."), {}, "unknown", "No space left."),
        (NotStarted('exec: "sleep": permission denied'), {}, "unknown", "`sleep` did not run"),
        (NotStarted("OCI runtime create failed: odd: unknown"), {}, "faults", "not start: odd."),
    ],
)
def test_how_a_trial_is_judged(outcome, fields, verdict, words):
    diagnosis = judged(outcome, **fields)
    (said,) = (*diagnosis.notes, *(fault.message for fault in diagnosis.faults))
    assert (diagnosis.verdict, words in said) == (verdict, True), said
    assert all(diagnosis.steps_for(fault) for fault in diagnosis.faults)
    assert diagnosis.trial == {"ok": "passed", "faults": "failed", "unknown": "unknown"}[verdict]


@pytest.mark.parametrize(
    ("fields", "result"), [(offering(), "nothing-to-try"), ({"engine": None}, "unknown")]
)
def test_only_a_dockerd_that_answers_can_have_nothing_to_try(fields, result):
    node = snapshot(**fields)
    assert trial.with_obstacle(CLEAN, trial.obstacle(node, config()), node).trial == result


@pytest.mark.parametrize(
    ("other", "result"), [(NotStarted("odd"), "failed"), (ran(reach=None), "unknown")]
)
def test_the_worst_of_several_trials_counts(other, result):
    for first, second in ((ran(), other), (other, ran())):
        asked = {ASK: first, TrialRequest("KIND_2", A): second}
        assert trial.with_outcomes(CLEAN, asked, snapshot()).trial == result


def having_fault(code):
    remedy = Remedy("generate-cdi-spec", "Mend it.")
    return Diagnosis("node-1", (Fault(code, "Bad.", "", (), (remedy,)),), (remedy,))


@pytest.mark.parametrize(
    ("error", "before", "number", "words"),
    [
        ("unresolvable CDI devices", having_fault("cdi-name-missing"), 1, "Mend it."),
        ("/usr/bin/nvidia-ctk: no such file", having_fault("live-restore"), 2, "Reinstall"),
        ("unknown device", having_fault("stale-uuid"), 2, "Once the steps above are done"),
        ("unknown device", CLEAN, 1, "do not explain this"),
        ("odd", CLEAN, 1, "do not explain this"),
    ],
)
def test_a_failure_leads_to_one_step_that_is_not_doctor_again(error, before, number, words):
    diagnosis = judged(NotStarted(error), before)
    assert diagnosis.faults[-1].code == "trial-failed"
    assert list(diagnosis.steps_for(diagnosis.faults[-1])) == [number]
    assert (len(diagnosis.steps), words in diagnosis.steps[-1].text) == (number, True)


def test_a_pass_hides_no_failure_and_each_code_stands_once():
    outcomes = [NotStarted("first"), ran(), NotStarted("second")]
    asked = {TrialRequest(f"KIND_{n}", A): outcome for n, outcome in enumerate(outcomes)}
    diagnosis = trial.with_outcomes(CLEAN, asked, snapshot())
    (fault,) = diagnosis.faults
    assert ("first" in fault.message, "second" in fault.message) == (True, True)
    assert (len(diagnosis.notes), len(diagnosis.steps)) == (1, 1)
