"""Counts, from dockerd's list through the inventory to the gate's choice and its verification."""

from dataclasses import replace

import pytest

from agent.advertise.rules.inventory import inventory
from agent.allocation.allocate import allocate
from agent.allocation.formats import RUNTIME_NAME, Claim, dump_claim, load_claim
from agent.allocation.request import RefusedError, parse_request
from agent.doctor.records import TrialRequest
from agent.doctor.rules.trial import requests_to_try
from agent.respond.rules.replacement import gates_objection
from agent.verify.gpu_status import gpu_statuses
from rig.scenes import (
    ADVERTISED,
    GPUS,
    KIND,
    SMALL,
    SPLIT,
    UUIDS,
    VARIABLE,
    A,
    B,
    C,
    D,
    config,
    container,
    judge,
)
from tests.advertise.test_gate import BRIDGED, GATED

L4 = "DOCKER_RESOURCE_L4"
MIXED = (*GPUS[:2], *(replace(gpu, name="NVIDIA L4") for gpu in GPUS[2:]))
KINDS = {"L4": {"model": "*L4"}}
FOUR, TWO_KINDS = (f"{KIND}=4", "VRAM=320"), (f"{KIND}=2", "L4=2")


def settings(values="count", **gpus):
    return config(gate={"enabled": True}, advertise={"values": values}, gpus=gpus)


def seen(*things, live=FOUR, upcoming=None, **fields):
    engine = replace(GATED, resources=live)
    return judge(*things, engine=engine, configured=upcoming or live, **fields)


def pick(node, *holders, **counts):
    environment = {L4 if kind == "l4" else VARIABLE: str(n) for kind, n in counts.items()}
    request = parse_request(environment, node.variable, node.counted)
    return allocate(request, node, {f"c{n}": claim for n, claim in enumerate(holders)})


def test_the_gate_picks_by_topology_and_around_faults():
    node = inventory(seen(gpus=BRIDGED), settings())
    first = pick(node, gpu=2)
    assert (node.counted, first.gpus, pick(node, first, gpu=2).gpus) == (
        (VARIABLE,),
        (A, D),
        (B, C),
    )
    assert load_claim(dump_claim(first)) == first
    assert pick(inventory(seen(gpus=BRIDGED, lost=(0,)), settings()), gpu=2).gpus == (B, C)


def test_each_kind_has_its_own_gpus():
    node = inventory(seen(live=TWO_KINDS, gpus=MIXED), settings(kinds=KINDS))
    assert sorted(pick(node, gpu=1, l4=2).gpus) == [A, C, D]
    with pytest.raises(RefusedError, match="needs 3 GPUs of L4, but 2 of 2 are free"):
        pick(node, l4=3)


def test_whole_gpus_go_before_mig_instances():
    node = inventory(seen(gpus=SPLIT), settings())
    first = pick(node, gpu=1)
    assert (first.gpus, pick(node, first, gpu=1).gpus) == ((B,), (SMALL.uuid,))


def test_replicas_fill_evenly_and_no_further():
    node = inventory(seen(live=(f"{KIND}=8",)), settings(replicas=2))
    claims = []
    for _ in range(8):
        claims.append(pick(node, *claims, gpu=1))
    assert [sorted(c.gpus[0] for c in half) for half in (claims[:4], claims[4:])] == [[*UUIDS]] * 2
    with pytest.raises(RefusedError):
        pick(node, *claims, gpu=1)


def test_excluded_and_leased_gpus_are_not_picked():
    node = inventory(seen(), settings(exclude=[A], lease=[B]))
    assert [card.uuid for card in node.cards if card.counted_as] == [C, D]


def test_a_task_from_before_the_switch_keeps_or_swaps_its_uuid():
    node = inventory(seen(), settings())
    assert pick(node, gpu=B).gpus == (B,)
    assert pick(node, Claim("swarm", (A, B, C)), gpu=B).gpus == (D,)
    assert pick(node, Claim("swarm", (A, B, C)), gpu=1).gpus == (D,)


def test_the_gate_is_ready_before_the_restart_that_brings_counts():
    node = inventory(seen(live=ADVERTISED, upcoming=FOUR), settings())
    assert (pick(node, gpu=B).gpus, pick(node, gpu=4).gpus) == ((B,), UUIDS)


def test_counts_stay_the_gates_until_the_restart_that_ends_them():
    published, uuids = inventory(seen(), settings()), settings("uuids")
    meanwhile = inventory(seen(upcoming=ADVERTISED), uuids, published)
    assert pick(meanwhile, gpu=4).gpus == UUIDS
    assert inventory(seen(live=ADVERTISED), uuids, meanwhile).counted == ()
    only_the_stub_knows = seen(upcoming=ADVERTISED, counted=(VARIABLE,))
    assert inventory(only_the_stub_knows, uuids) == meanwhile


def test_a_count_that_was_written_by_hand_is_not_the_gates():
    node = inventory(seen(), settings("uuids"))
    assert parse_request({VARIABLE: "1"}, node.variable, node.counted) is None


def test_new_kinds_and_replicas_wait_for_the_restart():
    published = inventory(seen(gpus=MIXED), settings())
    changed, upcoming = settings(kinds=KINDS, replicas=3), (f"{KIND}=6", "L4=6")
    meanwhile = inventory(seen(upcoming=upcoming, gpus=MIXED), changed, published)
    assert (pick(meanwhile, gpu=4).gpus, pick(meanwhile, gpu=1).shared) == (UUIDS, False)
    after = inventory(seen(live=upcoming, gpus=MIXED), changed, meanwhile)
    assert [(card.counted_as, card.slots) for card in after.cards[1:3]] == [
        ((VARIABLE,), 3),
        ((L4,), 3),
    ]


def counted_task(name, index):
    claim = Claim("swarm", (UUIDS[index],), counts=((VARIABLE, 1),))
    return container(name, "1", reach=[index], claim=claim, runtime=RUNTIME_NAME)


def test_the_claim_is_the_assignment():
    assessment = seen(counted_task("t.1", 2), counted_task("t.2", 3))
    assert ([w.assigned for w in assessment.workloads], assessment.findings) == ([(C,), (D,)], ())


@pytest.mark.parametrize(("lost", "objects"), [((0,), False), ((0, 1, 2), True)])
def test_the_restart_policy_asks_whether_a_count_could_be_met(lost, objects):
    assessment = seen(counted_task("t.1", 0), counted_task("t.2", 3), lost=lost)
    objection = gates_objection(assessment.workloads[0], assessment, settings())
    assert ("0 of 4 are free" in objection, bool(objection)) == (objects, objects)


def test_doctor_tries_each_counted_kind():
    snapshot = seen(live=(*TWO_KINDS, "VRAM=80"), gpus=MIXED).snapshot
    assert requests_to_try(snapshot, settings(kinds=KINDS)) == [
        TrialRequest(VARIABLE, "1"),
        TrialRequest(L4, "1"),
    ]


def test_status_tells_each_counted_gpus_kind():
    found = gpu_statuses(seen(live=TWO_KINDS, gpus=MIXED), settings(kinds=KINDS, exclude=[B]))
    assert [gpu_status.kind for gpu_status in found.values()] == [KIND, "", "L4", "L4"]
