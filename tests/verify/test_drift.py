from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.model.snapshot import Access, SourceFailure
from agent.verify.assess import assess
from rig.scenes import (
    ADVERTISED,
    BAD_TOOLKIT,
    GONE,
    GPUS,
    PILE_UP,
    UUIDS,
    A,
    B,
    config,
    container,
    id_of,
    judge,
    pid_of,
    use,
)
from tests.strategies import snapshots

TASK = container("t.1", [0])


def summary(assessment):
    return [
        (f.code, f.severity, f.task, [UUIDS.index(gpu) for gpu in f.gpus])
        for f in assessment.findings
    ]


CASES = {
    "healthy": ([TASK, use("t.1", 0), container("web")], []),
    "idle task": ([TASK], []),
    "pile-up": (
        PILE_UP,
        [
            ("wrong-gpu", "critical", "train.2", [0]),
            ("over-exposed", "warning", "train.1", [1]),
            ("over-exposed", "warning", "train.2", [0]),
        ],
    ),
    "never injected": (
        [container("t.1", [0, 1], reach=[1])],
        [("unreachable", "critical", "t.1", [0])],
    ),
    "revoked": (
        [container("t.1", [0], reach=[], visible=[0])],
        [("unreachable", "critical", "t.1", [0])],
    ),
    "a node that the cgroup denies is no exposure": ([container("t.1", [0], visible=[0, 1])], []),
    "double booking blames the later task": (
        [container("new.1", [2], started_at="2"), container("old.1", [2], started_at="1")],
        [("double-booked", "critical", "new.1", [2])],
    ),
    "a stopping task holds nothing": (
        [TASK, container("old.1", [0], reach=None, state="stopping"), use("old.1", 1)],
        [],
    ),
    "a paused task cannot be asked": (
        [container("t.1", [0], access=Access((3,), None), state="paused")],
        [],
    ),
    "a pause hides no wrong nodes": (
        [container("t.1", [0], access=Access((2, 3), None), state="paused")],
        [("evidence-missing", "warning", "", [])],
    ),
    "a paused task still holds its GPU": (
        [container("p.1", [0], reach=None, state="paused"), TASK],
        [("double-booked", "critical", "t.1", [0])],
    ),
    "reach without a reservation": ([container("plain", reach=[0, 1])], []),
    "use of a free GPU": (
        [container("plain", reach=[1]), use("plain", 1)],
        [("unreserved-use", "warning", "plain", [1])],
    ),
    "use of an assigned GPU": (
        [TASK, container("plain", reach=[0]), use("plain", 0)],
        [("unreserved-use", "critical", "plain", [0])],
    ),
    "a host process": ([TASK, use(None, 0)], [("unreserved-use", "critical", "", [0])]),
    "Xorg and the MPS server": (
        [TASK, use(None, 0, "Xorg"), use(None, 0, "nvidia-cuda-mps")],
        [],
    ),
    "an MPS server in a task, which serves its neighbour too": (
        [TASK, container("u.1", [1]), use("t.1", 1, "nvidia-cuda-mps"), use("u.1", 1)],
        [],
    ),
    "an MPS client on the wrong GPU": (
        [TASK, use(None, 1, "nvidia-cuda-mps"), use("t.1", 1)],
        [("wrong-gpu", "critical", "t.1", [1])],
    ),
    "the DCGM exporter": (
        [TASK, container("x", image="nvidia/dcgm-exporter:4@sha256:0", reach=[0]), use("x", 0)],
        [],
    ),
    "Xorg in a task is that task's use": (
        [container("t.1", [0], reach=None), use("t.1", 1, "Xorg")],
        [("wrong-gpu", "critical", "t.1", [1])],
    ),
    "a count": (
        [container("t.1", "1", reach=[0, 1]), use("t.1", 0)],
        [("invalid-assignment", "warning", "t.1", [])],
    ),
    "a short UUID": (
        [container("t.1", A[:12], reach=[0])],
        [("invalid-assignment", "warning", "t.1", [0])],
    ),
    "an unknown UUID": ([container("t.1", GONE)], [("invalid-assignment", "warning", "t.1", [])]),
    "upper case, spaces and repeats": ([container("t.1", f"{A.upper()}, {A}", reach=[0])], []),
    "another kind's count": ([container("t.1", resources={"DOCKER_RESOURCE_VRAM": "8"})], []),
    "a GPU under an earlier kind": (
        [container("t.1", reach=[], resources={"DOCKER_RESOURCE_GPU": B})],
        [("unreachable", "critical", "t.1", [1])],
    ),
    "an unknown MIG instance": (
        [container("t.1", "MIG-1234", reach=[0]), use("t.1", 0)],
        [("invalid-assignment", "warning", "t.1", [])],
    ),
}


@pytest.mark.parametrize(("things", "expected"), CASES.values(), ids=CASES)
def test_findings(things, expected):
    assert summary(judge(*things)) == expected


def test_a_finding_names_everyone_and_the_real_fix():
    assessment = judge(*PILE_UP, toolkit=BAD_TOOLKIT)
    finding = assessment.findings[0]
    assert (finding.service, finding.container) == ("train", id_of("train.2"))
    assert (finding.pids, finding.victims) == ((pid_of("train.2"),), (id_of("train.1"),))
    assert finding.message == (
        f"train.2 ({id_of('train.2')[:12]}) was assigned GPU 1 but uses GPU 0 "
        f"(PID {pid_of('train.2')}). Victim: train.1 ({id_of('train.1')[:12]})."
    )
    assert "Upgrade the toolkit to 1.19.0" in finding.fix
    assert assessment.victims == {id_of("train.1")}


def test_tasks_that_swapped_gpus_are_not_victims():
    swapped = judge(TASK, container("u.1", [1]), use("t.1", 1), use("u.1", 0))
    assert swapped.victims == set()


def test_an_excluded_gpu_is_free_for_other_uses():
    assert judge(use(None, 1), settings={"gpus": {"exclude": [B]}}).findings == ()


def test_a_gap_about_an_exempt_container_is_no_finding():
    failures = (SourceFailure("access", "No /dev.", "Fix.", TASK.id),)
    assert judge(TASK, gaps=failures).verdict == "unknown"
    assert (
        judge(TASK, gaps=failures, settings={"verify": {"exempt": [{"service": "t"}]}}).verdict
        == "ok"
    )


def test_allow_reports_only_use_of_an_assigned_gpu():
    allow = {"verify": {"unreserved": "allow"}}
    found = judge(TASK, use(None, 0), use(None, 1), use(None, 2, "other"), settings=allow)
    assert summary(found) == [("unreserved-use", "critical", "", [0])]


@pytest.mark.parametrize(
    ("rule", "exempt"),
    [
        ({"service": "mon*"}, True),
        ({"service": "mon"}, False),
        ({"image": "hub:5000/team/tool"}, True),
        ({"image": "*/tool:v*"}, True),
        ({"image": "tool"}, False),
        ({"label": "team"}, True),
        ({"label": "team=o*"}, True),
        ({"label": "team=ml"}, False),
        ({"process": "a-very-long-pro*"}, True),
        ({"process": "a-very-long-process-name"}, True),
        ({"process": "a-very"}, False),
    ],
)
def test_exemptions(rule, exempt):
    tool = container("monitor.1", image="hub:5000/team/tool:v1@sha256:1", labels={"team": "ops"})
    uses = use("monitor.1", 0, "a-very-long-pro")
    found = judge(TASK, tool, uses, settings={"verify": {"exempt": [rule]}})
    assert (found.verdict, bool(found.victims)) == (("ok", False) if exempt else ("drift", True))


@pytest.mark.parametrize(
    ("configured", "pending"),
    [
        (ADVERTISED[::-1], False),
        ((*ADVERTISED, "VRAM=8"), False),
        (ADVERTISED[1:], True),
        ((*ADVERTISED, f"NVIDIA-GPU={GONE}"), True),
        (None, False),
    ],
)
def test_restart_pending(configured, pending):
    codes = [finding.code for finding in judge(configured=configured).findings]
    assert codes == ["restart-pending"] * pending


def test_missing_evidence_is_unknown_unless_there_is_drift():
    blind = {
        "gaps": (SourceFailure("nvml", "No.", "Fix."),),
        "use_known": (),
        "gpus_complete": False,
    }
    assert judge(TASK, **blind).verdict == "unknown"
    assert judge(TASK, **blind).workloads[0].used is None
    assert judge(container("t.1", [0], reach=[0, 1]), **blind).verdict == "drift"


def test_a_gpu_that_did_not_answer_makes_no_assignment_invalid():
    found = judge(TASK, gpus=GPUS[1:], gpus_complete=False)
    assert (found.findings, found.workloads[0].reachable) == ((), None)


def test_without_docker_no_process_is_blamed():
    assert judge(use(None, 0), containers=None, engine=None).findings == ()


@given(st.permutations(range(4)), st.lists(st.booleans(), min_size=4, max_size=4))
def test_tasks_that_keep_to_their_gpus_raise_nothing(order, busy):
    tasks = [container(f"t.{gpu}", [gpu]) for gpu in order]
    uses = [use(f"t.{gpu}", gpu) for gpu in order if busy[gpu]]
    assert judge(*tasks, *uses).findings == ()


@given(snapshots())
def test_losing_evidence_never_adds_a_finding(seen):
    blind = replace(
        seen,
        uses=(),
        use_known=(),
        gpus_complete=False,
        containers=tuple(replace(each, access=None) for each in seen.containers),
    )
    keys = [{f.key for f in assess(view, config()).findings} for view in (blind, seen)]
    assert keys[0] <= keys[1]


@given(snapshots())
def test_keys_are_unique_and_no_victim_is_an_offender(seen):
    assessment = assess(seen, config())
    keys = [finding.key for finding in assessment.findings]
    assert len(keys) == len(set(keys))
    offenders = {f.container for f in assessment.findings if f.code == "wrong-gpu"}
    assert not offenders & assessment.victims
