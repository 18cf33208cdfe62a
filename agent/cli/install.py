"""Runs `install`: prints its steps, and then doctor's verdict or the JSON."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

import click

from agent.advertise import sync
from agent.advertise.document import install_document
from agent.advertise.executor import Executor
from agent.advertise.rules.plan import Plan, plan_sync
from agent.advertise.steps import StepPrinter
from agent.cli.doctor import run_doctor
from agent.cli.sync import tell_what_is_left
from agent.config.schema import Config
from agent.gpus import no_gpu
from agent.host.config_source import DEFAULT_PATH, find_config
from agent.host.machine import this_machine
from agent.host.systemd.systemctl import require_systemd_and_root
from agent.install.install import installing
from agent.model.plan import Facts, SyncResult
from agent.util.errors import AgentError, Exit
from agent.util.say import say


def run_install(
    config: Config, given: Path | None, *, dry_run: bool, as_json: bool, allow_reload: bool
) -> None:
    """Installs the units and makes the first sync.

    If that sync fails, its error is raised only after the installation and doctor's verdict.
    """
    require_systemd_and_root("install")
    config_file = find_config(given) or DEFAULT_PATH
    printer = StepPrinter(dry_run, to_stderr=as_json)
    plan, failure = None, None
    with contextlib.closing(this_machine(config)) as machine:
        executor = Executor(machine, config, printer, dry_run)
        with installing(machine, config, config_file, executor, allow_reload):
            try:
                plan = _first_sync(sync.scan(machine, config), config, given, executor, printer)
            except AgentError as error:  # doctor's verdict is worth all the more then
                failure = error
    if not (as_json or dry_run):
        _conclude(config, config_file, has_gpus=plan is not None or failure is not None)
    if failure is not None:
        raise failure
    if as_json:
        document = install_document(printer.changes, plan.outlook if plan else SyncResult())
        click.echo(json.dumps(document, indent=2))


def _first_sync(
    facts: Facts, config: Config, given: Path | None, executor: Executor, printer: StepPrinter
) -> Plan | None:
    """Syncs and returns the plan, or None on a node with no GPU, whose dockerd is left as it is."""
    plan = plan_sync(facts, config)
    if no_gpu.has_none(facts.snapshot):
        sync.carry_out(replace(plan, steps=()), executor, config)  # the daemon still reloads
        printer.tell(no_gpu.NOTE)
        return None
    for note in plan.target.notes:
        printer.warn(note)
    sync.carry_out(plan, executor, config)
    tell_what_is_left(facts, plan, printer, given)
    return plan


def _conclude(config: Config, config_file: Path, has_gpus: bool) -> None:
    say("")
    if has_gpus:
        verdict = run_doctor(config)
        say("")
    say(f"The agent is running, and starts at boot. Its settings are in {config_file}.")
    if not has_gpus:
        say("Next: see the swarm's GPUs with `swarm-gpu-agent cluster status`.")
    elif verdict is Exit.OK:
        say("Next: start a GPU service, and check it with `swarm-gpu-agent status`.")
    else:
        say("Next: take the steps above in order, until `swarm-gpu-agent doctor` finds nothing.")
