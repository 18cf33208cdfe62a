# ruff: noqa: E501 - one case a line
"""Lists with several kinds, with counts, and with GPUs that are withheld."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.allocation.assignment import variable_for
from agent.gpus import offer
from agent.model.snapshot import NvmlReading
from rig.scenes import BIG, GONE, GPUS, SMALL, SPLIT, UUIDS, A, B, C, D, config

NAMES = dict(zip("ABCD", UUIDS, strict=True)) | {"X": GONE, "BIG": BIG.uuid, "SMALL": SMALL.uuid}
L4S = tuple(replace(gpu, name="NVIDIA L4", memory_bytes=23034 * 2**20) for gpu in GPUS[:2])
MIXED = NvmlReading((*L4S, *GPUS[2:]), complete=True)  # A and B are L4s, C and D are H100s
RULES = {"H100": {"model": "H100"}}
COUNT = {"gate": {"enabled": True}, "advertise": {"values": "count"}}
COUNTED = tuple(map(variable_for, ("gpu", "H100")))


def spelt(text):
    pairs = (entry.split("=") for entry in text.split())
    return tuple(f"{kind}={NAMES.get(value, value)}" for kind, value in pairs)


def wanted(text, reading=MIXED, sections=None, options=None, **gpus):
    current = spelt(text)
    kind = offer.gpu_kind(e for e in current if e.split("=")[0] not in gpus.get("kinds", ()))
    settings = config(gpus=gpus, **sections or {})
    return offer.wanted(current, kind or "gpu", reading, settings, **options or {})


def without(*uuids, complete=True):
    return NvmlReading(tuple(gpu for gpu in MIXED.gpus if gpu.uuid not in uuids), complete)


# fmt: off
BY_HAND = {
    "a replacement joins its siblings": ("s=A s=B l=C l=X", MIXED, "s=A s=B l=C l=D", ""),
    "so does an extra card": ("s=A s=B l=C", MIXED, "s=A s=B l=C l=D", ""),
    "with no sibling, the kind's name tells": ("L4=A L4=B gpu-h100=X", without(C), "L4=A L4=B gpu-h100=D", ""),
    "of two kinds alike, the one that lost a card": ("s=A s=B a=C b=X b=C", MIXED, "s=A s=B a=C b=C b=D", ""),
    "a stale entry goes from every kind": ("s=A s=B s=X l=C l=X l=D v=9", MIXED, "s=A s=B l=C l=D v=9", ""),
    "a generic kind takes what has no like": ("gpu=X l=C l=D", MIXED, "gpu=A gpu=B l=C l=D", ""),
    "nothing tells what the removed card was": ("s=A s=B l=X", without(C), "s=A s=B l=X", "ambiguous"),
    "a model that no kind has": ("a=A b=B", without(C), "a=A b=B", "ambiguous"),
    "an H100 is no L4": ("L4=A L4=B", without(C), "L4=A L4=B", "ambiguous"),
    "two kinds have its like": ("s=A s=B a=C b=C", MIXED, "s=A s=B a=C b=C", "ambiguous"),
    "a kind's last entry": ("s=A s=B l=X", without(C, D), "s=A s=B l=X", "a service may reserve it"),
    "an incomplete reading only adds": ("s=A l=C l=X", without(D, complete=False), "s=A s=B l=C l=X", ""),
}
# fmt: on


@pytest.mark.parametrize(("before", "reading", "after", "said"), BY_HAND.values(), ids=BY_HAND)
def test_kinds_that_are_listed_by_hand(before, reading, after, said):
    result = wanted(before, reading)
    assert result.resources == spelt(after)
    assert said in " ".join(result.undecided) if said else not result.undecided


def test_a_rule_moves_a_gpu_from_any_kind_and_an_emptied_kind_is_told():
    assert wanted("gpu=A gpu=C", kinds=RULES).resources == spelt("gpu=A gpu=B H100=C H100=D")
    assert wanted("H100=A H100=C", kinds=RULES).resources == spelt("H100=C H100=D gpu=A gpu=B")
    moved = wanted("gpu=A gpu=B old=C old=D", kinds=RULES)
    assert moved.resources == spelt("gpu=A gpu=B H100=C H100=D")
    assert "No GPU is left under old" in " ".join(moved.notes)


def test_instances_go_by_their_profile():
    rules = {"big": {"mig_profile": "3g.*"}}
    result = wanted("", NvmlReading((BIG, SMALL, SPLIT[-1]), complete=True), kinds=rules)
    assert set(result.resources) == set(spelt("gpu=B gpu=SMALL big=BIG"))


def test_a_card_just_short_of_a_rules_memory_is_named():
    notes = wanted("", kinds={"24": {"min_memory": "24GiB"}}).notes
    assert (
        "GPU 0 has 22.5GiB, just short of the min_memory of 24. To include it, write 24GB"
        in notes[0]
    )


@pytest.mark.parametrize("reading", [MIXED, without(C, complete=False), NvmlReading()])
@pytest.mark.parametrize("key", ["exclude", "lease"])
def test_what_the_operator_withholds_goes_whatever_nvml_says(reading, key):
    before = f"gpu=A gpu=B l={C[:12]} l={C}::1 l=D v=9"
    assert wanted(before, reading, **{key: [C]}).resources == spelt("gpu=A gpu=B l=D v=9")


def test_a_lost_gpu_takes_its_remembered_instances_with_it():
    options = {"silent": (BIG, SMALL)}
    assert wanted(
        "gpu=BIG gpu=SMALL gpu=B", NvmlReading(), None, options, exclude=[A]
    ).resources == spelt("gpu=B")
    assert wanted("gpu=BIG gpu=B v=9", NvmlReading(), lease="all").resources == ("v=9",)


# fmt: off
COUNTS = {
    "for each kind": ("gpu=A v=9", MIXED, COUNT, {"kinds": RULES}, "gpu=2 v=9 H100=2"),
    "times the replicas": ("", MIXED, COUNT, {"replicas": 3, "exclude": [A]}, "gpu=9"),
    "a rule that is gone": ("gpu=2 H100=2 v=9", MIXED, COUNT, {}, "gpu=4 v=9"),
    "and back": ("gpu=2 H100=2", MIXED, {}, {"kinds": RULES}, "gpu=A gpu=B H100=C H100=D"),
    "a lost GPU lowers none": ("gpu=4", without(A, complete=False), COUNT, {}, "gpu=4"),
    "unless it is excluded": ("gpu=4", without(A, complete=False), COUNT, {"exclude": [A]}, "gpu=3"),
    "which counts once": ("gpu=3", without(A, complete=False), COUNT, {"exclude": [A]}, "gpu=3"),
    "no switch on an incomplete reading": ("gpu=A gpu=B", without(A, C, D, complete=False), COUNT, {}, "gpu=A gpu=B"),
    "nor over kinds listed by hand": ("s=A s=B l=C l=D", MIXED, COUNT, {}, "s=A s=B l=C l=D"),
}
# fmt: on


@pytest.mark.parametrize(
    ("before", "reading", "sections", "gpus", "after"), COUNTS.values(), ids=COUNTS
)
def test_counts(before, reading, sections, gpus, after):
    options = {"counted": COUNTED, "silent": () if reading.complete else L4S[:1]}
    assert wanted(before, reading, sections, options, **gpus).resources == spelt(after)


entries = st.tuples(
    st.sampled_from(["gpu", "H100", "L4", "x"]), st.sampled_from([*UUIDS, GONE, "2"])
)
readings = st.builds(NvmlReading, st.sets(st.sampled_from(MIXED.gpus)).map(tuple), st.booleans())


@given(st.lists(entries), readings, st.sampled_from([{}, RULES]), st.sampled_from([{}, COUNT]))
def test_no_gpu_gains_a_second_kind_and_none_that_is_withheld_stays(
    pairs, reading, rules, sections
):
    current = [f"{kind}={value}" for kind, value in pairs]
    settings = config(gpus={"kinds": rules, "exclude": [B]}, **sections)
    result = offer.wanted(current, "gpu", reading, settings, counted=COUNTED).resources
    assert not offer.kinds_of(B, result, UUIDS)
    for uuid in (A, C, D):
        before, after = (offer.kinds_of(uuid, each, UUIDS) for each in (current, result))
        assert len(after) <= max(1, len(before))
