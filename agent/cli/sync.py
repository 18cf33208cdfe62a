"""Runs `sync`: advertises the GPUs, and says what was done and what is left to do."""

import contextlib
import json
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import click

from agent.advertise import sync
from agent.advertise.document import sync_document
from agent.advertise.executor import Executor
from agent.advertise.rules import interruption
from agent.advertise.rules.plan import Plan, plan_sync
from agent.advertise.rules.target import target
from agent.advertise.steps import StepPrinter
from agent.config.schema import Config
from agent.gpus import health_findings
from agent.gpus.offer import counts_in, gpu_entries
from agent.host.config_source import find_config
from agent.host.machine import this_machine
from agent.model.phrases import counted, listing
from agent.model.plan import Facts, RestartDockerd, RestartObstacle
from agent.setup import gate_choice, labels, pending
from agent.util.errors import Exit, NoAnswerError
from agent.util.say import say, say_note


def run_sync(
    config: Config,
    config_file: Path | None,
    *,
    dry_run: bool,
    restart: bool,
    if_idle: bool = False,
    keep_quorum: bool = False,
    as_json: bool = False,
) -> Exit:
    """Plans and carries out a sync. It exits 1 if a change is left to whoever owns the GPU list."""
    printer = StepPrinter(dry_run, to_stderr=as_json)
    heeded = set(interruption.NOT_IDLE if if_idle else ())
    if keep_quorum:
        heeded.add("quorum")
    with contextlib.closing(this_machine(config)) as machine:
        facts = replace(sync.scan(machine, config), keeps_wiped=not restart)
        managers = sync.managers(facts, config) if keep_quorum or as_json else None
        obstacles = interruption.obstacles(facts.snapshot, config.verify, managers)
        in_the_way = [obstacle for obstacle in obstacles if obstacle.code in heeded]
        plan = plan_sync(facts, config, restart, in_the_way, only_if_idle=if_idle)
        for note in plan.target.notes:
            printer.warn(note)
        for step in plan.steps:
            if isinstance(step, RestartDockerd):
                _announce(step, obstacles, printer)
        sync.carry_out(plan, Executor(machine, config, printer, dry_run), config)
    tell_what_is_left(facts, plan, printer, config_file)
    _tell_of_restart(plan, printer, config_file)
    if as_json:
        click.echo(json.dumps(sync_document(printer.changes, plan.outlook, obstacles), indent=2))
    return Exit.FAILED if plan.target.left_to_owner else Exit.OK


def _announce(
    restart: RestartDockerd, obstacles: list[RestartObstacle], printer: StepPrinter
) -> None:
    for obstacle in obstacles:
        if obstacle.names:
            printer.tell(obstacle.message)
    if restart.relabels is not None:
        old, new = (labels.in_file(file.settings) for file in (restart.relabels, restart.file))
        printer.tell(f"The restart {labels.difference(old, new)}.")


def print_keys(config: Config) -> None:
    """Prints the daemon.json keys that this node should have, and changes nothing."""
    with contextlib.closing(this_machine(config)) as machine:
        facts = sync.scan(machine, config)
    goal = target(facts, config)
    # Whoever reads this may replace the whole list with it, so it must be complete.
    if (failure := facts.reading.failure) and not goal.knows_enough:
        raise NoAnswerError(failure.cause, failure.fix)
    for note in goal.notes:
        say_note(note)
    if gate_choice.is_wanted(facts.snapshot, config) and not facts.wrapper_exists:
        say("note: No container can start with these keys until `sync` has run.", err=True)
    click.echo(json.dumps(goal.keys, indent=2))


def tell_what_is_left(
    facts: Facts, plan: Plan, printer: StepPrinter, config_file: Path | None
) -> None:
    """Says what the operator has yet to do, a restart aside, or that all is up to date.

    Raises NoAnswerError if NVML's list lacks a GPU that Swarm may have.
    """
    goal, tell, command = plan.target, printer.tell, command_with(config_file)
    writes = goal.file is not facts.file
    if writes and plan.result.snapshot.engine is None:
        tell("dockerd did not answer; it will read the file when it next starts.")
    for fault in health_findings.findings(facts.snapshot, ()):
        if fault.cause == "failed-probe":  # or its entry would go as if it were merely stale
            printer.warn(f"gpu-fault: {fault.message} {fault.fix}")
    if goal.left_to_owner:
        tell(f"The GPUs are advertised by {goal.owner}. The right set-up {goal.left_to_owner}.")
        tell(f"Apply what `{command} sync --print` shows.")
    if (failure := facts.reading.failure) and not goal.knows_enough:
        dropped = "No entry was dropped, unless gpus.exclude or gpus.lease names its GPU."
        raise NoAnswerError(f"{failure.cause} {dropped}", failure.fix)
    if failure and facts.reading.lost:
        printer.warn(f"{failure.cause} The config keeps it from Swarm.")
    if goal.is_undecided:
        tell("The list is not right yet: the notes above say what is for you to decide.")
    elif not (writes or goal.left_to_owner):
        tell(f"Up to date: {_advertised_counts(plan)}, set by {goal.owner or facts.file.path}.")


def _tell_of_restart(plan: Plan, printer: StepPrinter, config_file: Path | None) -> None:
    tell, command = printer.tell, command_with(config_file)
    if change := pending.pending_restart(plan.result.snapshot):
        tell(f"restart-pending: dockerd's config {change}, which only a restart applies.")
        tell("A restart stops every container, so drain the node first.")
        if pending.awaits_unit_reload(plan.result.snapshot):
            tell(f"Run {pending.RELOAD_THE_UNIT}.")
        tell(f"Then run `{command} sync --restart-docker`.")


def command_with(config_file: Path | None) -> str:
    """Returns the command as it must be typed to work from this same config."""
    path = find_config(config_file)
    if path == find_config(None):
        return "swarm-gpu-agent"
    return f"swarm-gpu-agent --config {shlex.quote(str(path))}"


def _advertised_counts(plan: Plan) -> str:
    kind = plan.result.snapshot.kind
    entries = gpu_entries(plan.target.wanted_resources, kind, plan.target.counted)
    if counts_in(entries, plan.target.counted):
        return listing(entries)
    counts = Counter(entry.partition("=")[0] for entry in entries) or {kind: 0}
    return listing(f"{counted(count, 'value')} as {each}" for each, count in counts.items())
