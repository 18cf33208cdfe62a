"""Who goes first at the gate, and when waiting ends. Each GPU is a letter."""

import random

import pytest

from agent.allocation.allocate import allocate
from agent.allocation.formats import Card, Claim, Inventory
from agent.allocation.request import Lease, Reservation, ShortageError
from agent.allocation.waiting import can_be_served, reason_to_give_up, with_waiters
from rig.scenes import UUIDS, VARIABLE, A, B, C


def node(size, **first):
    cards = [Card(u, n, slots=1, counted_as=(VARIABLE,)) for n, u in enumerate(UUIDS[:size])]
    cards[0] = cards[0]._replace(**first)
    return Inventory(VARIABLE, "swarm", tuple(cards), ((0,) * size,) * size, (VARIABLE,))


def task(size):
    return Reservation((VARIABLE,), (), ((VARIABLE, size),))


def holding(*uuids):
    return {f"holder of {uuid}": Claim("swarm", (uuid,)) for uuid in uuids}


@pytest.mark.parametrize(
    ("ahead", "held", "cordoned", "may_pass"),
    [
        ([], [A, B], [], True),
        ([1], [A, B], [], False),
        ([1], [A], [], True),
        ([1, 1], [A], [], False),
        ([2], [A, B], [], False),  # it keeps the one that is free
        ([3], [], [C], True),  # it cannot be served until the cordon ends
    ],
)
def test_a_newcomer_gets_only_what_is_not_due_to_earlier_tasks(ahead, held, cordoned, may_pass):
    line = {f"waiter {place}": task(size) for place, size in enumerate(ahead)}
    everyone = with_waiters(holding(*held), line, node(3), cordoned)
    assert can_be_served(task(1), node(3), everyone, cordoned) == may_pass


@pytest.mark.parametrize("seed", range(100))
def test_a_large_task_is_not_starved_by_a_stream_of_small_ones(seed):
    chance, cards = random.Random(seed), node(4)
    size, holders = chance.randint(2, 4), holding(*UUIDS)
    for newcomer in range(size):
        del holders[chance.choice(sorted(holders))]
        everyone = with_waiters(holders, {"large": task(size)}, cards, ())
        if can_be_served(task(1), cards, everyone, ()):
            holders[f"small {newcomer}"] = allocate(task(1), cards, everyone)
    assert can_be_served(task(size), cards, holders, ())


@pytest.mark.parametrize(
    ("fate", "silence", "is_leaving", "words"),
    [
        ("last-try", 0, False, ""),
        ("few-tries", 0, False, ""),
        ("last-try", 121, False, "within 120s"),
        ("unknown", 119, False, ""),
        ("unknown", 121, False, "within 120s"),
        ("unknown", 9999, True, ""),
        ("retried", 0, False, "will try again"),
        ("retried", 0, True, ""),
        ("unwanted", 0, True, "no longer wants"),
    ],
)
def test_when_waiting_ends(fate, silence, is_leaving, words):
    reason = reason_to_give_up(fate, silence, 120, holder_is_leaving=is_leaving)
    assert (words in reason, bool(reason)) == (True, bool(words))


def test_an_occupied_gpu_is_a_shortage_that_names_the_process():
    cards = node(2, occupants=((7, "ollama"),))
    assert allocate(task(1), cards, {}).gpus == (B,)
    with pytest.raises(ShortageError, match=r"GPU 0 is in use by ollama \(PID 7\)"):
        allocate(task(2), cards, {})


def test_nobody_joins_a_lease_whose_gpu_has_become_faulty():
    holders = {"first": Claim("lease", (A,), name="team")}
    with pytest.raises(ShortageError, match="has GPU 0, which is faulty"):
        allocate(Lease(1, "team"), node(2, faulty=True, lease="yes"), holders)
