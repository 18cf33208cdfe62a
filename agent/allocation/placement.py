"""Chooses the GPUs that belong together, by the links between them.

The policy is that of NVIDIA's go-gpuallocator: split the free GPUs into groups of the wanted
size so that the links within the groups add up best, then take the best group. So it is not
always the best set, but one that leaves good sets behind.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache

Scores = Sequence[Sequence[int]]  # by position, for each pair of GPUs
Group = tuple[int, ...]

_PCIE_POINTS = {"BOARD": 60, "PIX": 50, "PXB": 40, "PHB": 30, "NODE": 20, "SYS": 10}
# Sixteen GPUs have millions of splits, so beyond these limits a search takes over.
_EXACT_UP_TO = 12
_EXACT_PAIRS_UP_TO = 16
_SEARCH_STARTS = 8

# The total of a split, then the score and the members of its best group.
Choice = tuple[int, int, Group]


def link_score(pcie: str | None, nvlinks: int, same_numa_node: bool) -> int:
    """Scores the link between two GPUs, where one NVLink outweighs any PCIe path.

    The NUMA node only breaks ties, for hosts that call every pair SYS.
    """
    return (_PCIE_POINTS.get(pcie or "", 0) + 100 * nvlinks) * 1000 + same_numa_node


def set_score(scores: Scores, group: Sequence[int]) -> int:
    """Adds up the link scores of every pair in a group."""
    return sum(scores[a][b] for a, b in itertools.combinations(group, 2))


def best_set(scores: Scores, free: Sequence[int], size: int, required: Sequence[int] = ()) -> Group:
    """Chooses `size` of the free GPUs, including the required ones. Returns () if it cannot."""
    pool, needed = tuple(sorted(set(free))), set(required)
    if not max(1, len(needed)) <= size <= len(pool) or not needed.issubset(pool):
        return ()
    if len(needed) == size:
        return tuple(sorted(needed))
    if size == 1:  # the one whose going spoils least
        return (
            min(pool, key=lambda g: sorted((scores[g][o] for o in pool if o != g), reverse=True)),
        )
    exact = len(pool) <= (_EXACT_PAIRS_UP_TO if size == 2 else _EXACT_UP_TO)
    return (best_split if exact else searched_split)(scores, pool, size, needed)[2]


def adjacent_order(scores: Scores) -> list[int]:
    """Orders all GPUs with well-linked ones side by side, since Swarm takes the first N free."""

    def closeness(pair: tuple[Group, Group]) -> float:
        links = [scores[a][b] for a in pair[0] for b in pair[1]]
        return sum(links) / len(links)

    clusters: list[Group] = [(gpu,) for gpu in range(len(scores))]
    while len(clusters) > 1:
        first, second = max(itertools.combinations(clusters, 2), key=closeness)
        clusters.remove(second)
        # An odd one goes last, so that it does not push the pairs out of step.
        merged = second + first if len(first) % 2 > len(second) % 2 else first + second
        clusters[clusters.index(first)] = merged
    return [gpu for cluster in clusters for gpu in cluster]


def best_split(scores: Scores, pool: Group, size: int, needed: set[int]) -> Choice:
    """Tries every split. Sets of GPUs are bit masks here, and ties go to the lowest numbers."""
    by_lowest: dict[int, list[tuple[int, int, Group]]] = {1 << gpu: [] for gpu in pool}
    for count in {size, len(pool) % size or size}:
        for group in itertools.combinations(pool, count):
            by_lowest[1 << group[0]].append((_mask(group), set_score(scores, group), group))

    @cache
    def split(rest: int) -> Choice:
        best: Choice = (-1, -1, ()) if rest else (0, -1, ())
        sizes = (size, rest.bit_count() % size)  # a remainder makes one short group
        for mask, score, group in by_lowest.get(rest & -rest, ()):
            if mask & rest == mask and len(group) in sizes:
                total, top_score, top = split(rest ^ mask)
                if len(group) == size and score >= top_score:
                    top_score, top = score, group
                if (total + score, top_score) > best[:2]:
                    best = (total + score, top_score, top)
        return best

    everything = _mask(pool)
    if not needed:
        return split(everything)
    groups = (entry for entries in by_lowest.values() for entry in entries)
    return _best(
        (score + split(everything ^ mask)[0], score, group)
        for mask, score, group in groups
        if len(group) == size and needed.issubset(group)
    )


def searched_split(scores: Scores, pool: Group, size: int, needed: set[int]) -> Choice:
    """Improves greedy splits by swaps. It can miss the best split."""
    others = [gpu for gpu in pool if gpu not in needed]
    whole_sets, left_over = divmod(len(pool), size)
    full, short = [size] * whole_sets, [left_over] if left_over else []
    choices = []
    for turn, start in enumerate(others[:: -(-len(others) // _SEARCH_STARTS)]):
        sizes = short + full if turn % 2 and not needed else full + short
        groups = _greedy_split(scores, pool, sizes, [*needed, start])
        while _swap_for_better(scores, groups, needed):
            pass
        total = sum(set_score(scores, group) for group in groups)
        choices += [
            (total, set_score(scores, group), tuple(sorted(group)))
            for group in groups
            if len(group) == size and needed.issubset(group)
        ]
    return _best(choices)


def _best(choices: Iterable[Choice]) -> Choice:
    return max(sorted(choices, key=lambda choice: choice[2]), key=lambda choice: choice[:2])


def _greedy_split(
    scores: Scores, pool: Group, sizes: list[int], first: list[int]
) -> list[list[int]]:
    groups: list[list[int]] = [first, *([] for _ in sizes[1:])]
    left = [gpu for gpu in pool if gpu not in first]
    for group, size in zip(groups, sizes, strict=True):
        while len(group) < size:
            pulls = [sum(scores[gpu][member] for member in group) for gpu in left]
            group.append(left.pop(pulls.index(max(pulls))))
    return groups


def _swap_for_better(scores: Scores, groups: list[list[int]], pinned: set[int]) -> bool:
    """Makes one pass of swaps over all pairs of groups, and tells whether it made any.

    Each swap raises the total, so the passes end.
    """
    swapped = False
    for one, other in itertools.combinations(groups, 2):
        lean = {
            gpu: sum(scores[gpu][g] for g in other if g != gpu)
            - sum(scores[gpu][g] for g in one if g != gpu)
            for gpu in (*one, *other)
            if gpu not in pinned
        }
        pairs = ((a, b) for a in one if a in lean for b in other if b in lean)
        gain, a, b = max(
            ((lean[a] - lean[b] - 2 * scores[a][b], a, b) for a, b in pairs), default=(0, 0, 0)
        )
        if gain > 0:
            one[one.index(a)], other[other.index(b)] = b, a
            swapped = True
    return swapped


def _mask(group: Group) -> int:
    return sum(1 << gpu for gpu in group)
