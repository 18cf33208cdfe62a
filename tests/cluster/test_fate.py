"""What becomes of a task that fails. tests/node/test_waiting.py holds this against real Swarm."""

from dataclasses import replace

import pytest

from agent.cluster.records import RestartPolicy
from agent.cluster.rules.fate import fate_of
from tests.cluster.swarms import NOW, running, service, swarm

TRAIN = service()


@pytest.mark.parametrize(
    ("condition", "max_attempts", "failures", "fate"),
    [
        ("any", 0, 99, "retried"),
        ("on-failure", 0, 0, "retried"),
        ("none", 0, 0, "last-try"),
        ("none", 9, 0, "last-try"),
        ("any", 3, 2, "few-tries"),
        ("any", 3, 3, "last-try"),
        ("any", 5, 4, "retried"),
        ("any", 5, 5, "last-try"),
        ("any", 10, 5, "few-tries"),
    ],
)
def test_by_its_restart_policy(condition, max_attempts, failures, fate):
    task = running(TRAIN, "a", 0, state="starting", restart=RestartPolicy(condition, max_attempts))
    earlier = [
        replace(task, id=f"old{n}", state="failed", state_since=NOW - 9) for n in range(failures)
    ]
    others = (replace(task, id="older spec", outdated=True), running(TRAIN, "a", 1, slot=2))
    assert fate_of(task, swarm(TRAIN, task, *earlier, *others)) == fate


@pytest.mark.parametrize(("max_attempts", "fate"), [(50, "retried"), (9, "few-tries")])
def test_old_failures_only_use_up_attempts(max_attempts, fate):
    task = running(TRAIN, "a", 0, restart=RestartPolicy("any", max_attempts))
    earlier = [replace(task, id=f"old{n}", state="failed") for n in range(5)]
    assert fate_of(task, swarm(TRAIN, task, *earlier)) == fate


@pytest.mark.parametrize(
    "fields", [{"desired_state": "remove"}, {"desired_state": "shutdown"}, {"state": "rejected"}]
)
def test_one_that_swarm_is_ending_is_unwanted(fields):
    task = running(TRAIN, "a", 0, **fields)
    assert fate_of(task, swarm(TRAIN, task)) == "unwanted"


def test_so_is_one_that_swarm_has_forgotten_or_whose_service_is_gone():
    task = running(TRAIN, "a", 0)
    assert (fate_of(None, swarm(TRAIN)), fate_of(task, swarm(task))) == ("unwanted", "unwanted")


@pytest.mark.parametrize(("is_global", "fate"), [(False, "last-try"), (True, "few-tries")])
def test_a_job_uses_up_attempts_on_any_node_unless_it_is_global(is_global, fate):
    fields = {"slot": 0, "is_global": is_global, "restart": RestartPolicy("on-failure", 1)}
    earlier = running(TRAIN, "a", 0, id="old", name="train.a", state="failed", **fields)
    task = running(TRAIN, "b", 0, name="train.b", **fields)
    assert fate_of(task, swarm(TRAIN, earlier, task)) == fate
