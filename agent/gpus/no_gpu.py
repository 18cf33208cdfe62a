"""A node that is in the cluster only to manage it, as opposed to one whose driver is broken."""

from collections.abc import Sequence

from agent.config.schema import Config
from agent.gpus import offer
from agent.model.snapshot import NvmlReading, Snapshot

NOTE = "This node has no GPU, so there is nothing to advertise or verify here."


def may_have_none(
    reading: NvmlReading, config: Config, advertised: Sequence[str] | None, kind: str
) -> bool:
    """By all but its hardware and its past. `advertised` is now or at dockerd's next start."""
    is_in_cluster = config.cluster.withhold or config.cluster.token_file is not None
    if not is_in_cluster or reading.gpus or reading.lost or reading.driver_mismatch:
        return False
    return advertised is not None and not offer.gpu_entries(advertised, kind)


def has_none(snapshot: Snapshot) -> bool:
    """NVML's own empty list never counts as complete."""
    return snapshot.gpus_complete and not snapshot.gpus
