"""Runs `uninstall`: prints its steps, and what it leaves behind."""

import contextlib

from agent.advertise.executor import Executor
from agent.advertise.steps import StepPrinter
from agent.cluster.withholding import describe
from agent.cluster.withholding_records import WithholdingStep
from agent.config.schema import Config
from agent.host.machine import this_machine
from agent.host.systemd.systemctl import require_systemd_and_root
from agent.install.uninstall import remove_placeholders, uninstall
from agent.util.say import say


def run_uninstall(config: Config, *, dry_run: bool) -> None:
    """Uninstalls the agent from this node, and then removes its placeholders from the swarm."""
    require_systemd_and_root("uninstall")
    printer = StepPrinter(dry_run)

    def tell(step: WithholdingStep) -> None:
        what = describe(step)
        printer.changes.append(what)
        printer.tell(f"Would {what}." if dry_run else f"-> {what}")

    with contextlib.closing(this_machine(config)) as machine:
        notes = uninstall(machine, config, Executor(machine, config, printer, dry_run))
    notes += remove_placeholders(config, tell, dry_run)
    if not printer.changes:
        say("Nothing to uninstall.")
    elif not dry_run:
        say(f"Docker still advertises the GPUs. The config and {config.paths.state} stay too.")
    for note in notes:
        say(f"note: {note}")
