"""Predicts which GPUs a task would get on one node, and how they are linked."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from agent.allocation.assignment import gpu_of, names_mig_device
from agent.allocation.placement import best_set, link_score, set_score
from agent.cluster.records import AgentAnswer, AgentGpu
from agent.cluster.rules.bookings import KindPool
from agent.cluster.scheduling_records import GpuQuery, Place
from agent.gpus.kinds import is_model
from agent.model.phrases import listing

_PCIE = {link_score(name, 0, False): name for name in ("BOARD", "PIX", "PXB", "PHB", "NODE", "SYS")}
_ONE_NVLINK = link_score(None, 1, False)

_best_set = lru_cache(maxsize=256)(best_set)  # the nodes of a fleet are much alike


def with_gpus(place: Place, query: GpuQuery, pool: KindPool, answer: AgentAnswer) -> Place | None:
    """Returns the place with the GPUs that a task would get there, by its agent's answer.

    Returns None if the agent knows better than Swarm, and too few such GPUs are free.
    """
    slots = Counter(map(gpu_of, pool.values))
    free = [
        at
        for at, gpu in enumerate(answer.gpus)
        if gpu.kind == pool.kind and _is_free(gpu, slots[gpu.uuid])
    ]
    wanted = [at for at in free if is_wanted(answer.gpus[at], query)]
    if len(wanted) < query.count:
        return None
    chosen = choose(answer, wanted, query.count)
    place = described(place, answer, chosen, [at for at in free if at not in chosen])
    if len(wanted) < len(free):
        doubt = f"has other GPUs under {pool.kind}, and a task may get those; see `gpus.kinds`"
        return replace(place, doubt=doubt)
    if answer.by_topology is False and 1 < query.count < len(free):
        note = "gives a task these very GPUs only with the gate on and `gate.placement: topology`"
        return replace(place, note=note)
    return place


def described(
    place: Place, answer: AgentAnswer, chosen: Sequence[int], left: Sequence[int]
) -> Place:
    """Returns the place with the names, links and scores of the chosen GPUs filled in.

    `chosen` and `left`, the GPUs that stay free, are positions in `answer.gpus`.
    """
    gpus, scores = [answer.gpus[at] for at in chosen], answer.scores
    place = replace(
        place,
        gpus=tuple(gpu.uuid for gpu in gpus),
        numbers=tuple(gpu.number for gpu in gpus),
        model=listing(dict.fromkeys(gpu.name for gpu in gpus)),
    )
    if not scores:
        return replace(place, links=() if len(chosen) == 1 else None)
    pairs = sorted((scores[a][b] for a, b in itertools.combinations(chosen, 2)), reverse=True)
    return replace(
        place,
        links=tuple(dict.fromkeys(map(link_name, pairs))) if all(pairs) else None,
        score=set_score(scores, chosen),
        spoils=sum(scores[a][b] for a in chosen for b in left),
    )


def link_name(score: int) -> str:
    """Names the link that has this score, as `nvidia-smi topo -m` does."""
    if score >= _ONE_NVLINK:
        return f"NV{score // _ONE_NVLINK}"
    return next((name for points, name in _PCIE.items() if score >= points), "SYS")


def _is_free(gpu: AgentGpu, slots: int) -> bool:
    has_spare_replica = gpu.state == "held" and 0 < len(gpu.holders) < slots
    return gpu.state == "free" or has_spare_replica


def is_wanted(gpu: AgentGpu, query: GpuQuery) -> bool:
    """Tells whether a GPU is of the sort, model and size that a query asks for."""
    if query.whole and names_mig_device(gpu.uuid):
        return False
    if query.model and not is_model(gpu.name.partition(" MIG ")[0], query.model):
        return False
    return (gpu.memory_bytes or 0) >= query.min_memory


def choose(answer: AgentAnswer, free: Sequence[int], count: int) -> Sequence[int]:
    """Chooses GPUs as the gate does: the least loaded first, and links decide the rest."""
    load = {at: len(answer.gpus[at].holders) for at in free}
    last = sorted(load.values())[count - 1]
    if not answer.scores:
        return sorted(sorted(free, key=load.__getitem__)[:count])
    certain = tuple(at for at in free if load[at] < last)
    return _best_set(answer.scores, tuple(at for at in free if load[at] <= last), count, certain)
