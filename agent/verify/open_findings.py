"""Follows findings over time: which have opened, and which have really ended."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent.gpus import wiped
from agent.gpus.health import knows_every_gpu
from agent.gpus.health_findings import is_acknowledged
from agent.model.assessment import Assessment, Finding
from agent.model.findings import kind_of
from agent.verify.causes import DRIVER_MISMATCH
from agent.verify.protection import Case, is_protected


@dataclass(frozen=True)
class OpenFinding:
    """Holds a finding that has not ended, and the times from which its grace period runs."""

    finding: Finding
    confirmed_since: float | None  # None while the evidence for it is missing
    unprotected_since: float | None = None  # None while its container is a victim, or at work

    def as_case(self, now: float) -> Case:
        """Returns the finding with its times turned into durations, for the restart policy."""
        lasted = None if self.confirmed_since is None else now - self.confirmed_since
        since = now if self.unprotected_since is None else self.unprotected_since
        return Case(self.finding, lasted, now - since)


@dataclass(frozen=True)
class FindingChanges:
    """Holds the findings that are open after a scan, by key, and what that scan changed."""

    open: dict[str, OpenFinding]
    opened: tuple[Finding, ...]
    regraded: tuple[Finding, ...]  # still open, with another severity
    resolved: tuple[Finding, ...]


def advance(
    before: Mapping[str, OpenFinding], assessment: Assessment, now: float
) -> FindingChanges:
    """Updates the open findings with a new assessment.

    One that is no longer raised stays open, unconfirmed, until there is evidence that it ended.
    """
    after = {}
    opened, regraded, resolved = [], [], []
    for finding in assessment.findings:
        known = before.get(finding.key)
        after[finding.key] = _confirm(finding, known or OpenFinding(finding, None), assessment, now)
        if known is None:
            opened.append(finding)
        elif known.finding.severity != finding.severity:
            regraded.append(finding)
    for key, known in before.items():
        if key in after:
            continue
        if has_ended(known.finding, assessment):
            resolved.append(known.finding)
        else:
            after[key] = OpenFinding(known.finding, None)
    return FindingChanges(after, tuple(opened), tuple(regraded), tuple(resolved))


def _confirm(
    finding: Finding, known: OpenFinding, assessment: Assessment, now: float
) -> OpenFinding:
    confirmed = now if known.confirmed_since is None else known.confirmed_since
    workload = assessment.workload(finding.container)
    if workload is None or workload.used is None or is_protected(workload, assessment):
        return OpenFinding(finding, confirmed)
    unprotected = now if known.unprotected_since is None else known.unprotected_since
    return OpenFinding(finding, confirmed, unprotected)


def has_ended(finding: Finding, assessment: Assessment) -> bool:
    """Tells whether a finding that is no longer raised was disproved, or only lacks evidence."""
    snapshot = assessment.snapshot
    kind = kind_of(finding)
    if kind is None or not kind.can_hide:  # nothing here raises a later release's code
        return True
    if finding.code == "evidence-missing":
        # A new daemon has no source failure until NVML's first timeout.
        # A pause excuses NVML's silence, but does not mend a driver.
        is_excused = snapshot.pause is not None and finding.cause != DRIVER_MISMATCH.code
        return finding.subject != "nvml" or knows_every_gpu(snapshot) or is_excused
    if finding.code == "restart-pending":
        return snapshot.engine is not None and snapshot.configured is not None
    if finding.code == "breaker-open":
        return snapshot.ledger is not None
    if finding.code == "idle-reservation":
        return snapshot.containers is not None and finding.container not in assessment.may_be_idle
    if finding.code == "start-failing" and finding.cause == wiped.CODE:
        return snapshot.gpus_complete
    if finding.code in ("start-failing", "crash-looping"):
        return snapshot.failed_starts is not None and snapshot.containers is not None
    unread = set(finding.gpus).difference(snapshot.use_known)
    if snapshot.gpus_complete:  # nobody uses a MIG instance that is gone
        unread.intersection_update(gpu.uuid for gpu in snapshot.gpus)
    use_known = not unread
    if finding.code in ("gpu-fault", "gpu-degraded") and is_acknowledged(finding, snapshot):
        return True
    if finding.code in ("gpu-fault", "gpu-degraded"):
        answers = snapshot.gpus_complete or (bool(finding.gpus) and use_known)
        return answers and all(
            failure.source not in ("state", "kernel-log") for failure in snapshot.gaps
        )
    return snapshot.containers is not None and _drift_has_ended(finding, assessment, use_known)


def _drift_has_ended(finding: Finding, assessment: Assessment, use_known: bool) -> bool:
    snapshot = assessment.snapshot
    if not finding.container:
        return use_known
    workload = assessment.workload(finding.container)
    if workload is None or workload.container.state == "stopping" or workload.exempt:
        return True
    if not workload.container.claim_known:
        return False
    if finding.code in ("over-exposed", "unreachable"):
        numbered = set(finding.gpus).issubset(gpu.uuid for gpu in snapshot.gpus)
        return workload.reachable is not None and (numbered or snapshot.gpus_complete)
    if finding.code in ("wrong-gpu", "unreserved-use"):
        return use_known
    return finding.code == "double-booked" or snapshot.gpus_complete
