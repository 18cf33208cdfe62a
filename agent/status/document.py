"""The JSON that programs rely on. Keys may be added here, never renamed or removed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent.model.activity import Account, Activity, GpuLoad, Holder, ProcessLoad
from agent.model.assessment import Assessment, Decision, GpuStatus, Workload
from agent.model.documents import (
    SCHEMA,
    claim_document,
    decision_document,
    finding_document,
    pause_document,
    timestamp,
)
from agent.model.snapshot import Gpu, Snapshot, WaitingTask
from agent.model.stored import Ledger
from agent.status.remarks import remarks_on


@dataclass(frozen=True)
class Details:
    """What `status` tells beyond an assessment. Whatever is missing here is unknown."""

    gpu_statuses: Mapping[str, GpuStatus] = field(default_factory=dict)  # by UUID
    link_scores: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by both UUIDs
    accounts: Mapping[str, Account] = field(default_factory=dict)  # by container id
    activity: Activity = field(default_factory=Activity)


def status_document(
    assessment: Assessment, decisions: Sequence[Decision] = (), details: Details | None = None
) -> dict[str, Any]:
    """All that the `status` screen is drawn from."""
    snapshot, details = assessment.snapshot, details or Details()
    activity = details.activity
    return {
        "schema": SCHEMA,
        "verdict": assessment.verdict,
        "node": snapshot.node,
        "time": timestamp(snapshot.taken_at),
        "resource_kind": snapshot.kind,
        "platform": "wsl" if snapshot.wsl else "linux",
        "gpus": [
            _gpu(gpu, details) | _load(gpu, snapshot, activity.load.get(gpu.uuid, GpuLoad()))
            for gpu in snapshot.gpus
        ],
        "containers_known": snapshot.containers is not None,
        "containers": [
            _container(workload, assessment)
            | _account(details.accounts.get(workload.container.id))
            | _holder(activity.holders.get(workload.container.id))
            for workload in assessment.workloads
        ],
        "evidence": _evidence(assessment),
        "findings": [finding_document(finding) for finding in assessment.findings],
        "notes": list(assessment.notes),
        "remarks": [
            {"label": label, "text": text} for label, text in remarks_on(assessment, decisions)
        ],
        "cordons": [
            {"gpu": cordon.gpu, "reason": cordon.reason, "since": timestamp(cordon.since)}
            for cordon in snapshot.cordons
        ],
        "outages_known": snapshot.knows_outages and not snapshot.inventory_problem,
        "waiting": [_waiting(task) for task in snapshot.waiting],
        "paused": snapshot.pause is not None,
        "paused_until": pause_document(snapshot.pause)["until"] if snapshot.pause else "",
        **_ledger(snapshot.ledger),
        "decisions": [
            decision_document(decision)
            | {"step": decision.step, "until_fixed": decision.until_fixed}
            for decision in decisions
        ],
    }


def _waiting(task: WaitingTask) -> dict[str, Any]:
    return {
        "container": task.container,
        "task_id": task.task_id,
        "task": task.name,
        "service": task.service,
        "since": timestamp(task.since),
        "reason": task.outlook,
    }


def _evidence(assessment: Assessment) -> str:
    snapshot = assessment.snapshot
    silent = {f.subject for f in assessment.findings if f.code == "evidence-missing"}
    if not silent:  # a lost GPU that is cordoned raises no finding
        return "all-but-lost-gpus" if snapshot.lost and not snapshot.pause else "complete"
    of_nvml = [failure for failure in snapshot.gaps if failure.source == "nvml"]
    if silent == {"nvml"} and all(failure.is_only_about(snapshot.lost) for failure in of_nvml):
        return "all-but-lost-gpus"
    return "missing"


def _gpu(gpu: Gpu, details: Details) -> dict[str, Any]:
    gpu_status = details.gpu_statuses.get(gpu.uuid, GpuStatus())
    keys = ("parent", "index", "gpu_instance", "compute_instance")
    return {
        "uuid": gpu.uuid,
        "index": gpu.index,
        "number": gpu.number,
        "minor": gpu.minor,
        "name": gpu.name,
        "mig": {key: getattr(gpu.mig, key) for key in keys} if gpu.mig else {},
        "awaits_instances": gpu.mig_enabled,
        "state": gpu_status.state,
        "kind": gpu_status.kind,
        "for_lease": gpu_status.for_lease,
        "link_scores": dict(details.link_scores.get(gpu.uuid, {})),
        "memory_bytes": gpu.memory_bytes,
    }


def _load(gpu: Gpu, snapshot: Snapshot, load: GpuLoad) -> dict[str, Any]:
    processes = [
        {
            "pid": use.pid,
            "name": use.process,
            "container": None if snapshot.containers is None else use.container,
            "memory_bytes": load.processes.get(use.pid, ProcessLoad()).memory_bytes,
        }
        for use in snapshot.uses
        if use.gpu == gpu.uuid
    ]
    return {
        "memory_used_bytes": load.memory_used_bytes,
        "utilization": load.utilization,
        "processes": processes if gpu.uuid in snapshot.use_known else None,
    }


def _account(account: Account | None) -> dict[str, Any]:
    return {
        "stack": account.stack if account else None,
        "owner": account.owner if account else None,
    }


def _holder(holder: Holder | None) -> dict[str, Any]:
    if holder is None:
        return dict.fromkeys(("gpu_memory_bytes", "held_since", "idle_seconds"))
    return {
        "gpu_memory_bytes": holder.gpu_memory_bytes,
        "held_since": None if holder.held_since is None else timestamp(holder.held_since),
        "idle_seconds": None if holder.idle_seconds is None else round(holder.idle_seconds, 1),
    }


def _ledger(ledger: Ledger | None) -> dict[str, Any]:
    if ledger is None:
        return {"breaker": None, "actions": None}
    actions = [
        {
            "time": timestamp(action.at),
            "service": action.service,
            "task": action.task,
            "container": action.container,
            "code": action.code,
            "outcome": action.outcome,
        }
        for action in ledger.actions
    ]
    return {"breaker": "open" if ledger.breaker else "closed", "actions": actions}


def _container(workload: Workload, assessment: Assessment) -> dict[str, Any]:
    container = workload.container
    return {
        "id": container.id,
        "name": container.name,
        "service": container.service,
        "task": container.task,
        "state": container.state,
        "assigned": _list(workload.assigned),
        "reachable": _list(workload.reachable),
        "used": _list(workload.used),
        "exempt": workload.exempt,
        "victim": container.id in assessment.victims,
        "runtime": container.runtime,
        "claim": claim_document(container.claim) if container.claim else {},
        "bypasses_gate": workload.bypasses_gate,
        "would_be_denied": workload.would_be_denied,
    }


def _list(gpus: Sequence[str] | None) -> list[str] | None:
    return None if gpus is None else list(gpus)
