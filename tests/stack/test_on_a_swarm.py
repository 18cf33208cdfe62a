"""Kinds, sizes, constraints and room, on swarms that are written down."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.cluster.records import STACK_LABEL, WITHHELD_LABEL, Amount
from agent.stack.rules.capacity import Demand, shortages
from tests.cluster.swarms import holder, named, node, swarm
from tests.stack.stacks import KIND, app, check, codes, reserves, stack_of

A, B = node("a", 2, labels={"zone": "east"}), node("b", 3)
PAIR = swarm(A, B, node("boss", 0, role="manager"))
COUNTED = swarm(node("a", resources={"big": named("GPU-1"), KIND: Amount(2), "VRAM": Amount(80)}))
START_FIRST = {"order": "start-first"}
ON_FAILURE = {"restart_policy": {"condition": "on-failure"}}


def where(*constraints, **more):
    return {"placement": {"constraints": list(constraints), **more}}


EAST = where("node.labels.zone == east")
ON_GPU_NODES = {"mode": "global", **where("node.role == worker")}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (reserves(1, replicas=5), ""),
        (reserves(1, replicas="${N:-6}"), "exceeds-cluster"),
        (reserves(3), ""),
        (reserves(4), "exceeds-node"),
        (reserves(("gpu", 1)), "unknown-kind"),
        (reserves(("gpu", 1), **where("node.labels.x == y")), "constraint-unmet unknown-kind"),
        (reserves(("gpu", 9), replicas=0, update_config=START_FIRST), ""),
        (reserves(0, replicas=9), "zero-value"),
        (reserves(("", 1), replicas=9), "unknown-kind"),
        (reserves(("gpu", "1")), "unknown-kind value-not-number"),
        (reserves("4"), "exceeds-node value-not-number"),
        (reserves("1", replicas=6), "exceeds-cluster value-not-number"),
        (reserves(("gpu", 1))["deploy"], "misplaced-reservation unknown-kind"),
        ({"generic_resources": ["gpu=1"]}, "misplaced-reservation unknown-kind"),
        (reserves(3, **EAST), "constraint-unmet"),
        (reserves(1, **where("node.role == manager")), "constraint-unmet"),
        (reserves(1, replicas=3, **EAST), "exceeds-cluster"),
        (reserves(1, replicas=2, **where(max_replicas_per_node=1)), ""),
        (reserves(1, replicas=3, **where(max_replicas_per_node=1)), "exceeds-cluster"),
        (reserves(1, replicas=9, mode="replicated-job"), ""),
        (reserves(1, replicas=9, restart_policy={"condition": "none"}), ""),
        (reserves(1, replicas=9, **ON_FAILURE), "may-wait"),
        (reserves(1, replicas=9, **ON_FAILURE) | {"ports": ["80:80"]}, "exceeds-cluster"),
        (reserves(1, replicas=9, **ON_FAILURE) | {"healthcheck": {"test": "x"}}, "exceeds-cluster"),
        (reserves(4, mode="replicated-job"), "exceeds-node"),
        (reserves(2, **ON_GPU_NODES), ""),
        (reserves(1, mode="global"), "exceeds-node"),
        (reserves(1, **ON_GPU_NODES, update_config=START_FIRST), ""),
        (reserves(2, **ON_GPU_NODES, update_config=START_FIRST), "start-first-no-spare"),
        (reserves(1, replicas=4, update_config=START_FIRST | {"parallelism": 4}), ""),
        (reserves(1, replicas=5, rollback_config=START_FIRST), "start-first-no-spare"),
        (reserves(2, replicas=2, update_config=START_FIRST), "start-first-no-spare"),
        ({"deploy": {"update_config": START_FIRST, "replicas": 99}}, ""),
        ({"deploy": where("node.labels.x == y")}, "constraint-unmet"),
        ({"deploy": {"mode": "global", **where("node.labels.x == y")}}, ""),
    ],
)
def test_one_service(keys, expected):
    findings = check(app(keys), swarm=PAIR).findings
    assert sorted(each.code for each in findings) == expected.split()
    assert all(each.line.number for each in findings)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (reserves(2, ("VRAM", 80), ("big", 1)), ""),
        (reserves(3), "exceeds-node"),
        (reserves(1, ("VRAM", 50), replicas=2), "exceeds-cluster"),
        (reserves(("big", 1), replicas=2), "exceeds-cluster"),
        (reserves(1, ("SSD", 1)), "unknown-kind"),
    ],
)
def test_counts_and_several_kinds(keys, expected):
    assert codes(app(keys), swarm=COUNTED) == expected.split()


def test_memory_that_no_gpu_node_has():
    keys = reserves(1)
    keys["deploy"]["resources"]["reservations"]["memory"] = "65G"
    assert codes(app(keys), swarm=PAIR) == ["other-resources"]


def test_services_are_counted_together():
    assert codes(stack_of(x=reserves(3), y=reserves(2)), swarm=PAIR) == []
    (finding,) = check(stack_of(x=reserves(1, replicas=4), y=reserves(2)), swarm=PAIR).findings
    assert "need 6 NVIDIA-GPU (x 4 x 1 and y 1 x 2)" in finding.message
    assert (finding.service, finding.lines) == ("x", "deploy:\n  replicas: 3")
    threes = swarm(node("a", 3), node("b", 3))
    (finding,) = check(app(reserves(2, replicas=3)), swarm=threes).findings
    assert "cannot span nodes" in finding.message


def test_the_advice_names_the_swarms_own_kind():
    lower = swarm(node("a", resources={"gpu": named("GPU-1", "GPU-2")}))
    for keys in ({"gpus": "all"}, reserves(2)):
        (finding,) = check(app(keys), swarm=lower).findings
        assert finding.lines.split()[-4:] == ["kind:", "gpu", "value:", "2"]


def test_the_advice_asks_for_no_more_than_a_node_has():
    (finding,) = check(app(gpus=8), swarm=PAIR).findings
    assert "no node has more than 3" in finding.fix
    assert finding.lines.endswith("value: 3")


def deployed(stack, name, *gpus):
    return holder(f"{stack}_{name}", "a", *gpus, labels={STACK_LABEL: stack})


def test_its_own_tasks_are_not_counted_with_or_without_its_name():
    scene, text = swarm(A, *deployed("ml", "app", 0, 1)), app(reserves(1, replicas=2))
    for name in (None, "ml"):
        report = check(text, swarm=scene, name=name)
        assert (report.findings, report.own_stack) == ((), "ml")
    (finding,) = check(text, swarm=scene, name="copy").findings
    assert "held by ml_app.1" in finding.message


def test_only_one_stack_is_taken_for_its_own():
    scene = swarm(A, *deployed("test", "app", 0), *deployed("prod", "app", 1))
    assert codes(app(reserves(1)), swarm=scene) == []
    assert codes(app(reserves(2)), swarm=scene) == ["exceeds-cluster"]


def test_a_helper_in_common_does_not_make_a_stack_its_own():
    redis = holder("other_redis", "a", labels={STACK_LABEL: "other"})
    redis[0].needs.resources.clear()
    scene = swarm(A, *redis, *deployed("other", "train", 0))
    assert codes(stack_of(redis={}, app=reserves(2)), swarm=scene) == ["exceeds-cluster"]


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ((A, *holder("web", "a", 0)), "held by web.1"),
        ((A, *holder("out", "a", 0, labels={WITHHELD_LABEL: ""})), "faulty or cordoned: 1"),
        ((node("a", 2, availability="drain"),), "Drained, paused or down: a"),
    ],
)
def test_what_it_cannot_have_now_is_named(parts, words):
    (finding,) = check(app(reserves(2)), swarm=swarm(*parts)).findings
    assert (finding.code, words in finding.message) == ("exceeds-cluster", True)


def test_another_stacks_job_will_end():
    scene = swarm(A, *holder("job", "a", 0, mode="replicated-job"))
    assert codes(app(reserves(2)), swarm=scene) == []


def can_place(demands, supply):
    tasks = [demand for demand in demands for _ in range(demand.tasks)]
    for nodes in itertools.product(*(sorted(task.nodes) for task in tasks)):
        placed = list(zip(tasks, nodes, strict=True))
        used = {name: sum(task.each for task, on in placed if on == name) for name in supply}
        if all(used[name] <= supply[name] for name in supply) and all(
            placed.count(pair) <= (pair[0].max_per_node or 99) for pair in placed
        ):
            return True
    return False


SIZES = st.tuples(
    st.integers(1, 2),
    st.integers(1, 3),
    st.frozensets(st.sampled_from("abc"), min_size=1),
    st.integers(0, 2),
)


@given(st.lists(SIZES, max_size=3), st.fixed_dictionaries(dict.fromkeys("abc", st.integers(0, 5))))
def test_a_shortage_is_one_that_no_order_of_placing_avoids(sizes, supply):
    demands = [Demand(str(at), *each) for at, each in enumerate(sizes)]
    found = bool(shortages(demands, supply))
    assert not (found and can_place(demands, supply))
    if len(demands) == 1:
        assert found != can_place(demands, supply)
