"""MIG instances through the rules: what is advertised, found, and given by the gate."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.advertise.rules.inventory import inventory
from agent.allocation import assignment
from agent.allocation.allocate import allocate
from agent.allocation.formats import Claim
from agent.allocation.request import RefusedError, parse_request
from agent.gpus import offer
from agent.host import snapshot_file
from agent.model.snapshot import Access, Link, NvmlReading
from agent.model.stored import Xid
from agent.status.document import status_document
from agent.verify.open_findings import has_ended
from rig.scenes import (
    BIG,
    GPUS,
    SMALL,
    SPARE,
    SPLIT,
    UNSPLIT,
    VARIABLE,
    A,
    B,
    config,
    container,
    having,
    id_of,
    judge,
    nodes_of,
    snapshot,
    use_of,
)

X, Y, Z = BIG.uuid, SMALL.uuid, SPARE.uuid
OWN_KIND = {"mig": {"resource_kind": "mig"}}


def under(kind, *values):
    return [f"{kind}={value}" for value in values]


def wanted(current, gpus=SPLIT, complete=True, booting=False, exclude=(), **sections):
    settings = config(gate={"enabled": True}, gpus={"exclude": list(exclude)}, **sections)
    reading = NvmlReading(gpus, complete)
    return list(offer.wanted(current, "gpu", reading, settings, booting).resources)


ADVERTISING = {
    "beside a whole GPU": ([], {}, under("gpu", B, X, Y, Z)),
    "the parent goes": (under("gpu", A, B), {}, under("gpu", B, X, Y, Z)),
    "they move to their own kind": (
        under("gpu", X, B),
        OWN_KIND,
        under("gpu", B) + under("mig", X, Y, Z),
    ),
    "but not on an incomplete reading": (
        under("gpu", X, B),
        OWN_KIND | {"complete": False},
        under("gpu", X, B) + under("mig", Y, Z),
    ),
    "a kind for a size stays": (under("3g", X), {}, under("3g", X) + under("gpu", B, Y, Z)),
    "one is gone": (under("gpu", X, Y, B), {"gpus": SPLIT[1:]}, under("gpu", Y, B, Z)),
    "all are gone": (under("gpu", X, B), {"gpus": UNSPLIT}, under("gpu", X, B)),
    "and given up": (
        under("gpu", X, B),
        {"gpus": UNSPLIT, "exclude": [A]},
        under("gpu", B),
    ),
    "not yet made": (under("gpu", X, A, B), {"gpus": UNSPLIT, "booting": True}, under("gpu", X, B)),
    "MIG is off": (under("gpu", X, B), {"gpus": GPUS[:2], "booting": True}, under("gpu", X, B)),
    "on purpose": (under("gpu", B), {"gpus": GPUS[:2], "booting": True}, under("gpu", B, A)),
}


@pytest.mark.parametrize(("current", "options", "expected"), ADVERTISING.values(), ids=ADVERTISING)
def test_what_is_advertised(current, options, expected):
    assert wanted(current, **options) == expected


@pytest.mark.parametrize(
    ("policy", "ids"),
    [({"exclude": [A]}, (B,)), ({"lease": [A]}, (B,)), ({"exclude": [Y.upper()]}, (B, X, Z))],
)
def test_a_parents_uuid_covers_its_instances(policy, ids):
    assert offer.offered(NvmlReading(SPLIT, True), config(gpus=policy)) == ids


def test_their_kind_is_not_taken_for_that_of_whole_gpus():
    assert offer.gpu_kind(under("mig", X, Y, Z) + under("cuda", B)) == "cuda"
    assert offer.gpu_kind(under("mig", X)) is None


@given(
    st.lists(st.sampled_from(under("gpu", A, B, X, f"{Y}::0", "MIG-9") + under("mig", B, X, Y))),
    st.sampled_from([SPLIT, SPLIT[1:], UNSPLIT, GPUS[:2]]),
    st.sampled_from([{}, OWN_KIND]),
    st.booleans(),
    st.booleans(),
)
def test_any_list_settles_at_once_and_gains_no_duplicate(current, gpus, kind, complete, booting):
    result = wanted(current, gpus, complete, booting, **kind)
    assert wanted(result, gpus, complete, booting, **kind) == result
    devices = [assignment.gpu_of(entry.partition("=")[2]) for entry in result]
    added = [device for device, entry in zip(devices, result, strict=True) if entry not in current]
    assert all(devices.count(device) == 1 for device in added)
    assert A not in added or gpus == GPUS[:2]


def test_the_uuids_of_drivers_before_r470():
    old = f"MIG-{A}/1/0"
    assert (assignment.canonical(old.upper()), assignment.is_full_uuid(old)) == (old, True)
    assert assignment.expand(f"{old}::1", [old, f"MIG-{A}/10/0"]) == old


def task(name, instance, *reach):
    return container(name, instance.uuid, access=nodes_of(*reach))


FINDINGS = {
    "siblings": ([task("a.1", BIG, BIG), task("a.2", SMALL, SMALL), use_of("a.1", BIG)], []),
    "only the parent's node": ([task("a.1", BIG)], [("unreachable", (X,))]),
    "only the caps": (
        [container("a.1", X, access=Access(nodes_of(BIG).visible[1:], nodes_of(BIG).visible[1:]))],
        [("unreachable", (X,))],
    ),
    "on a sibling": (
        [task("a.1", BIG, BIG, SMALL), use_of("a.1", SMALL)],
        [("wrong-gpu", (Y,)), ("over-exposed", (Y,))],
    ),
    "booked twice": ([task("a.1", BIG, BIG), task("a.2", BIG, BIG)], [("double-booked", (X,))]),
}


@pytest.mark.parametrize(("things", "expected"), FINDINGS.values(), ids=FINDINGS)
def test_findings(things, expected):
    assert [(f.code, f.gpus) for f in judge(*things, **having(SPLIT)).findings] == expected


@pytest.mark.parametrize("gpus", [SPLIT, UNSPLIT], ids=["with instances", "without"])
def test_a_task_that_was_assigned_the_parent_cannot_compute(gpus):
    (finding,) = judge(container("a.1", [0]), **having(gpus)).findings
    assert (finding.code, "is in MIG mode" in finding.message) == ("invalid-assignment", True)


@pytest.mark.parametrize("doubt", [{"gpus_complete": False}, {"newer_than_gpus": (id_of("a.1"),)}])
def test_an_instance_that_may_be_newer_than_the_reading_raises_nothing(doubt):
    on_old_nodes = task("a.1", BIG, SMALL)
    seen = judge(on_old_nodes, **having(SPLIT[1:], **doubt))
    assert (seen.findings, seen.workloads[0].reachable) == ((), None)


def test_instances_are_not_poorly_placed_beside_linked_gpus():
    linked = (replace(GPUS[1], links=(Link(GPUS[2].uuid, "PIX", 4),)), GPUS[2])
    pair = container("a.1", f"{Y},{Z}", access=nodes_of(SMALL, SPARE))
    assert not judge(pair, **having((SMALL, SPARE, *linked))).findings


def test_a_finding_ends_with_its_instance():
    (finding,) = judge(use_of(None, BIG), **having(SPLIT)).findings
    assert has_ended(finding, judge(**having(SPLIT[1:])))
    assert not has_ended(finding, judge(**having(SPLIT[1:], gpus_complete=False)))


def test_an_xid_is_one_fault_for_all_instances():
    seen = judge(task("a.1", SMALL, SMALL), **having(SPLIT, xids=(Xid(BIG.bus_id, 79, 1),)))
    assert [(f.subject, f.gpus, f.victims) for f in seen.findings] == [
        (A, (X, Y, Z), (id_of("a.1"),))
    ]
    assert [card.faulty for card in inventory(seen, config()).cards] == [True, True, True, False]


def test_status_and_a_snapshot_keep_the_instances(tmp_path):
    seen = snapshot(task("a.1", SMALL, SMALL), **having(SPLIT))
    (tmp_path / "node.json").write_text(snapshot_file.dumps(seen, config()))
    assert snapshot_file.read(tmp_path / "node.json")[0] == seen
    rows = status_document(judge(**having(SPLIT)))["gpus"]
    assert rows[1]["mig"] == {"parent": A, "index": 1, "gpu_instance": 2, "compute_instance": 0}
    assert [(row["index"], row["minor"]) for row in rows] == [(0, 3)] * 3 + [(1, 2)]


def ask(environment, *held, fields=None, **policy):
    settings = config(gpus=policy, gate={"enabled": True})
    node = inventory(judge(**fields or having(SPLIT)), settings)
    holders = {"other": Claim("swarm", held)}
    try:
        return allocate(parse_request(environment), node, holders).gpus
    except RefusedError as refusal:
        return str(refusal)


def test_only_an_instance_of_the_same_profile_stands_in():
    assert ask({VARIABLE: Y}, Y) == (Z,)
    assert ask({VARIABLE: f"{Y},{B}"}, Y) == (Z, B)
    assert "1 GPU of this MIG profile, but 0 of 1 are free" in ask({VARIABLE: X}, X)
    assert "0 of 2 are free" in ask({VARIABLE: Y}, Y, Z)
    assert "0 of 1 are free: GPU 1 is held" in ask({VARIABLE: B}, B)
    nameless = tuple(replace(gpu, name="MIG instance") for gpu in SPLIT)
    assert "0 of 1 are free" in ask({VARIABLE: Y}, Y, fields=having(nameless))


def test_a_split_gpu_is_replaced_by_a_whole_one_and_an_unknown_instance_is_passed_on():
    assert ask({VARIABLE: A}, fields=having(SPLIT, [A, B, X])) == (B,)
    old_style = f"MIG-{A}/1/0"  # which the toolkit may know, though NVML names it otherwise
    assert ask({VARIABLE: old_style}, fields=having(SPLIT, [old_style, B])) == (old_style,)


@pytest.mark.parametrize(
    ("pool", "size", "memory", "gpus"),
    [
        ("all", "1", "", (B,)),
        ("all", "1", "8GiB", (Y,)),
        ("all", "1", "20GiB", (X,)),
        ("all", "1", "60GiB", (B,)),
        ("all", "2", "8GiB", "GPU_LEASE asks for 2 GPUs, but 1 of 1 is free"),
        ([A], "1", "", (Y,)),
    ],
)
def test_leases(pool, size, memory, gpus):
    unadvertised = having(SPLIT, ["nothing"])
    environment = {"GPU_LEASE": size, "GPU_LEASE_MIN_MEMORY": memory}
    assert ask(environment, fields=unadvertised, lease=pool) == gpus
