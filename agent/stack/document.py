"""Builds the JSON of `stack check`. Keys may be added, never renamed or removed."""

from collections.abc import Sequence
from typing import Any, get_args

from agent.model.documents import SCHEMA
from agent.stack.records import GpuCode, StackFinding, StackReport, UnreadableError


def stack_document(report: StackReport) -> dict[str, Any]:
    """Returns the report as a document, with GPU findings apart from the others."""
    gpu_codes = get_args(GpuCode)
    is_ok = all(each.severity == "info" for each in report.findings)
    swarm = {"nodes": report.nodes, "stack": report.own_stack}
    return {
        "schema": SCHEMA,
        "verdict": "ok" if is_ok else "faults",
        "files": list(report.files),
        "services": list(report.services),
        "swarm": None if report.nodes is None else swarm,
        "findings": [_finding(each) for each in report.findings if each.code in gpu_codes],
        "other_findings": [
            _finding(each) for each in report.findings if each.code not in gpu_codes
        ],
        "not_checked": list(report.not_checked),
    }


def unreadable_document(files: Sequence[str], error: UnreadableError) -> dict[str, Any]:
    """Returns the document of a check that ended at a file which it could not read."""
    finding = StackFinding("unreadable", "critical", "", error.line, error.cause, error.fix)
    not_checked = ("Everything, as a file cannot be read.",)
    return stack_document(StackReport(tuple(files), (), (finding,), not_checked))


def _finding(finding: StackFinding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "service": finding.service,
        "file": finding.line.file,
        "line": finding.line.number or None,
        "message": finding.message,
        "fix": f"{finding.fix}\n{finding.lines}" if finding.lines else finding.fix,
        "lines": finding.lines,
    }
