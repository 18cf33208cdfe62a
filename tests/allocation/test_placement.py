from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.allocation.placement import (
    adjacent_order,
    best_set,
    best_split,
    searched_split,
    set_score,
)
from rig.hosts import HOSTS, doubled, scores_of

UPSTREAM = [(name, case) for name, host in HOSTS.items() for case in host.get("cases", ())]


@pytest.mark.parametrize(("name", "case"), UPSTREAM)
def test_the_results_of_nvidias_allocator(name, case):
    chosen = best_set(scores_of(name), case["available"], case["size"], case["required"])
    assert list(chosen) in map(sorted, (case["expected"], *case["equally_good"]))


def test_it_leaves_a_good_set_behind_rather_than_take_the_best():
    scores = scores_of("dgx1-v100")
    assert set_score(scores, (0, 4)) > set_score(scores, (4, 5))
    assert best_set(scores, [0, 2, 4, 5], 2) in ((4, 5), (0, 2))


def test_a_single_gpu_breaks_up_no_pair():
    assert best_set(scores_of("gpuallocator-4xrtx8000"), [0, 1, 3], 1) == (1,)


def test_numa_decides_where_every_pair_is_sys():
    numa = HOSTS["rtx4090-8gpu-all-sys"]["numa"]
    far = numa.index(next(node for node in numa if node != numa[0]))
    chosen = best_set(scores_of("rtx4090-8gpu-all-sys"), [0, far, far + 1], 2)
    assert chosen == (far, far + 1)


def brute_force(scores, pool, size):
    """The best total of all splits, found the slow and plain way."""
    if len(pool) <= size:
        return set_score(scores, pool)
    return max(
        set_score(scores, group) + brute_force(scores, sorted(set(pool) - set(group)), size)
        for group in combinations(pool, size)
    )


@given(st.sampled_from(sorted(HOSTS)), st.sets(st.integers(0, 7), min_size=4), st.integers(2, 4))
def test_the_exact_split_is_exact(name, free, size):
    scores, pool = doubled(scores_of(name)), tuple(sorted(free))
    assert best_split(scores, pool, size, set())[0] == brute_force(scores, pool, size)


@pytest.mark.parametrize("name", [name for name, host in HOSTS.items() if host["gpus"] == 8])
@pytest.mark.parametrize("size", [3, 4, 5, 8])
def test_the_search_for_large_hosts_finds_the_best_split_of_real_boards(name, size):
    request = (doubled(scores_of(name)), tuple(range(13)), size, set())
    assert searched_split(*request)[0] == best_split(*request)[0]


def test_sixteen_gpus_are_split_by_board():
    assert best_set(doubled(scores_of("dgx1-v100")), range(16), 8) == tuple(range(0, 16, 2))


@given(st.sampled_from(sorted(HOSTS)), st.sets(st.integers(0, 15)), st.integers(0, 9), st.data())
def test_a_choice_is_free_whole_and_has_what_was_required(name, free, size, data):
    scores = doubled(scores_of(name))
    free = sorted(gpu for gpu in free if gpu < len(scores))
    required = data.draw(st.sets(st.sampled_from(free), max_size=2)) if free else set()
    chosen = best_set(scores, free, size, list(required))
    if max(1, len(required)) <= size <= len(free):
        assert len(set(chosen)) == size
        assert required <= set(chosen) <= set(free)
    else:
        assert chosen == ()


@pytest.mark.parametrize("name", HOSTS)
def test_swarms_first_pairs_are_the_best_pairs(name):
    scores = scores_of(name)
    order = adjacent_order(scores)
    assert sorted(order) == list(range(len(scores)))
    total = sum(scores[a][b] for a, b in zip(order[::2], order[1::2], strict=True))
    assert total == best_split(scores, tuple(sorted(order)), 2, set())[0]


def test_equal_links_keep_the_index_order():
    assert adjacent_order([[0] * 5] * 5) == [0, 1, 2, 3, 4]
