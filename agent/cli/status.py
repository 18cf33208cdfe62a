"""`status` and `snapshot`: one look at the node, with no daemon."""

import contextlib
import json
from pathlib import Path

from agent.config import Config
from agent.daemon.machine import this_machine
from agent.daemon.observer import Observer
from agent.errors import Exit
from agent.host import snapshot_file
from agent.model import Snapshot
from agent.report.documents import status_document
from agent.rules.assess import assess
from agent.rules.redact import redacted
from agent.rules.respond import preview

_EXITS = {"ok": Exit.OK, "drift": Exit.FAILED, "unknown": Exit.UNKNOWN}


def show_status(config: Config, *, as_json: bool, source: Path | None) -> Exit:
    assessment = assess(snapshot_file.read(source) if source else _look(config), config)
    decisions = preview(assessment, config.respond) if config.respond.action != "alert" else ()
    if as_json:
        print(json.dumps(status_document(assessment, decisions), indent=2))
    else:
        from agent.report.table import print_status

        print_status(assessment, decisions=decisions)
    return _EXITS[assessment.verdict]


def print_snapshot(config: Config) -> None:
    print(snapshot_file.dumps(redacted(_look(config), config)))


def _look(config: Config) -> Snapshot:
    with contextlib.closing(this_machine(config)) as machine:
        return Observer(machine, config).look_once()
