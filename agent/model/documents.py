"""Gives the JSON form of the records that several outputs share."""

from datetime import datetime, timezone
from typing import Any

from agent.allocation.formats import Claim
from agent.model.assessment import Decision, Finding
from agent.model.stored import Pause

SCHEMA = 1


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
