"""Gathers what goes into the `status` document, for the daemon and for the command alike."""

import time
from collections.abc import Iterable
from dataclasses import replace

from agent.config.schema import Config
from agent.doctor.rules.examine import examine
from agent.gpus import topology
from agent.model.activity import Activity
from agent.model.assessment import Assessment
from agent.model.phrases import listing
from agent.model.snapshot import Gpu
from agent.respond.rules.policy import preview
from agent.status.document import Details, status_document
from agent.status.records import Status
from agent.usage.rules.holders import account_of
from agent.verify.gpu_status import gpu_statuses


def describe(assessment: Assessment, activity: Activity | None, config: Config) -> Status:
    """Returns the `status` document, with GPU statuses, set-up faults and restart decisions.

    `activity` is None for a saved snapshot, which has neither load nor most labels.
    """
    explained = {finding.cause for finding in assessment.findings}
    faults = examine(assessment.snapshot, config).beyond_findings
    if codes := [fault.code for fault in faults if fault.code not in explained]:
        note = f"The set-up has faults: {listing(codes)}. See `swarm-gpu-agent doctor`."
        assessment = replace(assessment, notes=(*assessment.notes, note))
    decisions = preview(assessment, config) if config.respond.action != "alert" else ()
    containers = (assessment.snapshot.containers or ()) if activity else ()
    holders = activity.holders if activity else {}
    owners = {key: holder.account.owner for key, holder in holders.items()}
    details = Details(
        gpu_statuses(assessment, config),
        _link_scores(assessment.snapshot.gpus),
        {container.id: account_of(container, config.usage, owners) for container in containers},
        activity or Activity(),
    )
    return status_document(assessment, decisions, details)


def as_of_now(assessment: Assessment) -> Assessment:
    """Returns the assessment with the present as its time.

    The daemon keeps an assessment, and its time, for as long as the node stays the same.
    """
    return replace(assessment, snapshot=replace(assessment.snapshot, taken_at=time.time()))


def _link_scores(gpus: Iterable[Gpu]) -> dict[str, dict[str, int]]:
    """Scores the links between whole GPUs, by both UUIDs. A MIG instance has no links."""
    whole = tuple(gpu for gpu in gpus if not (gpu.mig or gpu.mig_enabled))
    return {
        gpu.uuid: {peer.uuid: n for peer, n in zip(whole, row, strict=True) if peer is not gpu}
        for gpu, row in zip(whole, topology.scores(whole), strict=True)
    }
