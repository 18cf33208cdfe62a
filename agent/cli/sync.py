"""`sync`: advertise the GPUs, and say what was done and what is left to do."""

import contextlib
import difflib
import json
import math

import click

from agent.config import Config
from agent.daemon.machine import this_machine
from agent.daemon.sync import Plan, Sync
from agent.encoding import printable
from agent.errors import Exit, NoAnswerError
from agent.host.daemon_json import backup_path
from agent.model import NvmlReading
from agent.phrases import counted
from agent.rules.advertise import gpu_entries


def run_sync(config: Config, *, dry_run: bool, print_keys: bool, restart: bool) -> Exit:
    with contextlib.closing(this_machine(config)) as machine:
        machine.nvml.request()
        reading = machine.nvml.take(wait=math.inf)
        machine.nvml.close()
        assert reading is not None
        # Whoever reads --print may replace the whole list with it, so it must be complete.
        if reading.gap and (not reading.gpus or (print_keys and not reading.complete)):
            raise NoAnswerError(f"{reading.gap.cause} Nothing was changed.", reading.gap.fix)
        sync = Sync(machine, config)
        plan = sync.plan(reading)
        for note in plan.notes:
            _say(f"note: {note}", err=True)
        if print_keys:
            click.echo(json.dumps(plan.keys, indent=2))
            return Exit.OK
        _edit(sync, plan, dry_run)
        _activate(sync, plan, dry_run, restart)
    return _outcome(plan, reading)


def _edit(sync: Sync, plan: Plan, dry_run: bool) -> None:
    path = plan.before.path
    gpus = f"{counted(len(gpu_entries(plan.resources, plan.kind)), 'value')} as {plan.kind}"
    if plan.writes and dry_run:
        _show_diff(plan)
        sync.check(plan)
    elif plan.writes:
        sync.write(plan)
        _say(f"Wrote {path}: it {plan.change or 'is tidied'}.")
        _say(f"The previous file is {backup_path(path)}.")
    elif not plan.change:
        _say(f"Up to date: {plan.owner or path} advertises {gpus}.")
    if plan.owner and plan.change:
        _say(f"The GPUs are advertised by {plan.owner}. The right list {plan.change}.")
        _say("Apply what `swarm-gpu-agent sync --print` shows.")


def _show_diff(plan: Plan) -> None:
    path = str(plan.before.path)
    before, after = plan.before.text.splitlines(), plan.after.text.splitlines()
    # One line of context, as the file can hold a proxy's password.
    for line in difflib.unified_diff(before, after, path, f"{path} (planned)", n=1, lineterm=""):
        _say(line.expandtabs(4))


def _activate(sync: Sync, plan: Plan, dry_run: bool, restart: bool) -> None:
    if restart and (plan.restart_pending or plan.engine is None):
        if dry_run:
            _say("Would restart dockerd, which stops every container.")
            return
        _say("Restarting dockerd...")
        sync.restart(plan)
        _say("dockerd is running, with the new list.")
    elif plan.restart_pending and not (dry_run and plan.writes):
        _say("restart-pending: dockerd reads this list only when it starts.")
        _say("A restart stops every container, so drain the node first.")
        _say("Then run `swarm-gpu-agent sync --restart-docker`.")
    elif plan.engine is None and plan.writes and not dry_run:
        _say("dockerd did not answer; it will read the list when it next starts.")


def _outcome(plan: Plan, reading: NvmlReading) -> Exit:
    if reading.gap and not reading.complete:
        raise NoAnswerError(f"{reading.gap.cause} No entry was dropped.", reading.gap.fix)
    return Exit.FAILED if plan.owner and plan.change else Exit.OK


def _say(text: str, err: bool = False) -> None:
    click.echo(printable(text), err=err)
