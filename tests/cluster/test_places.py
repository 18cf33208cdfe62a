"""How `cluster place` ranks nodes, and the steps that it plans."""

import random
from dataclasses import replace

import pytest

from agent.allocation.allocate import allocate
from agent.allocation.formats import Card, Inventory
from agent.allocation.request import Reservation
from agent.cluster.records import WITHHELD_LABEL, AgentAnswer, Amount
from agent.cluster.rules.move import next_constraints, plan_move
from agent.cluster.rules.places import places_for, places_for_service
from agent.cluster.scheduling_records import AwaitTask, GpuQuery, Pin, Unpin
from agent.model.plan import Refuse
from agent.util.errors import AgentError
from rig.hosts import HOSTS, scores_of
from tests.cluster.swarms import (
    GIB,
    KIND,
    answer,
    holder,
    named,
    needs,
    node,
    running,
    service,
    swarm,
    uuid,
    waiting,
)

PAIRS, PCIE = scores_of("a6000-8gpu-nvlink-pairs"), scores_of("rtx4090-8gpu-all-sys")
NODES = node("pairs", 8), node("pcie", 8)
ANSWERS = {"pairs": answer("pairs", 8, PAIRS), "pcie": answer("pcie", 8, PCIE)}
TRAIN = service("train", needs(2))
ON_PCIE = running(TRAIN, "pcie", 0, 1)


def order(ranking):
    return [place.node.hostname for place in ranking.places]


def test_links_come_first_and_then_the_tightest_fit():
    scene = swarm(*NODES, node("tight", 8), *holder("x", "tight", *range(6)))
    answers = ANSWERS | {"tight": answer("tight", 8, PCIE, held=dict.fromkeys(range(6), "x.1"))}
    ranking = places_for(GpuQuery(2), scene, answers)
    assert order(ranking) == ["pairs", "tight", "pcie"]
    assert [place.links for place in ranking.places] == [("NV4",), ("SYS",), ("SYS",)]
    assert (ranking.places[0].constraint, ranking.notes) == ("node.hostname==pairs", ())
    assert order(places_for(GpuQuery(1), scene, answers)) == ["tight", "pcie", "pairs"]


@pytest.mark.parametrize("host", HOSTS)
def test_the_gpus_are_those_that_the_gate_would_choose(host):
    dice, scores, variable = random.Random(host), scores_of(host), "DOCKER_RESOURCE_NVIDIA-GPU"
    size = len(scores)
    for _ in range(20):
        # Swarm's pick is faulty, so that the gate settles no tie in its favour.
        count = dice.randint(1, size // 2)
        faulty = dice.sample(range(size), dice.randint(count, size - count))
        cards = tuple(
            Card(uuid("a", n), n, substitute_for=variable, faulty=n in faulty) for n in range(size)
        )
        request = Reservation((variable,), tuple(uuid("a", n) for n in faulty[:count]))
        claim = allocate(request, Inventory(variable, "topology", cards, scores), {})
        answers = {"a": answer("a", size, scores, states=dict.fromkeys(faulty, "faulty"))}
        (place,) = places_for(GpuQuery(count), swarm(node("a", size)), answers).places
        assert place.gpus == claim.gpus


@pytest.mark.parametrize(
    ("query", "answers", "hostnames", "note"),
    [
        (
            GpuQuery(2),
            {"pcie": ANSWERS["pcie"]},
            ["pcie", "pairs"],
            "No NVLink is free for 2 GPUs, so",
        ),
        (GpuQuery(4), ANSWERS, ["pairs", "pcie"], "Not every pair of these GPUs has an NVLink"),
        (
            GpuQuery(2),
            {},
            ["pairs", "pcie"],
            "No agent answered on pairs and pcie, so only Swarm's",
        ),
        (
            GpuQuery(2, model="h100"),
            ANSWERS | {"pcie": AgentAnswer("unreachable")},
            ["pairs"],
            "on pcie, so the model and memory of the free GPUs there are unknown",
        ),
        (
            GpuQuery(2),
            {name: replace(each, by_topology=False) for name, each in ANSWERS.items()},
            ["pairs", "pcie"],
            "each of pairs and pcie gives a task these very GPUs only with the gate on",
        ),
    ],
)
def test_notes(query, answers, hostnames, note):
    ranking = places_for(query, swarm(*NODES), answers)
    assert order(ranking) == hostnames
    assert note in " ".join(ranking.notes)


def test_a_node_that_may_hand_out_a_smaller_gpu_comes_last():
    pairs = ANSWERS["pairs"]
    mixed = replace(pairs, gpus=(replace(pairs.gpus[0], memory_bytes=GIB), *pairs.gpus[1:]))
    ranking = places_for(
        GpuQuery(2, min_memory=40 * GIB), swarm(*NODES), ANSWERS | {"pairs": mixed}
    )
    assert order(ranking) == ["pcie", "pairs"]
    assert "0" not in ranking.places[1].numbers
    assert "pairs has other GPUs under NVIDIA-GPU" in ranking.notes[-1]


def test_counts_replicas_and_mig_instances():
    counted = swarm(node("a", resources={KIND: Amount(4), "VRAM": Amount(320)}))
    assert [(p.kind, p.gpus) for p in places_for(GpuQuery(2), counted, {}).places] == [(KIND, None)]
    assert places_for(GpuQuery(2), counted, {"a": answer("a")}).places[0].numbers == ("0", "1")

    replicas = named(*(f"{uuid('a', gpu)}::{n}" for gpu in range(2) for n in range(2)))
    shared, busy = swarm(node("a", resources={KIND: replicas})), answer("a", 2, held={0: "x.1"})
    assert places_for(GpuQuery(1), shared, {"a": busy}).places[0].numbers == ("1",)
    assert places_for(GpuQuery(2), shared, {"a": busy}).places[0].numbers == ("0", "1")

    sliced = swarm(node("a", resources={"slice": named("MIG-x")}))
    answers = {"a": answer("a", 1, uuid="MIG-x", kind="slice")}
    assert places_for(GpuQuery(1), sliced, answers).why_none.message == "No node offers whole GPUs."
    assert order(places_for(GpuQuery(1, min_memory=GIB), sliced, answers)) == ["a"]


def test_namesakes_are_told_apart_by_id():
    ranking = places_for(GpuQuery(1), swarm(node("a"), node("b", hostname="A")), {})
    assert {place.constraint for place in ranking.places} == {"node.id==a", "node.id==b"}


@pytest.mark.parametrize(
    ("query", "answers", "reason", "words"),
    [
        (GpuQuery(9), ANSWERS, "exceeds-node", "offers 8"),
        (
            GpuQuery(1, 90 * GIB, "H*"),
            ANSWERS,
            "all-busy",
            "named like 'H*' and with 90.0 GiB or more",
        ),
        (GpuQuery(1, model="L4"), ANSWERS, "all-busy", "room on 2 nodes, but by the agents none"),
        (GpuQuery(1, model="H100"), {}, None, "No agent answered"),
    ],
)
def test_no_room(query, answers, reason, words):
    ranking = places_for(query, swarm(*NODES), answers)
    assert (ranking.places, ranking.why_none.reason) == ((), reason)
    assert words in ranking.why_none.message


@pytest.mark.parametrize(("gpus", "words"), [(None, "reserves no"), (0, "takes every free GPU")])
def test_a_service_must_reserve_a_number(gpus, words):
    with pytest.raises(AgentError, match=words):
        places_for_service(service(wants=needs(gpus)), swarm(*NODES), {})


def plan(*tasks, answers=ANSWERS, interrupt=False, **fields):
    train = replace(TRAIN, **fields)
    scene = swarm(*NODES, train, *tasks)
    ranking = places_for_service(train, scene, answers)
    return plan_move(train, scene, ranking, interrupt=interrupt, timeout=60)


def test_a_move_pins_waits_and_unpins():
    rest = [AwaitTask(TRAIN, NODES[0], 60), Unpin(TRAIN, "Node.ID==pairs")]
    assert plan(waiting(TRAIN)) == [Pin(TRAIN, "Node.ID==pairs"), *rest]
    assert plan(ON_PCIE, interrupt=True) == [Pin(TRAIN, "Node.ID==pairs", "train.1 on pcie"), *rest]


def test_a_task_is_judged_by_the_gpus_that_it_has_and_stays_unless_it_gains():
    gate_chose = ANSWERS | {"pairs": answer("pairs", 8, PAIRS, held={2: "train.1", 3: "train.1"})}
    scene = swarm(*NODES, TRAIN, running(TRAIN, "pairs", 0, 7))
    best = places_for_service(TRAIN, scene, gate_chose).places[0]
    assert (best.is_current, best.numbers) == (True, ("2", "3"))
    assert plan(ON_PCIE, answers={}, interrupt=True) == []
    assert plan(ON_PCIE, interrupt=True, needs=needs(2, constraints=("node.id!=pairs",))) == []


def test_a_task_leaves_a_cordoned_gpu_and_a_node_that_fails_it():
    cordoned = ANSWERS | {"pairs": answer("pairs", 8, PAIRS, states={0: "cordoned"})}
    steps = plan(running(TRAIN, "pairs", 0, 1), answers=cordoned, interrupt=True)
    assert steps[1].node.id == "pcie"
    failed = running(TRAIN, "pairs", 0, 1, id="old", state="failed", desired_state="shutdown")
    steps = plan(failed, running(TRAIN, "pairs", 0, 1, state="ready", desired_state="ready"))
    assert (steps[0].stops, steps[1].node.id) == ("", "pcie")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (plan(ON_PCIE), "would stop train.1 on pcie"),
        (plan(replace(ON_PCIE, state="assigned")), "would stop train.1 on pcie"),
        (plan(ON_PCIE, answers={"pairs": ANSWERS["pairs"]}, interrupt=True), "may be the better"),
        (plan(ON_PCIE, waiting(TRAIN), interrupt=True), "An update of train is under way"),
        (plan(replace(ON_PCIE, state="complete", desired_state="shutdown")), "finished work"),
        (plan(replicas=2), "has 2 replicas"),
        (plan(replicas=0), "scaled to 0"),
        (plan(mode="global"), "is global"),
        (plan(mode="replicated-job"), "any update runs a job again"),
        (plan(labels={WITHHELD_LABEL: ""}), "placeholder"),
        (plan(needs=needs(2, constraints=("Node.ID==pcie",))), "another `cluster place --apply`"),
    ],
)
def test_refusals(steps, words):
    (refusal,) = steps
    assert isinstance(refusal, Refuse)
    assert words in refusal.cause


@pytest.mark.parametrize(
    ("current", "previous", "task_waits", "due"),
    [
        (["own", "PIN"], ["own"], False, ["own"]),
        (["own"], ["own", "PIN"], False, ["own"]),
        (["own"], ["own"], False, None),
        (["own", "PIN"], ["own"], True, ["own", "Node.ID!=none"]),
        (["own", "Node.ID!=none"], ["own", "PIN"], True, ["own"]),
        (["other"], ["own", "PIN"], True, None),  # a write would strand the task
    ],
)
def test_unpinning(current, previous, task_waits, due):
    assert next_constraints(Unpin(TRAIN, "PIN"), current, previous, task_waits) == due
