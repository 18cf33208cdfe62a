"""Runs `doctor`: shows what is wrong with the node's set-up, and the fixes in a safe order."""

import contextlib
import json
from pathlib import Path

import click

from agent.advertise.executor import Executor
from agent.advertise.steps import StepPrinter
from agent.config.schema import Config
from agent.doctor.document import diagnosis_document
from agent.doctor.repair import plan_repair
from agent.doctor.rules.examine import examine
from agent.doctor.screen import print_diagnosis
from agent.doctor.trial import with_trial
from agent.host.machine import this_machine
from agent.observe.observer import Observer
from agent.observe.scan import load_or_scan, thorough_scan
from agent.util.errors import Exit

_EXITS = {"ok": Exit.OK, "faults": Exit.FAILED, "unknown": Exit.UNKNOWN}


def run_doctor(
    config: Config,
    *,
    as_json: bool = False,
    fix: bool = False,
    dry_run: bool = False,
    trial: bool = False,
    source: Path | None = None,
) -> Exit:
    """Prints the diagnosis, after any repair or trial, and returns the verdict's exit code."""
    if fix:
        _fix(config, dry_run, to_stderr=as_json)
    snapshot, config = load_or_scan(source, config, thorough=True)
    diagnosis = examine(snapshot, config)
    if trial:
        diagnosis = with_trial(diagnosis, snapshot, config)
    if as_json:
        click.echo(json.dumps(diagnosis_document(diagnosis), indent=2))
    else:
        print_diagnosis(diagnosis)
    return _EXITS[diagnosis.verdict]


def _fix(config: Config, dry_run: bool, to_stderr: bool) -> None:
    printer = StepPrinter(dry_run, show_diffs=True, to_stderr=to_stderr)
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        snapshot = thorough_scan(observer)
        remedies = examine(snapshot, config).steps
        steps = plan_repair(remedies, observer.setup, snapshot.engine)
        Executor(machine, config, printer, dry_run).carry_out(steps)
    if remedies and not steps:
        printer.tell("Nothing was changed: the next step is yours.")
    if remedies:
        printer.tell("")
