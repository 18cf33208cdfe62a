"""MIG instances that a reboot has destroyed. tests/node/test_wiped.py reboots a real node."""

from dataclasses import replace

import pytest

from agent.advertise.rules.inventory import inventory
from agent.allocation.allocate import allocate
from agent.allocation.assignment import variable_for
from agent.allocation.request import ShortageError, parse_reservation
from agent.cluster.records import AgentAnswer, AgentGpu, Amount, SwarmNode
from agent.cluster.rules.outage import outages
from agent.cluster.rules.withhold import wants_image
from agent.gpus import offer, wiped
from agent.model.snapshot import NvmlReading
from rig.scenes import (
    BIG,
    GONE,
    GPUS,
    KIND,
    SMALL,
    SPLIT,
    UNSPLIT,
    A,
    B,
    config,
    container,
    having,
    judge,
)
from tests.cluster.swarms import served
from tests.doctor.paper_node import HEALTHY, KEY, PaperNode

X, Y, WHOLE = BIG.uuid, SMALL.uuid, GPUS[:2]
NAMED = f"gpu={B} mig={X} mig={Y}"
OWN_KIND = {"mig": {"resource_kind": "mig"}, "gate": {"enabled": True}}
COUNTS = {"advertise": {"values": "count"}, "gate": {"enabled": True}}
BY_PROFILE = {"gpus": {"kinds": {"mig": {"mig_profile": "1g.*"}}}}
ONE_OF_TWO = (BIG, replace(GPUS[1], mig_enabled=True))
COUNTED = [variable_for("gpu"), variable_for("mig")]

# What is listed, the GPUs, the config, and the kinds whose instances were wiped.
CASES = {
    "still in MIG mode": (NAMED, UNSPLIT, OWN_KIND, ["mig"]),
    "out of MIG mode": (NAMED, WHOLE, OWN_KIND, ["mig"]),
    "under the kind of whole GPUs": (f"gpu={B} gpu={X}", WHOLE, {}, ["gpu"]),
    "replicas": (f"gpu={X}::0 gpu={X}::1", UNSPLIT[:1], {"gpus": {"replicas": 2}}, ["gpu"]),
    "one GPU of two was restored": (f"mig={X} mig={Y}", ONE_OF_TWO, OWN_KIND, ["mig"]),
    "all there": (NAMED, SPLIT, OWN_KIND, []),
    "one was removed": (NAMED, (BIG, GPUS[1]), OWN_KIND, []),
    "a new layout beside an empty GPU": (f"mig={Y}", ONE_OF_TWO, OWN_KIND, []),
    "their card was taken out": (NAMED, GPUS[1:2], OWN_KIND, []),
    "another node's list": (f"gpu={GONE} mig={X}", WHOLE, OWN_KIND, []),
    "their GPU is excluded": (NAMED, WHOLE, {"gpus": {"exclude": [A]}}, []),
    "or for lease": (NAMED, UNSPLIT, {"gpus": {"lease": [A]}}, []),
    "they are excluded": (NAMED, UNSPLIT, {"gpus": {"exclude": [X, Y]}}, []),
    "none was ever listed": (f"gpu={A} gpu={B}", UNSPLIT, {}, []),
    "a count in MIG mode": ("gpu=1 mig=3", UNSPLIT, COUNTS | OWN_KIND, ["mig"]),
    "a count out of it": ("gpu=1 mig=3", WHOLE, COUNTS | OWN_KIND, ["mig"]),
    "a count for a profile": ("gpu=1 mig=3", WHOLE, COUNTS | BY_PROFILE, ["mig"]),
    "a shared count in MIG mode": ("gpu=4", UNSPLIT, COUNTS, ["gpu"]),
    "a shared count out of it tells nothing": ("gpu=4", WHOLE, COUNTS, []),
    "a count whose card was taken out": ("gpu=1 mig=3", GPUS[1:2], COUNTS | OWN_KIND, []),
    "a count of whole GPUs": ("gpu=2", UNSPLIT, COUNTS | OWN_KIND, []),
    "a count of something else": ("gpu=1 VRAM=80", UNSPLIT, COUNTS, []),
}


@pytest.mark.parametrize(("listed", "gpus", "sections", "kinds"), CASES.values(), ids=CASES)
def test_wiped_instances_are_noticed_and_stay_listed(listed, gpus, sections, kinds):
    entries, settings = tuple(listed.split()), config(**{"gate": {"enabled": True}} | sections)
    pairs, reading = list(map(offer.split_entry, entries)), NvmlReading(gpus, complete=True)
    gone = wiped.instances(pairs, "gpu", reading, settings, COUNTED)
    assert (gone.kinds if gone else []) == kinds
    assert not wiped.instances(pairs, "gpu", NvmlReading(gpus), settings, COUNTED)
    for booting in (True, False):
        wanted = offer.wanted(entries, "gpu", reading, settings, booting, counted=COUNTED)
        assert any("Create them again" in text for text in wanted.undecided) == bool(kinds)
        assert wanted.resources == entries or not kinds
    given_up = offer.wanted(entries, "gpu", reading, settings, counted=COUNTED, keeps_wiped=False)
    pairs = map(offer.split_entry, given_up.resources)
    assert not wiped.instances(pairs, "gpu", reading, settings, COUNTED)


@pytest.mark.parametrize(("gpus", "sign"), [(UNSPLIT, "has no instances"), (WHOLE, "no GPU is in")])
def test_status_and_doctor_say_to_create_them_again(gpus, sign, tmp_path):
    seen = judge(container("a.1", X), **having(gpus, [B, X]))
    assert [(f.code, f.cause) for f in seen.findings] == [
        ("invalid-assignment", wiped.CODE),
        ("start-failing", wiped.CODE),
    ]
    assert seen.findings[1].key == wiped.finding_key(KIND)
    assert wants_image(seen)
    assert sign in seen.findings[1].message
    assert not any("does not match" in note for note in seen.notes)

    node = PaperNode(tmp_path, HEALTHY | {KEY: [f"{KIND}={B}", f"{KIND}={X}"]})
    diagnosis = node.examine(gpus=gpus)
    assert [fault.code for fault in diagnosis.faults] == [wiped.CODE]
    (step,) = diagnosis.steps
    assert (step.text, step.edits, step.needs) == (seen.findings[1].fix, (), "")
    assert ("-mig 1" in step.text) == (gpus == WHOLE)


@pytest.mark.parametrize("values", [(X, Y), ()], ids=["by UUID", "by count"])
@pytest.mark.parametrize(
    ("told_of", "kind_left", "size"), [("mig", "gpu", 2), ("mig", "mig", 0), ("mig2", "gpu", 0)]
)
def test_a_kind_is_withheld_once_nothing_is_left_of_it(values, told_of, kind_left, size):
    node = SwarmNode("n", "gpu-1", resources={"mig": Amount(2, values)})
    status = served(findings=[{"key": wiped.finding_key(told_of)}])
    answer = AgentAnswer("ok", gpus=(AgentGpu(B, "1", "H100", kind_left, "free"),), status=status)
    assert outages(node, answer)["mig"].size == size


def test_the_gate_lets_a_task_wait_for_one_and_gives_it_no_other_device():
    def given(value, gpus):
        assessment = judge(**having(gpus, values=[B, X, Y]))
        reservation = parse_reservation({variable_for(KIND): value}, variable_for(KIND), ())
        return allocate(reservation, inventory(assessment, config()), {}).gpus

    for gpus in (UNSPLIT, WHOLE):
        assert given(B, gpus) == (B,)
        with pytest.raises(ShortageError, match="is gone until the MIG instances are made again"):
            given(X, gpus)
    assert given(X, SPLIT) == (X,)
