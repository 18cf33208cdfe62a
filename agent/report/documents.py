"""The JSON that programs rely on. Keys may be added here, never renamed or removed."""

from collections.abc import Sequence
from typing import Any

from agent.model import Assessment, Finding, Workload

SCHEMA = 1


def status_document(assessment: Assessment) -> dict[str, Any]:
    snapshot = assessment.snapshot
    return {
        "schema": SCHEMA,
        "verdict": assessment.verdict,
        "node": snapshot.node,
        "resource_kind": snapshot.kind,
        "gpus": [
            {"uuid": gpu.uuid, "index": gpu.index, "minor": gpu.minor, "name": gpu.name}
            for gpu in snapshot.gpus
        ],
        "containers": [_container(workload, assessment) for workload in assessment.workloads],
        "findings": [finding_document(finding) for finding in assessment.findings],
        "notes": list(assessment.notes),
    }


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
    }


def _list(gpus: Sequence[str] | None) -> list[str] | None:
    return None if gpus is None else list(gpus)
