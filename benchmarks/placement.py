"""The search for the best-linked GPUs, on hosts twice the size of real ones."""

import itertools
import statistics
import time
from collections.abc import Iterator

from agent.allocation.placement import best_set
from benchmarks.results import Result
from benchmarks.scene import Scene
from rig.hosts import HOSTS, doubled, scores_of


def placement(_scene: Scene) -> Iterator[Result]:
    times = []
    for name in (name for name, host in HOSTS.items() if host["gpus"] == 8):
        scores = doubled(scores_of(name))
        for free, size in itertools.product(range(12, 17), range(1, 12)):
            start = time.perf_counter()
            best_set(scores, range(free), size)
            times.append((time.perf_counter() - start) * 1e3)
    what = "Placement among 16 GPUs, 12 to 16 of them free"
    yield Result("placement-median", f"{what}, median", statistics.median(times), "ms")
    yield Result("placement-worst", f"{what}, worst of {len(times)}", max(times), "ms")
