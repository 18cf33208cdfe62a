"""`status` and `snapshot`: one look at the node, with no daemon."""

import json
from dataclasses import replace
from pathlib import Path

from agent.config import Config
from agent.errors import Exit
from agent.host import snapshot_file
from agent.observe.look import recall_or_look
from agent.phrases import listing
from agent.report.documents import status_document
from agent.report.table import print_status
from agent.rules.doctor.examine import examine
from agent.rules.respond.policy import preview
from agent.rules.verify.assess import assess
from agent.rules.verify.redact import redacted

_EXITS = {"ok": Exit.OK, "drift": Exit.FAILED, "unknown": Exit.UNKNOWN}


def show_status(config: Config, *, as_json: bool, source: Path | None) -> Exit:
    snapshot, config = recall_or_look(source, config)
    assessment = assess(snapshot, config)
    explained = {finding.cause for finding in assessment.findings}
    faults = examine(snapshot, config).beyond_findings
    if codes := [fault.code for fault in faults if fault.code not in explained]:
        note = f"The set-up has faults: {listing(codes)}. See `swarm-gpu-agent doctor`."
        assessment = replace(assessment, notes=(*assessment.notes, note))
    decisions = preview(assessment, config) if config.respond.action != "alert" else ()
    if as_json:
        print(json.dumps(status_document(assessment, decisions), indent=2))
    else:
        print_status(assessment, decisions=decisions)
    return _EXITS[assessment.verdict]


def print_snapshot(config: Config) -> None:
    snapshot, _ = recall_or_look(None, config, thorough=True)
    print(snapshot_file.dumps(redacted(snapshot, config), config))
