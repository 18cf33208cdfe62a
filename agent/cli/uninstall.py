"""`uninstall`: its steps, and what it leaves behind."""

import contextlib

from agent.actions.executor import Executor
from agent.actions.uninstall import remove_placeholders, uninstall
from agent.config import Config
from agent.host.machine import this_machine
from agent.host.systemctl import require_systemd_and_root
from agent.model.withholding import WithholdingStep
from agent.report.say import say
from agent.report.steps import Narrator
from agent.report.withholding import describe


def run_uninstall(config: Config, *, dry_run: bool) -> None:
    require_systemd_and_root("uninstall")
    narrator = Narrator(dry_run)

    def tell(step: WithholdingStep) -> None:
        what = describe(step)
        narrator.changes.append(what)
        narrator.tell(f"Would {what}." if dry_run else f"-> {what}")

    with contextlib.closing(this_machine(config)) as machine:
        notes = uninstall(machine, config, Executor(machine, config, narrator, dry_run))
    notes += remove_placeholders(config, tell, dry_run)
    if not narrator.changes:
        say("Nothing to uninstall.")
    elif not dry_run:
        say(f"Docker still advertises the GPUs. The config and {config.paths.state} stay too.")
    for note in notes:
        say(f"note: {note}")
