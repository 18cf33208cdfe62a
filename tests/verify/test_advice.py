"""The next step fits the container, and the node."""

from dataclasses import replace

import pytest

from agent.allocation.formats import RUNTIME_NAME, Claim
from agent.model.phrases import TURN_ON_THE_GATE
from rig.scenes import ENGINE, UUIDS, container, id_of, judge, use

GATED = {"engine": replace(ENGINE, default_runtime=RUNTIME_NAME)}
NO_SWARM = {"engine": replace(ENGINE, in_swarm=False)}
ALL_LEASED = {"settings": {"gpus": {"lease": "all"}}}
ONE_LEASED = {"settings": {"gpus": {"lease": [UUIDS[3]]}}}
WAYS = AS_SERVICE, RESERVE, RUN_LEASED, UPDATE_LEASED, GATE, NO_MONITOR = (
    "as a service with `--generic-resource NVIDIA-GPU=1`",
    "`docker service update --generic-resource-add NVIDIA-GPU=1 web`",
    "`-e GPU_LEASE=1`",
    "`docker service update --env-add GPU_LEASE=1 web`",
    TURN_ON_THE_GATE,
    "drop GPU_LEASE=monitor",
)


def fix_of(code, *things, **fields):
    (fix,) = (finding.fix for finding in judge(*things, **fields).findings if finding.code == code)
    return fix


@pytest.mark.parametrize(
    ("user", "node", "ways"),
    [
        (container("plain"), {}, [AS_SERVICE]),
        (container("plain"), NO_SWARM, []),
        (container("web.1"), {}, [RESERVE]),
        (container("web.1", told_to_stop=True), {}, []),
        (container("plain"), GATED | ALL_LEASED, [RUN_LEASED]),
        (container("plain"), GATED | ONE_LEASED, [AS_SERVICE, RUN_LEASED]),
        (container("plain"), ALL_LEASED, [RUN_LEASED, GATE]),
        (container("web.1"), GATED | ALL_LEASED, [UPDATE_LEASED]),
        (container("web.1", claim=Claim("monitor")), GATED, [RESERVE, NO_MONITOR]),
    ],
)
def test_an_unreserved_user_is_told_the_ways_that_are_open_to_it(user, node, ways):
    fix = fix_of("unreserved-use", user, use(user.name, 0), **node)
    assert [way for way in WAYS if way in fix] == ways


@pytest.mark.parametrize(
    ("code", "access"),
    [
        ("wrong-gpu", {"reach": [0, 1]}),
        ("over-exposed", {"reach": [0, 1]}),
        ("unreachable", {"reach": []}),
        ("unreachable", {"reach": [], "visible": [0]}),
    ],
)
@pytest.mark.parametrize("told_to_stop", [True, False, None])
def test_a_task_that_is_shutting_down_is_left_to_finish(code, access, told_to_stop):
    fix = fix_of(code, container("t.1", [0], told_to_stop=told_to_stop, **access), use("t.1", 1))
    assert ("let it finish" in fix) == bool(told_to_stop) != ("service update --force" in fix)


def test_a_double_booking():
    old, new = container("old.1", [0], started_at="1"), container("new.1", [0], started_at="2")
    assert TURN_ON_THE_GATE in fix_of("double-booked", old, new)
    assert "update --force new`" in fix_of("double-booked", old, new, **GATED)
    assert "Swarm" not in fix_of("double-booked", container("a", [0]), container("b", [0]))
    fix = fix_of("double-booked", replace(old, told_to_stop=True), new, **GATED)
    assert fix == f"old.1 ({id_of('old.1')[:12]}) is already shutting down, so let it finish."


def test_an_exec_is_named_as_one_unless_the_job_strays_too():
    task, by_exec = container("t.1", [0], reach=[0, 1]), replace(use("t.1", 1), by_exec=True)
    finding = judge(task, by_exec).findings[0]
    assert (finding.code, "from an exec" in finding.message) == ("wrong-gpu", True)
    assert finding.fix.startswith("End that process")
    assert "exec" not in judge(task, by_exec, use("t.1", 1)).findings[0].message


def test_an_exec_takes_no_protection_from_a_victim():
    task, by_exec = container("t.1", [0], reach=[0, 1]), replace(use("t.1", 1), by_exec=True)
    assert judge(task, by_exec, use(None, 0)).victims == {task.id}
