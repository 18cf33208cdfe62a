import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.allocation.allocate import allocate
from agent.allocation.formats import Card, Claim, Inventory, dump_inventory, load_inventory
from agent.allocation.request import RefusedError, parse_request
from rig.hosts import scores_of
from rig.scenes import GONE, UUIDS, VARIABLE, A, B, C, D

GIB = 2**30


def inventory(placement="swarm", every=None, **by_letter):
    """Four GPUs, with NVLink from A to D and from B to C."""
    fields = [
        {"slots": 1, "substitute_for": VARIABLE} | (every or {}) | by_letter.get(letter, {})
        for letter in "ABCD"
    ]
    cards = tuple(Card(UUIDS[n], n, n, 80 * GIB)._replace(**fields[n]) for n in range(4))
    return Inventory(VARIABLE, placement, cards, scores_of("gpuallocator-4xrtx8000"))


def ask(environment, node, **holders):
    environment = {VARIABLE: environment} if isinstance(environment, str) else environment
    return allocate(parse_request(environment), node, holders)


def held(*gpus, **fields):
    return Claim("swarm", gpus, **fields)


POOL = inventory(every={"substitute_for": "", "lease": "yes"})
HALVES = inventory(every={"slots": 2})
TASKS = {
    "free": (B, inventory(), {}, [B], ""),
    "free, though badly linked": (f"{A},{B}", inventory(), {}, [A, B], ""),
    "no inventory": (f"{B}::1,{B}::0", None, {"x": held(B)}, [B], ""),
    "newer than the inventory": (GONE, inventory(), {}, [GONE], ""),
    "short and repeated": (f"{B[:12]},{B}", inventory(), {}, [B], ""),
    "named twice": (f"{A},{A}", inventory(), {}, [A, D], "one GPU twice"),
    "named twice, and held": (f"{A},{A}", inventory(), {"x": held(A)}, [B, C], "held by x"),
    "held": (A, inventory(), {"x": held(A)}, [D], "GPU 0 is held by x"),
    "faulty": (A, inventory(A={"faulty": True}), {}, [D], "GPU 0 is faulty"),
    "unused ones first": (A, inventory(D={"busy": True}), {"x": held(A)}, [B], "held by x"),
    "never from outside Swarm's": (
        A,
        inventory(D={"substitute_for": ""}),
        {"x": held(A)},
        [B],
        "held",
    ),
    "never of another kind": (A, inventory(D={"substitute_for": "X"}), {"x": held(A)}, [B], "held"),
    "held by a short UUID": (A, inventory(), {"x": held(A[:12])}, [D], "held by x"),
    "replicas of a GPU that is leaving": (
        f"{A}::1",
        inventory(every={"slots": 2, "substitute_for": ""}),
        {"x": held(A, shared=True)},
        [A],
        "",
    ),
    "half held": (f"{A},{B}", inventory(), {"x": held(A)}, [B, C], "held by x"),
    "topology": (f"{A},{B}", inventory("topology"), {}, [A, D], "topology"),
    "topology, already right": (f"{B},{C}", inventory("topology"), {}, [B, C], ""),
    "a replica": (f"{B}::1", HALVES, {}, [B], ""),
    "replicas spread": (f"{A}::1", HALVES, {"x": held(A, shared=True)}, [D], "less loaded"),
    "two replicas of one GPU": (f"{A}::0,{A}::1", HALVES, {}, [A, D], "one GPU twice"),
    "a replica of a GPU held whole": (f"{A}::0", HALVES, {"x": held(A)}, [D], "held by x"),
}


@pytest.mark.parametrize(("said", "node", "holders", "gpus", "why"), TASKS.values(), ids=TASKS)
def test_tasks(said, node, holders, gpus, why):
    claim = ask(said, node, **holders)
    assert (list(claim.gpus), claim.swarm_said) == (gpus, tuple(said.split(",")))
    assert why in claim.reason if why else not claim.reason


def test_leases_are_well_linked_and_distinct_unless_named():
    first = ask({"GPU_LEASE": "2", "GPU_LEASE_NAME": "x"}, POOL)
    assert first.gpus == (A, D)
    assert ask({"GPU_LEASE": "2", "GPU_LEASE_NAME": "x"}, POOL, one=first) == first
    assert ask({"GPU_LEASE": "2", "GPU_LEASE_NAME": "y"}, POOL, one=first).gpus == (B, C)
    assert ask({"GPU_LEASE": " 2 "}, POOL, one=first._replace(name="")).gpus == (B, C)


@pytest.mark.parametrize("size", ["40GiB", "40 gb", "40g", "40960MiB", "24.5Gi"])
def test_a_minimum_memory_narrows_the_choice(size):
    small = {"substitute_for": "", "lease": "yes", "memory_bytes": 24 * GIB}
    node = inventory(every=small, C={"memory_bytes": 40 * GIB})
    assert ask({"GPU_LEASE": "1", "GPU_LEASE_MIN_MEMORY": size}, node).gpus == (C,)


NAMED = {"x": Claim("lease", (A, D), name="job")}
REFUSALS = [
    (A, inventory(), {"x": held(A, B), "y": held(C, D)}, "0 of 4 are free: GPU 0 is held by x;"),
    ({"GPU_LEASE": "3"}, POOL, NAMED, "2 of 4 are free: GPU 0 is held by x (lease job)"),
    ({"GPU_LEASE": "1", "GPU_LEASE_NAME": "job"}, POOL, NAMED, "job of x has GPU 0, GPU 3"),
    (
        {"GPU_LEASE": "2", "GPU_LEASE_NAME": "job", "GPU_LEASE_MIN_MEMORY": "90GiB"},
        POOL,
        NAMED,
        "which has only 80.0GiB",
    ),
    ({"GPU_LEASE": "1"}, inventory(), {}, "no GPU under gpus.lease"),
    ({"GPU_LEASE": "1"}, inventory(A={"lease": "after-restart"}), {}, "until dockerd restarts"),
    ({"GPU_LEASE": "1"}, None, {}, "swarm-gpu-agent sync"),
    *(({"GPU_LEASE": bad}, POOL, {}, "must be a number") for bad in ("0", "-1", "all", "1.5", "²")),
    ({"GPU_LEASE": "1", "GPU_LEASE_MIN_MEMORY": "40"}, POOL, {}, "a size such as 40GiB"),
    ({"GPU_LEASE": "1", "GPU_LEASE_NAME": "a\nb"}, POOL, {}, "letters, digits"),
    ({"GPU_LEASE_NAME": "x"}, POOL, {}, "needs GPU_LEASE"),
    ({"GPU_LEASE": "1", VARIABLE: A}, POOL, {}, "drop one"),
]


@pytest.mark.parametrize(("environment", "node", "holders", "message"), REFUSALS)
def test_refusals_say_who_holds_what(environment, node, holders, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        ask(environment, node, **holders)


@pytest.mark.parametrize("environment", [{}, {"GPU_LEASE": ""}, {VARIABLE: "2"}, {VARIABLE: ""}])
def test_what_is_no_request(environment):
    assert parse_request(environment) is None


whole = st.lists(st.sampled_from([A, B, C]), min_size=1, max_size=2, unique=True)
requests = st.one_of(
    whole.map(",".join),
    st.sets(st.sampled_from([f"{A}::0", f"{A}::1", f"{B}::0"]), min_size=1)
    .map(sorted)
    .map(",".join),
    st.sampled_from(["", "x"]).map(lambda name: {"GPU_LEASE": "1", "GPU_LEASE_NAME": name}),
    st.none(),  # the oldest container ends
)


@given(st.sampled_from(["swarm", "topology"]), st.lists(requests, max_size=15))
def test_no_order_of_creates_books_a_gpu_twice(placement, sequence):
    leased = {"substitute_for": "", "lease": "yes"}
    node = inventory(placement, every={"slots": 2}, C={"faulty": True}, D=leased)
    holders = {}
    for number, request in enumerate(sequence):
        if request is None:
            holders.pop(next(iter(holders), None), None)
            continue
        try:
            claim = holders[f"c{number}"] = ask(request, node, **holders)
        except RefusedError:
            continue
        assert set(claim.gpus) <= ({D} if claim.kind == "lease" else {A, B})
        assert len(set(claim.gpus)) == (len(claim.swarm_said) or 1)
        for gpu, count in Counter(g for each in holders.values() for g in each.gpus).items():
            on_it = [each for each in holders.values() if gpu in each.gpus]
            replicas = count <= 2 and all(each.shared for each in on_it)
            assert count == 1 or replicas or all(each.name == "x" for each in on_it)


def test_an_inventory_may_have_no_cards():
    """As that of a GPU in MIG mode has, until its instances are made."""
    empty = Inventory(VARIABLE, "swarm", (), ())
    assert load_inventory(dump_inventory(empty)) == empty


def test_a_lease_of_several_gets_the_smallest_cards_that_are_alike():
    every, small = {"lease": "yes"}, {"memory_bytes": 24 * GIB}
    assert ask({"GPU_LEASE": "2"}, inventory(every=every, A=small, B=small)).gpus == (A, B)
    assert ask({"GPU_LEASE": "2"}, inventory(every=every, A=small)).gpus == (B, C)


def test_free_replicas_on_one_gpu_are_no_two_gpus():
    full = {name: held(A, B, C, shared=True) for name in "xy"}
    with pytest.raises(RefusedError, match="1 of 4 is free, as replicas of one GPU count once"):
        ask(f"{D}::0,{D}::1", HALVES, **full)
