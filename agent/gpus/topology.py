"""Scores how well GPUs are linked, and finds assignments that could be linked better."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from agent.allocation.placement import best_set, link_score, set_score
from agent.gpus.health import faulty_gpus
from agent.model.assessment import Finding, Workload
from agent.model.findings import new_finding
from agent.model.phrases import TURN_ON_THE_GATE, name_container, name_gpus
from agent.model.snapshot import Gpu, Snapshot

_best_set = lru_cache(maxsize=64)(best_set)


@lru_cache(maxsize=4)
def scores(gpus: tuple[Gpu, ...]) -> tuple[tuple[int, ...], ...]:
    """Returns a symmetric matrix of how well each pair of GPUs is linked. Higher is better."""
    return tuple(tuple(0 if a is b else _score(a, b) for b in gpus) for a in gpus)


def _score(one: Gpu, other: Gpu) -> int:
    # One side answers for both, so that the matrix is symmetric whatever NVML says.
    one, other = sorted((one, other), key=lambda gpu: (gpu.index, gpu.uuid))
    link = next((link for link in one.links if link.peer == other.uuid), None)
    nvlinks = (link.nvlinks if link else 0) + min(one.switch_links, other.switch_links)
    same_numa_node = one.numa_node is not None and one.numa_node == other.numa_node
    return link_score(link.pcie if link else None, nvlinks, same_numa_node)


def poor_placements(
    snapshot: Snapshot, workloads: Sequence[Workload], advertised: Sequence[str]
) -> Iterator[Finding]:
    """Yields `poor-placement` for each container that free GPUs would give a better-linked set."""
    whole = tuple(gpu for gpu in snapshot.gpus if not (gpu.mig or gpu.mig_enabled))
    uuids = [gpu.uuid for gpu in whole]
    taken = {gpu for w in workloads for gpu in w.assigned or ()}.union(faulty_gpus(snapshot))
    free = [at for at, uuid in enumerate(uuids) if uuid in advertised and uuid not in taken]
    for workload in workloads:
        container, assigned = workload.container, workload.assigned or ()
        if len(assigned) < 2 or not free or not set(assigned).issubset(uuids):
            continue
        if workload.exempt or container.state == "stopping":
            continue
        if container.claim is not None and container.claim.by_topology:
            continue
        own, matrix = [uuids.index(gpu) for gpu in assigned], scores(whole)
        better = _best_set(matrix, (*free, *own), len(own))
        if set_score(matrix, better) > set_score(matrix, own):
            yield new_finding(
                "poor-placement",
                subject=container.id,
                message=f"{name_container(container)} has {name_gpus(assigned, snapshot.gpus)}, "
                f"but {name_gpus((uuids[at] for at in better), snapshot.gpus)} are better linked.",
                fix=_fix(workload),
                container=container.id,
                service=container.service,
                task=container.title,
                gpus=assigned,
            )


def _fix(workload: Workload) -> str:
    if workload.container.claim is not None or workload.bypasses_gate:  # so the gate is on
        return "Later tasks get the best-linked GPUs while `gate.placement` is `topology`."
    return f"For later tasks, set `gate.placement: topology` and {TURN_ON_THE_GATE}."
