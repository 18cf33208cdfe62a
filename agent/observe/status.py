"""The node's `status` document, for the daemon and for the command alike."""

from dataclasses import replace
from typing import Any

from agent.config import Config
from agent.model.activity import Activity
from agent.model.judged import Assessment
from agent.phrases import listing
from agent.report.documents import status_document
from agent.rules.doctor.examine import examine
from agent.rules.respond.policy import preview
from agent.rules.verify.standings import standings


def describe(assessment: Assessment, activity: Activity, config: Config) -> dict[str, Any]:
    explained = {finding.cause for finding in assessment.findings}
    faults = examine(assessment.snapshot, config).beyond_findings
    if codes := [fault.code for fault in faults if fault.code not in explained]:
        note = f"The set-up has faults: {listing(codes)}. See `swarm-gpu-agent doctor`."
        assessment = replace(assessment, notes=(*assessment.notes, note))
    decisions = preview(assessment, config) if config.respond.action != "alert" else ()
    return status_document(assessment, decisions, standings(assessment, config), activity)
