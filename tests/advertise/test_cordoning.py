"""Cordons: which GPU a name means, what a cordon covers, and when it ends."""

from dataclasses import replace

import pytest

from agent.advertise.rules import cordoning
from agent.advertise.rules.cordoning import GpuEvidence
from agent.advertise.rules.inventory import inventory
from agent.allocation.allocate import allocate
from agent.allocation.formats import Claim
from agent.allocation.request import RefusedError, parse_request
from agent.gpus.health import cordoned_gpus, in_force
from agent.model.stored import FAILED_PROBE, Cordon, Cordons, KnownCards, Xid
from agent.respond.rules.policy import preview
from agent.status.remarks import remarks_on
from agent.util.errors import AgentError
from agent.verify.gpu_status import gpu_statuses
from rig.scenes import (
    BIG,
    GONE,
    GPUS,
    SMALL,
    SPLIT,
    UNDER_WSL,
    UUIDS,
    VARIABLE,
    A,
    B,
    C,
    D,
    config,
    container,
    having,
    judge,
    snapshot,
)
from tests.advertise.test_gate import GATED, ON

SILENT = {"gpus": (), "gpus_complete": False}
NEVER_SEEN = {"gpus": GPUS[1:], "gpus_complete": False, "lost": (0,)}
MIG_INVENTORY = inventory(judge(**having(SPLIT)), ON)


def on(name, **fields):
    return cordoning.cordon_for(name, "", GpuEvidence(snapshot(**fields)))


NAMES = {
    "an index": ("1", GpuEvidence(snapshot()), B),
    "a short UUID": (f" {B[:12].upper()}", GpuEvidence(snapshot()), B),
    "an instance": ("0:1", GpuEvidence(snapshot(**having(SPLIT))), SMALL.uuid),
    "a board": ("0", GpuEvidence(snapshot(**having(SPLIT))), A),
    "remembered": ("2", GpuEvidence(snapshot(**SILENT), remembered=GPUS), C),
    "in the inventory": ("0:1", GpuEvidence(snapshot(**SILENT), (), MIG_INVENTORY), SMALL.uuid),
    "a board in the inventory": ("0", GpuEvidence(snapshot(**SILENT), (), MIG_INVENTORY), A),
    "only advertised": (D, GpuEvidence(snapshot(**SILENT)), D),
    "the one that is lost": ("0", GpuEvidence(snapshot(**NEVER_SEEN)), A),
    "failed its probe": (
        GONE,
        GpuEvidence(snapshot(), cards=KnownCards({"0000:90:00.0": GONE})),
        GONE,
    ),
}


@pytest.mark.parametrize(("name", "seen", "uuid"), NAMES.values(), ids=NAMES)
def test_which_gpu_is_meant(name, seen, uuid):
    assert cordoning.cordon_for(name, "", seen).gpu == uuid


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        *((name, GpuEvidence(snapshot())) for name in ("4", "0:0", "", "GPU-", GONE)),
        ("0", GpuEvidence(snapshot(gpus=GPUS[2:], gpus_complete=False, lost=(0, 1)))),
        ("3", GpuEvidence(snapshot(**having(GPUS[:3])), remembered=GPUS)),
    ],
)
def test_a_name_is_never_guessed(name, seen):
    with pytest.raises(AgentError, match="No GPU here"):
        cordoning.cordon_for(name, "", seen)


def test_a_second_cordon_changes_only_the_reason():
    first = Cordons((replace(on("0"), reason="fan", since=5),))
    assert cordoning.with_cordon(first, on("0")) == first
    (second,) = cordoning.with_cordon(first, replace(on("0"), reason="ECC")).cordons
    assert (second.reason, second.since) == ("ECC", 5)
    with pytest.raises(AgentError, match="longer than 200"):
        cordoning.cordon_for("0", "x" * 201, GpuEvidence(snapshot()))


def test_a_board_covers_its_instances_and_lifts_with_them():
    board, instance = on("0", **having(SPLIT)), on("0:1", **having(SPLIT))
    seen = snapshot(**having(SPLIT), cordons=(board, instance))
    assert set(cordoned_gpus(seen)) == {A, *(gpu.uuid for gpu in SPLIT[:3])}
    assert cordoning.to_lift("0", GpuEvidence(seen)) == (board, instance)
    assert cordoning.to_lift("1", GpuEvidence(seen)) == ()
    with pytest.raises(AgentError, match="cordoned as a whole"):
        cordoning.to_lift("0:1", GpuEvidence(seen))


@pytest.mark.parametrize(
    ("gpus", "slots"),
    [
        (GPUS[1:], [GPUS[0].bus_id]),
        ((), [GPUS[0].bus_id]),
        ((replace(GPUS[0], uuid=GONE),), []),
        ((replace(GPUS[0], uuid=GONE), replace(GPUS[1], uuid=A)), [GPUS[1].bus_id]),
    ],
    ids=["lost", "no driver", "swapped", "moved"],
)
def test_only_a_swap_ends_a_cordon(gpus, slots):
    assert [each.bus_id for each in in_force(Cordons((on("0"),)), gpus).cordons] == slots


def given(environment, node, cordoned, **holders):
    return allocate(parse_request(environment, VARIABLE), node, holders, cordoned=cordoned).gpus


def test_the_gate_hands_it_to_nobody():
    assert given({VARIABLE: A}, inventory(judge(), ON), {A, B, C}) == (D,)
    for_lease = inventory(judge(engine=None, configured=()), config(gpus={"lease": "all"}))
    assert given({"GPU_LEASE": "1"}, for_lease, {A, B, D}) == (C,)
    on_wsl = inventory(judge(**having(UNDER_WSL, ["all"]), wsl=True), ON)
    for environment, node in [
        ({VARIABLE: A[:12]}, None),
        ({VARIABLE: BIG.uuid}, MIG_INVENTORY),
        ({VARIABLE: "all"}, on_wsl),
        ({"GPU_LEASE": "1", "GPU_LEASE_NAME": "x"}, for_lease),
    ]:
        with pytest.raises(RefusedError, match="is cordoned"):
            given(
                environment,
                node,
                {A},
                x=Claim("lease", (A,), name="x") if node is for_lease else Claim("monitor"),
            )


PROBE = Xid("0000:90:00.0", FAILED_PROBE, 1, gpu=GONE)


@pytest.mark.parametrize(
    ("fields", "cordon", "severity"),
    [
        ({"lost": (0,)}, on("0"), "info"),
        ({"lost": (0,)}, on("1"), "critical"),
        (NEVER_SEEN, on(A, **NEVER_SEEN), "info"),
        ({"xids": (PROBE,)}, Cordon(GONE, GONE), "info"),
        (having(SPLIT, lost=(0,)), on("0", **having(SPLIT)), "info"),
        (having(SPLIT, lost=(0,)), on("0:1", **having(SPLIT)), "critical"),
    ],
)
def test_its_own_fault_is_acknowledged(fields, cordon, severity):
    findings = judge(**fields, cordons=(cordon,)).findings
    assert [f.severity for f in findings if f.code == "gpu-fault"] == [severity]


def test_no_task_is_killed_for_a_replacement_that_a_cordon_would_stop():
    task = container("t.1", [0], reach=[])

    def rule(cordoned, **fields):
        seen = judge(task, cordons=tuple(map(on, cordoned)), **fields)
        return preview(seen, ON)[0].rule

    assert (rule([]), rule([A])) == ("drift", "cordoned")
    assert (rule([A], engine=GATED), rule(UUIDS, engine=GATED)) == (
        "drift",
        "no-gpu-for-replacement",
    )


def test_the_inventory_is_written_only_if_it_does_not_lead_the_gate_to_the_cordons():
    seen, current = judge(engine=GATED), inventory(judge(), ON)
    assert cordoning.inventory_for_gate(seen, ON, current) is None
    assert cordoning.inventory_for_gate(judge(), ON, None) is None
    blind = judge(engine=GATED, **SILENT)
    for assessment, published in ((seen, None), (blind, current._replace(state=""))):
        assert cordoning.inventory_for_gate(assessment, ON, published) == current


def test_status_shows_it_before_a_fault_and_warns_if_nothing_enforces_it():
    cordons = (replace(on("0"), reason="fan"), Cordon(GONE, GONE, "1"))
    seen = judge(lost=(0,), cordons=cordons, taken_at=60)
    assert [each.state for each in gpu_statuses(seen, ON).values()][:2] == ["cordoned", "free"]
    *each, warning = (text for label, text in remarks_on(seen, ()) if label == "cordon")
    assert each == [f"GPU 0 ({A[:12]}), for 1m: fan", f"{GONE[:12]}, for 1m: no reason was given"]
    assert "Swarm can still book" in warning
