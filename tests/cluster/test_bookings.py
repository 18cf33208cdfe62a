"""What is offered, held, withheld and free."""

import pytest

from agent.cluster.records import WITHHELD_LABEL, Amount
from agent.cluster.rules.bookings import bookings, gpu_kinds
from tests.cluster.swarms import KIND, answer, holder, named, node, running, service, swarm, uuid

A, WEB = node("a"), service("web")
COUNTED = node("a", resources={KIND: Amount(4)})
SHARED = node("a", resources={KIND: named("GPU-x::0", "GPU-x::1", "GPU-y::0", "GPU-y::1")})
PLACEHOLDER = holder("hold", "a", 3, labels={WITHHELD_LABEL: ""})


@pytest.mark.parametrize(
    ("parts", "held_withheld_free"),
    [
        ((A,), (0, 0, 4)),
        ((A, *holder("web", "a", 0, 1), *PLACEHOLDER), (2, 1, 1)),
        ((A, running(WEB, "a", 0, state="assigned")), (1, 0, 3)),
        ((A, running(WEB, "a", 0, desired_state="remove")), (1, 0, 3)),
        ((A, running(WEB, "a", 0, state="complete")), (0, 0, 4)),
        ((A, running(WEB, "a", 9)), (0, 0, 4)),  # a card that the node no longer offers
        ((A, *holder("one", "a", 0), *holder("two", "a", 0)), (2, 0, 2)),
        ((COUNTED, running(WEB, "a", assigned={KIND: Amount(3)})), (3, 0, 1)),
        ((COUNTED, running(WEB, "a", assigned={KIND: Amount(6)})), (6, 0, 0)),
        ((COUNTED, running(WEB, "a", 0)), (0, 0, 4)),  # from before the node offered a count
        ((SHARED, running(WEB, "a", assigned={KIND: named("GPU-x::0")})), (1, 0, 3)),
    ],
)
def test_figures(parts, held_withheld_free):
    pool = bookings(swarm(*parts))["a"].pool(KIND)
    assert (pool.offered, pool.held, pool.withheld, pool.free) == (4, *held_withheld_free)


def test_a_double_booking_has_two_holders():
    booked = bookings(swarm(A, *holder("one", "a", 0), *holder("two", "a", 0)))["a"]
    assert [task.name for task in booked.holders(KIND)[uuid("a", 0)]] == ["one.1", "two.1"]


def test_replicas_stand_for_their_gpus():
    assert bookings(swarm(SHARED))["a"].pool(KIND).gpus == ("GPU-x", "GPU-y")


def test_kinds_of_gpus():
    counts = dict.fromkeys(("gpu", "VRAM", "GPU_MEMORY", "licence", "fast"), Amount(2))
    mixed = swarm(node("a", resources=counts | {"h100": named("GPU-x"), "ssd": named("sda")}))
    assert gpu_kinds(mixed, {}) == {"gpu", "h100"}
    assert gpu_kinds(mixed, {"a": answer("a", kind="fast")}) == {"gpu", "h100", "fast"}
