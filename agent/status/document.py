"""Builds the `status` document, which `records.py` defines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.gpus.health import health_of
from agent.model.activity import Account, Activity, GpuLoad, ProcessLoad
from agent.model.assessment import Assessment, Decision, GpuStatus, Workload
from agent.model.documents import (
    SCHEMA,
    claim_document,
    decision_document,
    finding_document,
    pause_document,
    timestamp,
)
from agent.model.health import Signals
from agent.model.snapshot import Gpu, Mig, Snapshot, WaitingTask
from agent.model.stored import Replacement
from agent.status.records import (
    ActionJson,
    ContainerJson,
    GpuJson,
    HealthJson,
    MigJson,
    ProcessJson,
    Status,
    WaitingJson,
)
from agent.status.remarks import remarks_on


@dataclass(frozen=True)
class Details:
    """Holds what `status` tells beyond an assessment. Whatever is missing here is unknown."""

    gpu_statuses: Mapping[str, GpuStatus] = field(default_factory=dict)  # by UUID
    link_scores: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by both UUIDs
    accounts: Mapping[str, Account] = field(default_factory=dict)  # by container id
    activity: Activity = field(default_factory=Activity)


def status_document(
    assessment: Assessment, decisions: Sequence[Decision] = (), details: Details | None = None
) -> Status:
    """Returns the document, which holds all that the `status` screen is drawn from."""
    snapshot, details = assessment.snapshot, details or Details()
    ledger = snapshot.ledger
    return {
        "schema": SCHEMA,
        "verdict": assessment.verdict,
        "node": snapshot.node,
        "time": timestamp(snapshot.taken_at),
        "resource_kind": snapshot.kind,
        "platform": "wsl" if snapshot.wsl else "linux",
        "gpus": [_gpu(gpu, snapshot, details) for gpu in snapshot.gpus],
        "containers_known": snapshot.containers is not None,
        "containers": [_container(each, assessment, details) for each in assessment.workloads],
        "evidence": _evidence(assessment),
        "findings": [finding_document(finding) for finding in assessment.findings],
        "notes": list(assessment.notes),
        "remarks": [
            {"label": label, "text": text} for label, text in remarks_on(assessment, decisions)
        ],
        "cordons": [
            {"gpu": each.gpu, "reason": each.reason, "since": timestamp(each.since), "by": each.by}
            for each in snapshot.cordons
        ],
        "outages_known": snapshot.knows_outages and not snapshot.inventory_problem,
        "waiting": [_waiting(task) for task in snapshot.waiting],
        "paused": snapshot.pause is not None,
        "paused_until": pause_document(snapshot.pause)["until"] if snapshot.pause else "",
        "breaker": None if ledger is None else "open" if ledger.breaker else "closed",
        "actions": None if ledger is None else [_action(action) for action in ledger.actions],
        "decisions": [
            {
                **decision_document(decision),
                "step": decision.step,
                "until_fixed": decision.until_fixed,
            }
            for decision in decisions
        ],
    }


def _waiting(task: WaitingTask) -> WaitingJson:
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


def _gpu(gpu: Gpu, snapshot: Snapshot, details: Details) -> GpuJson:
    status = details.gpu_statuses.get(gpu.uuid, GpuStatus())
    load = details.activity.load.get(gpu.uuid, GpuLoad())
    return {
        "uuid": gpu.uuid,
        "index": gpu.index,
        "number": gpu.number,
        "minor": gpu.minor,
        "name": gpu.name,
        "mig": _mig(gpu.mig) if gpu.mig else {},
        "awaits_instances": gpu.mig_enabled,
        "state": status.state,
        "kind": status.kind,
        "for_lease": status.for_lease,
        "link_scores": dict(details.link_scores.get(gpu.uuid, {})),
        "memory_bytes": gpu.memory_bytes,
        "memory_used_bytes": load.memory_used_bytes,
        "utilization": load.utilization,
        "processes": _processes(gpu, snapshot, load) if gpu.uuid in snapshot.use_known else None,
        "health": _health(gpu, snapshot),
    }


def _health(gpu: Gpu, snapshot: Snapshot) -> HealthJson:
    health, signals = health_of(gpu, snapshot), snapshot.signals.get(gpu.board, Signals())
    return {
        "state": health.state,
        "cause": health.cause,
        "cuda": health.cuda,
        "temperature_celsius": signals.celsius,
        "power_watts": signals.watts,
    }


def _mig(mig: Mig) -> MigJson:
    return {
        "parent": mig.parent,
        "index": mig.index,
        "gpu_instance": mig.gpu_instance,
        "compute_instance": mig.compute_instance,
    }


def _processes(gpu: Gpu, snapshot: Snapshot, load: GpuLoad) -> list[ProcessJson]:
    return [
        {
            "pid": use.pid,
            "name": use.process,
            "container": None if snapshot.containers is None else use.container,
            "memory_bytes": load.processes.get(use.pid, ProcessLoad()).memory_bytes,
        }
        for use in snapshot.uses
        if use.gpu == gpu.uuid
    ]


def _action(action: Replacement) -> ActionJson:
    return {
        "time": timestamp(action.at),
        "service": action.service,
        "task": action.task,
        "container": action.container,
        "code": action.code,
        "outcome": action.outcome,
    }


def _container(workload: Workload, assessment: Assessment, details: Details) -> ContainerJson:
    container = workload.container
    account, holder = details.accounts.get(container.id), details.activity.holders.get(container.id)
    since, idle = (holder.held_since, holder.idle_seconds) if holder else (None, None)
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
        "stack": account.stack if account else None,
        "owner": account.owner if account else None,
        "gpu_memory_bytes": holder.gpu_memory_bytes if holder else None,
        "held_since": None if since is None else timestamp(since),
        "idle_seconds": None if idle is None else round(idle, 1),
    }


def _list(gpus: Sequence[str] | None) -> list[str] | None:
    return None if gpus is None else list(gpus)
