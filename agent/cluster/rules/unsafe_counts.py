"""Finds the managers whose Docker would evict the tasks that hold a count of GPUs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Final

from agent.cluster.records import SwarmNode
from agent.model.assessment import Finding
from agent.model.findings import new_finding
from agent.model.phrases import listing
from agent.setup import versions

CODE: Final = "counts-unsafe"


def findings(nodes: Sequence[SwarmNode], gpu_kinds: Collection[str]) -> Iterator[Finding]:
    """Yields `counts-unsafe` if a node advertises a count, and such a manager may come to lead."""
    counting = [
        node.hostname
        for node in nodes
        if any(kind in gpu_kinds and not offer.values for kind, offer in node.resources.items())
    ]
    managers = [
        f"{node.hostname} ({node.engine_version})"
        for node in nodes
        if node.role == "manager" and versions.evicts_counts(node.engine_version)
    ]
    if counting and managers:
        yield new_finding(
            CODE,
            subject="swarm",
            message=f"GPUs are advertised as a count on {listing(counting)}. While "
            f"{listing(managers, last_word='or')} leads, any node update evicts their tasks.",
        )
