"""Builds the JSON of `cluster status`. Keys may be added here, never renamed or removed."""

from typing import Any, get_args

from agent.cluster.overview_records import GpuView, NodeFinding, NodeView, Overview, Total, Waiting
from agent.cluster.records import GpuHolder
from agent.model.assessment import GpuState
from agent.model.documents import SCHEMA, timestamp


def cluster_document(overview: Overview) -> dict[str, Any]:
    """Returns what `cluster status --json` prints, which is all that the screen is drawn from."""
    return {
        "schema": SCHEMA,
        "verdict": overview.verdict,
        "time": timestamp(overview.taken_at),
        "totals": [_total(total) for total in overview.totals],
        "nodes": [_node(view) for view in overview.nodes],
        "findings": [_finding(each) for each in overview.findings],
        "pending": [_waiting(each) for each in overview.waiting],
        "notes": list(overview.notes),
    }


def _total(total: Total) -> dict[str, Any]:
    return {
        "model": total.model or None,
        "gpus": total.states.total(),
        **{state: total.states[state] for state in get_args(GpuState)},
        "bookable": total.bookable,
        "most_on_one_node": total.most_on_one_node,
    }


def _node(view: NodeView) -> dict[str, Any]:
    node, status = view.node, view.answer.status
    return {
        "id": node.id,
        "hostname": node.hostname,
        "address": node.address or None,
        "role": node.role,
        "state": node.state,
        "availability": node.availability,
        "agent": view.answer.state,
        "problem": view.answer.problem,
        "version": status.get("version") if status else None,
        "gate": status["gate"] if status else None,
        "offered": view.offered,
        "unbooked": view.unbooked,
        "withheld": view.withheld,
        "gpus": [_gpu(gpu, view) for gpu in view.gpus],
    }


def _gpu(gpu: GpuView, view: NodeView) -> dict[str, Any]:
    seen = gpu.seen
    index = seen.number.partition(":")[0]
    return {
        "uuid": seen.uuid or None,
        "index": int(index) if index else None,
        "number": seen.number or None,
        "name": seen.name or None,
        "state": gpu.state,
        "bookable": view.can_book(gpu),
        "kind": seen.kind,
        "for_lease": seen.for_lease,
        "memory_bytes": seen.memory_bytes,
        "memory_used_bytes": seen.memory_used_bytes,
        "utilization": seen.utilization,
        "health": seen.health,
        "holders": [
            *(_holder(holder, "agent") for holder in seen.holders),
            *(_holder(holder, "swarm") for holder in gpu.booked),
        ],
    }


def _holder(holder: GpuHolder, source: str) -> dict[str, Any]:
    return {
        "name": holder.name,
        "container": holder.container,
        "service": holder.service,
        "stack": holder.stack,
        "owner": holder.owner,
        "gpu_memory_bytes": holder.gpu_memory_bytes,
        "held_since": timestamp(holder.held_since) if holder.held_since else None,
        "idle_seconds": holder.idle_seconds,
        "source": source,
    }


def _finding(each: NodeFinding) -> dict[str, Any]:
    finding = each.finding
    return {
        "node": each.hostname,
        "code": finding.code,
        "severity": finding.severity,
        "container": finding.container,
        "service": finding.service,
        "task": finding.task,
        "gpus": list(finding.gpus),
        "cause": finding.cause,
        "message": finding.message,
        "fix": finding.fix,
        "key": finding.key,
    }


def _waiting(waiting: Waiting) -> dict[str, Any]:
    oldest = waiting.tasks[0]
    return {
        "service": waiting.service.name,
        "tasks": [task.name for task in waiting.tasks],
        "resources": oldest.needs.resources,
        "since": timestamp(oldest.created_at),
        "reason": waiting.explanation.reason,
        "message": waiting.explanation.message,
        "fix": waiting.explanation.fix,
    }
