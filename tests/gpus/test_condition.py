"""What readings make of a card, beyond the public cases: the edges of each rule, and time."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.advertise.rules import inventory
from agent.gpus import condition, cuda
from agent.gpus.health import faulty_gpus, health_of
from agent.gpus.symptoms import RULES
from agent.model.health import CudaOutcome, Health, Overruled, Repairs, Signals
from agent.model.stored import Cordon, Xid
from agent.verify.assess import assess
from agent.verify.gpu_status import testable_gpus as find_testable
from rig.scenes import (
    BIG,
    GPUS,
    SPLIT,
    UUIDS,
    A,
    B,
    config,
    container,
    having,
    id_of,
    snapshot,
    use,
)

GIB, DAY = 2**30, 86400
BUSY = {"utilization": 99, "clock_reasons": 0, "mhz": 1900, "max_mhz": 1980}
LANES = BUSY | {"pcie_max_width": 16, "pcie_max_generation": 4}
HOT, BRAKED = Signals(clock_reasons=0x48), Signals(clock_reasons=0x88)


def after(*readings, peer=None, name=None, uptime=DAY, things=(), **fields):
    """The node after GPU 0 has given these readings, and GPU 1 has each time given `peer`."""
    gpus = tuple(replace(gpu, name=name or gpu.name) for gpu in fields.pop("gpus", GPUS))
    cards = {}
    for reading in readings:
        signals = {A: reading, B: peer or Signals()}
        cards = condition.advance(cards, gpus, signals, uptime=uptime)
    health = Health(cards, fields.pop("cuda", {}))
    return snapshot(*things, gpus=gpus, signals=signals, health=health, **fields)


def findings(node):
    return [f for f in assess(node, config()).findings if f.code.startswith("gpu-")]


def said(node):
    return [(finding.code, finding.cause) for finding in findings(node)]


@pytest.mark.parametrize(
    ("signals", "cause", "cure"),
    [
        ({"remapped_rows": Repairs(0, 8, True, True), "ecc_errors": 3}, "remap-failed", "return"),
        ({"is_unrepairable": True}, "remap-failed", "return"),
        ({"retired_pages": Repairs(60, 3)}, "remap-failed", "return"),
        ({"is_sram_worn": True}, "ecc-uncorrectable", "return"),
        ({"ecc_errors": 1, "recovery_action": 1}, "ecc-uncorrectable", "nvidia-smi -r -i 0"),
        ({"ecc_errors": 1, "recovery_action": 2}, "reset-required", "Drain the node and reboot"),
        ({"retired_pages": Repairs(0, 1, True)}, "reset-required", "nvidia-smi -r"),
        ({"retired_pages": Repairs(None, None, True)}, "reset-required", "nvidia-smi -r"),
        ({"recovery_action": 4}, "reset-required", "nvidia-smi -r"),
        ({"recovery_action": 7}, "reset-required", "reboot"),
        ({"wants_reset": True}, "reset-required", "nvidia-smi -r"),
        ({"fabric_state": 1}, "fabric-not-ready", "fabricmanager"),
        ({"fabric_state": 3, "fabric_status": 999}, "fabric-not-ready", "fabricmanager"),
        ({"is_unlicensed": True, "clock_reasons": 0x80}, "unlicensed", "gridd"),
    ],
)
def test_a_fault_counts_at_once_and_ends_with_its_reading(signals, cause, cure):
    node = after(Signals(**signals))
    (finding,) = findings(node)
    assert (finding.code, finding.cause, finding.severity) == ("gpu-fault", cause, "critical")
    assert cure in finding.fix
    assert faulty_gpus(node) == [A]
    assert findings(after(Signals(**signals), Signals())) == []


@pytest.mark.parametrize(
    ("signals", "cause"),
    [
        (BUSY | {"clock_reasons": 0x8, "mhz": 300}, "power-brake"),
        ({"clock_reasons": 0xC8}, "power-brake"),
        (BUSY | {"clock_reasons": 0x24}, "thermal-slowdown"),
        (LANES | {"pcie_width": 2}, "pcie-narrow"),
        (BUSY | {"mhz": 210}, "clock-stuck"),
        ({"unlisted_bytes": 5 * GIB}, "memory-unaccounted"),
    ],
)
def test_a_degraded_gpu_counts_after_five_readings_in_a_row(signals, cause):
    bad, good = Signals(**signals), Signals(**LANES, pcie_width=None)
    assert said(after(*[bad] * 4, good, *[bad] * 4)) == []
    node = after(*[bad] * 5)
    assert (said(node), faulty_gpus(node)) == ([("gpu-degraded", cause)], [])
    assert said(after(*[bad] * 5, good)) == []


@pytest.mark.parametrize(
    ("signals", "name"),
    [
        ({"remapped_rows": Repairs(2, 0, pending=True)}, None),
        ({"retired_pages": Repairs(40, 2)}, None),
        ({"recovery_action": 3}, None),
        ({"recovery_action": 5}, None),
        ({"fabric_state": 0, "fabric_status": 3}, None),
        ({"fabric_state": 3, "fabric_status": 3}, None),
        ({"clock_reasons": 0x21, "utilization": 0}, None),
        (BUSY | {"mhz": 585, "clock_reasons": 0x2}, None),
        (BUSY | {"mhz": 210, "clock_reasons": None}, None),
        (BUSY | {"mhz": 210, "utilization": 20}, None),
        (LANES | {"pcie_width": 8}, None),
        (LANES | {"pcie_width": 1, "pcie_max_width": 1}, None),
        (LANES | {"pcie_width": 1, "utilization": 0}, None),
        (LANES | {"pcie_width": 1}, "NVIDIA GB200"),
        ({"unlisted_bytes": 3 * GIB}, None),
        ({"unlisted_bytes": 30 * GIB}, "NVIDIA GH200 480GB"),
    ],
)
def test_what_looks_bad_and_is_healthy(signals, name):
    assert said(after(*[Signals(**signals)] * 6, name=name)) == []


@pytest.mark.parametrize(
    ("own", "peers", "name", "switch", "is_degraded"),
    [
        ((0, 12), (12, 0), "A100 PCIe", 0, False),  # an odd card beside a bridged pair
        ((4, 2), (5, 1), "V100-SXM2", 0, False),  # half of a mesh, in a virtual machine
        ((4, 8), (4, 8), "A100 PCIe", 0, False),  # one bridge of three
        ((8, 4), (12, 0), "A100 PCIe", 0, True),
        ((0, 6), (6, 0), "V100-SXM2", 0, True),
        ((0, 18), (18, 0), "B200", 18, True),
    ],
)
def test_nvlinks_beside_a_peer(own, peers, name, switch, is_degraded):
    own, peer = (Signals(nvlinks_up=up, nvlinks_down=down) for up, down in (own, peers))
    gpus = [replace(gpu, switch_links=switch) for gpu in GPUS]
    node = after(*[own] * 5, peer=peer, name=name, gpus=gpus)
    assert said(node) == [("gpu-degraded", "nvlink-down")] * is_degraded


def test_a_link_that_was_better_earlier_in_this_boot():
    wide, narrow = Signals(**LANES, pcie_width=16), Signals(**LANES, pcie_width=8)
    assert said(after(wide, *[narrow] * 5)) == [("gpu-degraded", "pcie-narrow")]
    up, down = Signals(nvlinks_up=4), Signals(nvlinks_down=4)
    assert said(after(up, *[down] * 5)) == [("gpu-degraded", "nvlink-down")]
    assert said(after(up, *[down] * 5, **having(SPLIT))) == []


def test_missing_evidence_ends_nothing_and_starts_nothing():
    stuck, idle = Signals(**BUSY | {"mhz": 210}), Signals(utilization=0)
    assert said(after(*[stuck] * 5, idle)) == [("gpu-degraded", "clock-stuck")]
    assert said(after(*[stuck, idle] * 9)) == []
    silent = Signals(unanswered=("ECC errors",))
    assert said(after(Signals(ecc_errors=1), silent)) == [("gpu-fault", "ecc-uncorrectable")]
    node = after(silent)
    assert [health_of(gpu, node).state for gpu in GPUS] == ["unknown", "ok", "unknown", "unknown"]
    assert "NVML failed to give the ECC errors of GPU 0." in assess(node, config()).notes


def test_readings_between_the_regular_ones_are_not_counted():
    cards = {}
    for _ in range(9):
        cards = condition.advance(cards, GPUS, {A: HOT}, uptime=DAY, is_counted=False)
    assert said(snapshot(health=Health(cards))) == []


def test_a_fabric_that_is_coming_up_keeps_jobs_off_and_alarms_nobody():
    coming = Signals(fabric_state=2)
    early, late = after(*[coming] * 4, uptime=60), after(*[coming] * 5, uptime=60)
    assert [findings(node)[0].severity for node in (early, late)] == ["info", "critical"]
    assert faulty_gpus(early) == [A]


def test_before_hopper_only_cuda_shows_a_fabric_that_is_coming_up():
    def tested(code, uptime):
        health = condition.with_outcome(Health(), A, CudaOutcome("init", code), uptime=uptime)
        return snapshot(health=health)

    nodes = tested(802, 60), tested(802, DAY), tested(999, 60)
    assert [findings(node)[0].severity for node in nodes] == ["info", "critical", "critical"]
    assert faulty_gpus(nodes[0]) == [A]
    unconfirmed = condition.with_outcome(nodes[0].health, A, CudaOutcome("init", 2), uptime=DAY)
    assert findings(snapshot(health=unconfirmed))[0].severity == "critical"


@pytest.mark.parametrize("coming", [Signals(fabric_state=2), Signals(is_unlicensed=True)])
@pytest.mark.parametrize("complete", [True, False])
def test_what_is_normal_at_boot_refuses_no_lease_as_docker_tries_only_once(coming, complete):
    settings = config(gate={"enabled": True}, gpus={"lease": [A]})
    sound = inventory.inventory(assess(snapshot(), settings), settings)

    def refused(reading, uptime):
        node = after(reading, peer=reading, uptime=uptime, gpus_complete=complete)
        published = inventory.due(assess(node, settings), settings, sound, wrapper_exists=True)
        return [card.uuid for card in published.cards if card.faulty]

    assert refused(coming, 60) == [B]
    assert refused(coming, DAY) == refused(replace(coming, ecc_errors=1), 60) == [A, B]


def test_one_finding_for_a_card_names_its_job_and_its_xid():
    bad = Signals(ecc_errors=2, recovery_action=1, clock_reasons=0x80)
    xids, things = (Xid(GPUS[0].bus_id, 95, 1),), [container("train.1", [0])]
    (finding,) = findings(after(*[bad] * 5, xids=xids, things=things))
    assert finding.message.startswith(
        "GPU 0 has had 2 uncorrectable ECC errors since its reset. It logged Xid 95. On it: train.1"
    )
    assert finding.victims == (id_of("train.1"),)
    assert said(after(*[BRAKED] * 5, xids=xids)) == [("gpu-fault", "")]


def test_an_overruled_symptom_counts_again_when_it_is_worse_or_has_come_back():
    node = after(Signals(ecc_errors=2))
    symptoms = [(A, each.symptom) for each in condition.ailments(GPUS[0], node)]
    overruled = condition.overrule(Overruled(), symptoms)
    assert said(replace(node, overruled=overruled)) == []
    assert faulty_gpus(after(Signals(ecc_errors=3), overruled=overruled)) == [A]
    assert faulty_gpus(after(Signals(ecc_errors=2, wants_reset=True), overruled=overruled)) == [A]
    for still in (node, snapshot(), after(Signals(unanswered=("ECC errors",)))):
        assert condition.still_overruled(overruled, still) == overruled
    assert condition.still_overruled(overruled, after(Signals(ecc_errors=0))) == Overruled()


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("a warning\nok\n", None),
        ("init 999\n", "cuda-failed"),
        ("init 802\n", "fabric-not-ready"),
        ("context 46\n", "cuda-failed"),
        ("copy 214\n", "cuda-failed"),
        ("compare 0\n", "cuda-failed"),
        ("context 2\n", None),
        ("allocate 2\n", None),
        ("init 805\n", None),
        ("init 100\n", None),
        ("init 304\n", None),
        ("library 0\n", None),
        ("", None),
    ],
)
def test_the_outcome_of_a_cuda_test(output, cause):
    node = after(Signals(), cuda={A: cuda.parse(output)})
    assert said(node) == ([("gpu-fault", cause)] if cause else [])
    has_note = any("gave no verdict" in note for note in assess(node, config()).notes)
    assert has_note == (not cause and "ok" not in output)


def test_only_a_pass_ends_a_failed_test():
    failed = Health(cuda={A: CudaOutcome("init", 999)})
    assert condition.with_outcome(failed, A, CudaOutcome("allocate", 2), uptime=DAY) == failed
    assert condition.with_outcome(failed, A, CudaOutcome("ok"), uptime=DAY).cuda[A].step == "ok"


def test_a_failed_instance_takes_its_card_out():
    node = snapshot(**having(SPLIT), health=Health(cuda={BIG.uuid: CudaOutcome("compare")}))
    assert set(faulty_gpus(node)) == cuda.failed(node) == {gpu.uuid for gpu in SPLIT[:3]}


@pytest.mark.parametrize(
    ("things", "fields", "settings"),
    [
        ([container("train.1", [0])], {}, {}),
        ([container("train.1", [0], state="stopping")], {}, {}),
        ([use(None, 0, "Xorg")], {}, {}),
        ([], {"use_known": UUIDS[1:]}, {}),
        ([], {"lost": (0,)}, {}),
        ([], {"cordons": (Cordon(A, A),)}, {}),
        ([], {"health": after(Signals(ecc_errors=1)).health}, {}),
        ([], {}, {"gpus": {"exclude": [A]}}),
    ],
)
def test_which_gpus_are_left_untested(things, fields, settings):
    settings = config(**settings)
    assessment = assess(snapshot(*things, **fields), settings)
    assert find_testable(assessment, settings) == list(UUIDS[1:])


def test_none_is_tested_without_dockers_list():
    assert find_testable(assess(snapshot(containers=None, engine=None), config()), config()) == []


NUMBER = st.none() | st.integers(0, 300)
SIGNALS = st.builds(
    Signals,
    **dict.fromkeys(
        ("recovery_action", "ecc_errors", "fabric_state", "clock_reasons", "mhz", "max_mhz"), NUMBER
    ),
    **dict.fromkeys(("pcie_width", "pcie_max_width", "utilization"), NUMBER),
    nvlinks_up=st.integers(0, 3),
    nvlinks_down=st.integers(0, 3),
    unanswered=st.sets(st.sampled_from([rule.group for rule in RULES.values()])).map(tuple),
)


@given(st.lists(SIGNALS, min_size=1, max_size=8))
def test_a_card_has_one_finding_at_most_and_overruling_it_all_leaves_none(readings):
    node = after(*readings)
    found = findings(node)
    assert [finding.gpus for finding in found] in ([], [(A,)])
    assert (faulty_gpus(node) == [A]) == any(finding.code == "gpu-fault" for finding in found)
    symptoms = [(A, each.symptom) for each in condition.ailments(GPUS[0], node)]
    assert findings(replace(node, overruled=condition.overrule(Overruled(), symptoms))) == []
