"""Gives the JSON form of the records that several outputs share."""

from datetime import datetime, timezone
from typing import Any, Final

from typing_extensions import TypedDict

from agent.allocation.formats import Claim
from agent.model.assessment import Decision, Finding, Severity
from agent.model.stored import Pause

SCHEMA: Final = 1

# A command's JSON that has no type of its own, or one of the objects in it.
Document = dict[str, Any]


class FindingJson(TypedDict):
    """Holds a finding as `status`, the log and webhooks give it."""

    code: str
    severity: Severity
    container: str
    service: str
    task: str
    gpus: list[str]
    pids: list[int]
    victims: list[str]
    cause: str
    message: str
    fix: str
    key: str


class DecisionJson(FindingJson):
    """Adds to a finding what the restart policy made of it."""

    rule: str
    reason: str


class ClaimJson(TypedDict, total=False):
    """Holds what the gate gave a container. It is empty if the gate left the container alone."""

    kind: str
    gpus: list[str]
    swarm_said: list[str]
    reason: str
    shared: bool
    name: str


def timestamp(seconds: float) -> str:
    """Formats seconds since 1970 as RFC 3339, in UTC and to the millisecond."""
    moment = datetime.fromtimestamp(seconds, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def pause_document(pause: Pause) -> dict[str, Any]:
    """Returns a pause as JSON. `until` is empty if the pause has no end."""
    until = timestamp(pause.until) if pause.until else ""
    return {"since": timestamp(pause.since or 0), "until": until}


def decision_document(decision: Decision) -> DecisionJson:
    """Returns a decision as JSON. Its own fix, if it has one, replaces the finding's."""
    finding = finding_document(decision.finding)
    finding["fix"] = decision.fix or finding["fix"]
    return {**finding, "rule": decision.rule, "reason": decision.reason}


def finding_document(finding: Finding) -> FindingJson:
    """Returns a finding as JSON. Its subject appears only as part of `key`."""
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


def claim_document(claim: Claim) -> ClaimJson:
    """Returns a claim as JSON, without `by_topology` and `counts`."""
    return {
        "kind": claim.kind,
        "gpus": list(claim.gpus),
        "swarm_said": list(claim.swarm_said),
        "reason": claim.reason,
        "shared": claim.shared,
        "name": claim.name,
    }
