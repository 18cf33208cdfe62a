from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.gpus import offer
from agent.model.setup import Launch
from agent.model.snapshot import NvmlReading
from agent.setup import blockers
from rig.scenes import GONE, GPUS, UUIDS, A, B, config

TWO = NvmlReading(GPUS[:2], complete=True)


def wanted(current, reading=TWO, **gpus):
    return list(offer.wanted(current, "gpu", reading, config(gpus=gpus)).resources)


CASES = {
    "empty": ([], [f"gpu={A}", f"gpu={B}"]),
    "right, in another order": ([f"gpu={B}", f"gpu={A}"], [f"gpu={B}", f"gpu={A}"]),
    "a count": (["x=1", "gpu=2", "y=2"], ["x=1", f"gpu={A}", f"gpu={B}", "y=2"]),
    "indexes": (["gpu=0", "gpu=1"], [f"gpu={A}", f"gpu={B}"]),
    "short": ([f"gpu={B[:12]}", "x=1", f"gpu={A[:12]}"], [f"gpu={B}", "x=1", f"gpu={A}"]),
    "stale": ([f"gpu={GONE}", f"gpu={B}", "x=1"], [f"gpu={B}", f"gpu={A}", "x=1"]),
    "repeated": ([f"gpu={A}", f"gpu={A.upper()}"], [f"gpu={A}", f"gpu={B}"]),
    "its like is under another kind": ([f"h={A}"], [f"h={A}", f"h={B}"]),
    "under two kinds": ([f"gpu={A}", f"t4={A}"], [f"gpu={A}", f"gpu={B}", f"t4={A}"]),
    "a count, with no GPU left for it": (
        ["gpu=2", f"t4={A}", f"t4={B}"],
        ["gpu=2", f"t4={A}", f"t4={B}"],
    ),
    "a stale MIG instance": (["gpu=MIG-1"], [f"gpu={A}", f"gpu={B}"]),
}


@pytest.mark.parametrize(("current", "expected"), CASES.values(), ids=CASES)
def test_wanted(current, expected):
    assert wanted(current) == expected


def test_excluded_gpus_and_mig_parents_are_not_offered():
    assert wanted([f"gpu={A}"], exclude=[A.upper()]) == [f"gpu={B}"]
    with_mig = NvmlReading((replace(GPUS[0], mig_enabled=True), GPUS[1]), complete=True)
    assert wanted([], with_mig) == [f"gpu={B}"]


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ([f"gpu={B}"], [f"gpu={B}", f"gpu={A}"]),
        ([f"gpu={A[:12]}", f"gpu={GONE}"], [f"gpu={A[:12]}", f"gpu={GONE}"]),
        (["gpu=2"], ["gpu=2"]),
    ],
)
def test_an_incomplete_enumeration_only_adds(current, expected):
    assert wanted(current, NvmlReading(GPUS[:1], complete=False)) == expected


@pytest.mark.parametrize(
    ("lists", "kind"),
    [
        ([[]], None),
        ([["VRAM=15000", "GPU_MEMORY=8", "AMD-GPU=1"]], None),
        ([["VRAM=15000", f"cuda={A}"]], "cuda"),
        ([["GPU=2"]], "GPU"),
        ([["NVIDIA_GPU=1"]], "NVIDIA_GPU"),
        ([["gpu=1", f"h100={A}"]], "h100"),
        ([[], [f"gpu={A[:12]}"]], "gpu"),
        ([["GPU=2"], [f"gpu={A}"]], "GPU"),
    ],
)
def test_the_kind_that_the_node_already_uses(lists, kind):
    assert offer.gpu_kind(*lists) == kind


VALUES = [*UUIDS, GONE, A[:12], "GPU-", "2", "junk"]
entries = st.lists(st.sampled_from([f"gpu={value}" for value in VALUES] + ["x=a", "y=b"]))
readings = st.builds(NvmlReading, st.sets(st.sampled_from(GPUS)).map(tuple), st.booleans())


@given(entries, readings)
def test_any_list_settles_in_one_step_and_loses_nothing_else(current, reading):
    result = wanted(current, reading)
    assert wanted(result, reading) == result
    assert [e for e in result if e[:4] != "gpu="] == [e for e in current if e[:4] != "gpu="]
    if reading.complete:
        ours = sorted(entry for entry in result if entry[:4] == "gpu=")
        assert ours == sorted(f"gpu={gpu.uuid}" for gpu in reading.gpus)
    else:
        assert set(current) <= set(result)


@given(st.lists(st.tuples(st.sampled_from(["gpu", "a", "b"]), st.sampled_from(UUIDS))), readings)
def test_no_kind_loses_a_gpu_that_is_there(pairs, reading):
    current = [f"{kind}={uuid}" for kind, uuid in pairs]
    present = {gpu.uuid for gpu in reading.gpus}
    assert {e for e in current if e.partition("=")[2] in present} <= set(wanted(current, reading))


@pytest.mark.parametrize(
    ("settings", "flags", "cause"),
    [
        ({"hosts": ["unix:///x"]}, {"host": ("fd://",)}, "also gets --host"),
        ({"runtimes": {}}, {"add-runtime": ("a=/a",)}, None),
        ({"debug": False}, {"debug": ("",)}, "also gets --debug"),
        ({"default-runtime": "nvidia"}, {}, "not under runtimes"),
        ({"default-runtime": "nvidia"}, {"add-runtime": ("nvidia=/x",)}, None),
        ({"default-runtime": "io.containerd.runc.v2"}, {}, None),
        ({}, {"default-runtime": ("nvidia",)}, "not under runtimes"),
        ({"live-restore": True}, {}, "Swarm mode refuses"),
        ({}, {"live-restore": ("",)}, "Swarm mode refuses"),
        ({}, {"live-restore": ("false",)}, None),
        ({offer.KEY: ["x=1", "x=a"]}, {}, "a number beside"),
        ({offer.KEY: ["x=-1"]}, {}, "negative"),
        ({offer.KEY: ["x"]}, {}, "not KIND=value"),
        ({"firewall-backend": "nftables"}, {}, "Swarm mode refuses"),
        ({"runtimes": {"a": {"path": "a", "runtimeType": "a.b"}}}, {}, "both path and"),
        ({"registry-mirrors": ["mirror.example"]}, {}, "neither https://"),
        ({"registry-mirrors": ["https://mirror.example"]}, {}, None),
        ({"log-driver": "local", "exec-opts": [], "features": {}}, {}, None),
    ],
)
def test_what_keeps_dockerd_from_starting(settings, flags, cause):
    launch = Launch("dockerd", "/daemon.json", flags)
    found = blockers.blockers(settings, launch, in_swarm=True, known_flags=frozenset())
    assert [cause in text for text in found] == ([True] if cause else [])


def test_an_amd_card_is_not_taken_for_one_of_ours():
    assert offer.gpu_kind(["AMD_GPU=GPU-378041e1ada60155"]) is None
