"""The JSON that programs rely on. Keys may be added here, never renamed or removed."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from agent.allocation.formats import Claim
from agent.model.activity import Activity, Holder
from agent.model.judged import Assessment, Decision, Finding, Workload
from agent.model.load import GpuLoad, ProcessLoad
from agent.model.seen import Gpu, Snapshot
from agent.model.standing import Standing
from agent.model.stored import Ledger, Pause
from agent.report.remarks import remarks_on

SCHEMA = 1


def status_document(
    assessment: Assessment,
    decisions: Sequence[Decision] = (),
    standings: Mapping[str, Standing] | None = None,
    activity: Activity | None = None,
) -> dict[str, Any]:
    """All that the `status` screen is drawn from. What is left out here is unknown there."""
    snapshot = assessment.snapshot
    standings, activity = standings or {}, activity or Activity()
    return {
        "schema": SCHEMA,
        "verdict": assessment.verdict,
        "node": snapshot.node,
        "time": timestamp(snapshot.taken_at),
        "resource_kind": snapshot.kind,
        "platform": "wsl" if snapshot.wsl else "linux",
        "gpus": [
            _gpu(gpu, standings.get(gpu.uuid, Standing()))
            | _load(gpu, snapshot, activity.load.get(gpu.uuid, GpuLoad()))
            for gpu in snapshot.gpus
        ],
        "containers_known": snapshot.containers is not None,
        "containers": [
            _container(workload, assessment) | _holder(activity.holders.get(workload.container.id))
            for workload in assessment.workloads
        ],
        "findings": [finding_document(finding) for finding in assessment.findings],
        "notes": list(assessment.notes),
        "remarks": [
            {"label": label, "text": text} for label, text in remarks_on(assessment, decisions)
        ],
        "paused": snapshot.pause is not None,
        "paused_until": pause_document(snapshot.pause)["until"] if snapshot.pause else "",
        **_ledger(snapshot.ledger),
        "decisions": [
            decision_document(decision)
            | {"step": decision.step, "until_fixed": decision.until_fixed}
            for decision in decisions
        ],
    }


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def pause_document(pause: Pause) -> dict[str, Any]:
    until = timestamp(pause.until) if pause.until else ""
    return {"since": timestamp(pause.since or 0), "until": until}


def decision_document(decision: Decision) -> dict[str, Any]:
    why = {"rule": decision.rule, "reason": decision.reason}
    return finding_document(decision.finding) | why | {"fix": decision.fix or decision.finding.fix}


def finding_document(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "container": finding.container,
        "service": finding.service,
        "task": finding.task,
        "gpus": list(finding.gpus),
        "pids": list(finding.pids),
        "victims": list(finding.victims),
        "cause": finding.cause,
        "message": finding.message,
        "fix": finding.fix,
        "key": finding.key,
    }


def claim_document(claim: Claim) -> dict[str, Any]:
    return {
        "kind": claim.kind,
        "gpus": list(claim.gpus),
        "swarm_said": list(claim.swarm_said),
        "reason": claim.reason,
        "shared": claim.shared,
        "name": claim.name,
    }


def _gpu(gpu: Gpu, standing: Standing) -> dict[str, Any]:
    keys = ("parent", "index", "gpu_instance", "compute_instance")
    return {
        "uuid": gpu.uuid,
        "index": gpu.index,
        "number": gpu.number,
        "minor": gpu.minor,
        "name": gpu.name,
        "mig": {key: getattr(gpu.mig, key) for key in keys} if gpu.mig else {},
        "awaits_instances": gpu.mig_enabled,
        "state": standing.state,
        "kind": standing.kind,
        "for_lease": standing.for_lease,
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


def _holder(holder: Holder | None) -> dict[str, Any]:
    if holder is None:
        return dict.fromkeys(("stack", "owner", "gpu_memory_bytes", "held_since", "idle_seconds"))
    return {
        "stack": holder.account.stack,
        "owner": holder.account.owner,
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
