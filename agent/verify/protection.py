"""Says when a container is at work or a victim, and so must not be replaced."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agent.model.assessment import Assessment, Finding, Workload

_MPS_SERVER = "nvidia-cuda-mps"


class Veto(NamedTuple):
    """Holds a reason not to replace a container, and the name of the rule that gives it."""

    rule: str
    reason: str
    fix: str = ""


@dataclass(frozen=True)
class Case:
    """Holds a finding and how long it has lasted, for the restart policy to decide on."""

    finding: Finding
    lasted: float | None  # seconds for which it has been confirmed; None if it is not now
    unprotected_for: float = math.inf  # seconds since it was last a victim, or at work


def is_protected(workload: Workload, assessment: Assessment) -> bool:
    """Tells whether a container is a victim, or may be at work.

    A job can let go of its GPU for a moment, so the grace period starts again when this ends.
    """
    return any(work_in_progress(workload, assessment))


def work_in_progress(workload: Workload, assessment: Assessment) -> Iterator[Veto]:
    """Yields each reason to think that a kill would lose GPU work, or hit the wrong party."""
    if workload.container.id in assessment.victims:
        yield Veto("victim", "It is the victim: someone else uses its GPU.")
    assigned, used = set(workload.assigned or ()), set(workload.seen_on)
    if assigned <= used:
        yield Veto("computing", "It is computing on all its assigned GPUs.")
    if (assigned & used).difference(workload.reachable or ()):
        yield Veto("computing", "Its job still computes on a GPU that it opened earlier.")
    strays = [use for use in assessment.uses_by(workload.container.id) if use.gpu not in assigned]
    if strays and all(use.by_exec for use in strays):
        yield Veto("exec", "What is on the wrong GPU is someone's `docker exec`, not its job.")
    if any(assessment.is_on(gpu, _MPS_SERVER) for gpu in assigned):
        yield Veto("unknown", "An MPS server is on its GPU, and may be computing for it.")
