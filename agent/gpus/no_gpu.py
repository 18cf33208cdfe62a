"""Tells a node that has no GPU, such as a mere manager, from one whose driver is broken."""

from collections.abc import Sequence

from agent.gpus import offer
from agent.model.snapshot import NvmlReading, Snapshot

NOTE = "This node has no GPU, so there is nothing to advertise or verify here."


def may_have_none(reading: NvmlReading, advertised: Sequence[str] | None, kind: str) -> bool:
    """Tells whether NVML and dockerd both fit a node that has no GPU.

    dockerd must advertise none: `advertised` is its list now and at its next start, or None if
    unknown. The caller must also check that the node has no NVIDIA device, and remembers no GPU.
    """
    if reading.gpus or reading.lost or reading.driver_mismatch:
        return False
    return advertised is not None and not offer.gpu_entries(advertised, kind)


def has_none(snapshot: Snapshot) -> bool:
    """Tells whether the scan found that this node has no GPU.

    NVML's own empty list never counts as complete, so only the observer's finding makes this true.
    """
    return snapshot.gpus_complete and not snapshot.gpus
