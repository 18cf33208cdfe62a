"""Checks whether NVML's PIDs are those of the agent's own PID namespace.

In a system container such as LXC, newer drivers give the caller's PIDs, and older ones the outer
host's. Nothing says which, and an outer PID may by chance be that of some other process here. So
one PID that cannot be right discredits the lists of all GPUs.
"""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from agent.allocation.nodes import Node
from agent.model.phrases import listing, name_gpus
from agent.model.snapshot import Container, Gpu, GpuUse, SourceFailure

_FIX = (
    "In a system container such as LXC, older drivers give the outer host's PIDs: try NVIDIA's "
    "current open kernel modules there. Otherwise, run the agent as root in the host's PID "
    "namespace. Assignment and reach are still verified."
)


class Evidence(NamedTuple):
    """Holds what NVML's PIDs are checked against."""

    uses: Sequence[GpuUse]  # as they would be if the PIDs were right
    gpus: Sequence[Gpu]
    containers: Mapping[str, Container]
    nodes_seen: Mapping[str, Set[Node]]  # all that each container's /dev has had, where known
    hidden: Set[int]  # listed twice running, and not there


def doubt(earlier: SourceFailure | None, evidence: Evidence) -> SourceFailure | None:
    """Returns why the PIDs cannot be trusted, or None if they can.

    An `earlier` doubt stays until a PID is found in a container that has its GPU's device nodes.
    """
    if evidence.hidden:
        return _failure(f"NVML lists PID {listing(sorted(evidence.hidden))}, which does not exist")
    needed = {gpu.uuid: gpu.nodes for gpu in evidence.gpus}
    borne_out = False
    for use in evidence.uses:
        need, had = needed.get(use.gpu), evidence.nodes_seen.get(use.container)
        if need is None or had is None:
            continue
        if need <= had:
            borne_out = True
        elif not evidence.containers[use.container].privileged:  # which can make itself any node
            gpu = name_gpus([use.gpu], evidence.gpus)
            return _failure(f"NVML lists PID {use.pid} on {gpu}, whose device its container lacks")
    if earlier is None or borne_out:
        return None
    return _failure("NVML has listed a PID that could not be right")


def _failure(sign: str) -> SourceFailure:
    cause = f"{sign}. So its PIDs seem to be from another PID namespace, and all use is unknown."
    return SourceFailure("nvml", cause, _FIX)
