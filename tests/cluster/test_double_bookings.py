"""The leader's warning of a GPU that Swarm has booked twice."""

import pytest

from agent.cluster.rules import double_bookings
from tests.cluster.swarms import holder, node, running, service, swarm

A, B, FIRST = node("a"), node("b"), holder("first", "a", 0, 1)
SECOND = service("second")
SCENES = {
    "apart": (holder("second", "a", 2), []),
    "on two nodes": (holder("second", "b", 0), []),
    "one GPU": (holder("second", "a", 1), ["second"]),
    "two GPUs": (holder("second", "a", 0, 1), ["second"]),
    "one task with a GPU twice": (holder("second", "a", 2, 2), []),
    "one is stopping": ((SECOND, running(SECOND, "a", 0, desired_state="shutdown")), []),
    "one has ended": ((SECOND, running(SECOND, "a", 0, state="failed")), []),
}


@pytest.mark.parametrize(("other", "named"), SCENES.values(), ids=SCENES)
def test_two_wanted_tasks_on_one_gpu_are_one_risk(other, named):
    found = list(double_bookings.findings(swarm(A, B, *FIRST, *other)))
    assert [(each.code, each.service) for each in found] == [("eviction-risk", n) for n in named]
    assert all("one GPU of a for first.1 and second.1." in each.message for each in found)
