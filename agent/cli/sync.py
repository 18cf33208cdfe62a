"""`sync`: advertise the GPUs, and say what was done and what is left to do."""

import contextlib
import difflib
import json
import signal
from collections import Counter

import click

from agent.actions.publish import keep_inventory
from agent.actions.sync import Plan, Sync
from agent.cli.say import say
from agent.config import Config
from agent.errors import AgentError, Exit, NoAnswerError
from agent.host.files import backup_path
from agent.host.instance import nudge_daemon
from agent.host.machine import this_machine
from agent.observe.observer import Observer
from agent.phrases import counted, listing
from agent.rules.advertise.offer import gpu_entries
from agent.rules.verify.assess import assess


def run_sync(config: Config, *, dry_run: bool, print_keys: bool, restart: bool) -> Exit:
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        snapshot = observer.look_once()
        machine.nvml.close()
        reading, sync = observer.reading, Sync(machine, config)
        incomplete = None if reading.complete else reading.gap
        # Whoever reads --print may replace the whole list with it, so it must be complete.
        if incomplete and print_keys:
            raise NoAnswerError(incomplete.cause, incomplete.fix)
        plan = sync.plan(reading, snapshot.containers or ())
        for note in plan.notes:
            say(f"note: {note}", err=True)
        if print_keys:
            if config.gate.enabled and not config.gate.path.exists():
                say("note: No container can start with these keys until `sync` has run.", err=True)
            click.echo(json.dumps(plan.keys, indent=2))
            return Exit.OK
        if not plan.writes:
            _warn_if_unstartable(sync, plan)
        if dry_run:
            _rehearse(sync, plan, restart)
        else:
            try:
                _carry_out(sync, plan, observer, restart and bool(reading.gpus))
            finally:
                with contextlib.suppress(AgentError):  # so that it works from the same config
                    nudge_daemon(config.paths.run, signal.SIGHUP)
    if plan.left_to_owner:
        say(f"The GPUs are advertised by {plan.owner}. The right set-up {plan.left_to_owner}.")
        say("Apply what `swarm-gpu-agent sync --print` shows.")
    if incomplete:
        raise NoAnswerError(f"{incomplete.cause} No entry was dropped.", incomplete.fix)
    if not (plan.writes or plan.left_to_owner):
        say(f"Up to date: {_tally(plan)}, set by {plan.owner or plan.before.path}.")
    if plan.restart_pending and not restart and not (dry_run and plan.writes):
        say("restart-pending: dockerd reads the GPU list only when it starts.")
        say("A restart stops every container, so drain the node first.")
        say("Then run `swarm-gpu-agent sync --restart-docker`.")
    return Exit.FAILED if plan.left_to_owner else Exit.OK


def _tally(plan: Plan) -> str:
    kinds = Counter(entry.partition("=")[0] for entry in gpu_entries(plan.resources, plan.kind))
    counts = kinds or {plan.kind: 0}
    return listing(f"{counted(count, 'value')} as {kind}" for kind, count in counts.items())


def _warn_if_unstartable(sync: Sync, plan: Plan) -> None:
    try:
        sync.check(plan)
    except AgentError as error:
        say(f"note: {error.cause}", err=True)


def _rehearse(sync: Sync, plan: Plan, restart: bool) -> None:
    path = str(plan.before.path)
    # Only the agent's keys are shown, as the file can hold a proxy's password.
    before, after = (
        json.dumps({key: file.settings[key] for key in plan.keys if key in file.settings}, indent=2)
        for file in (plan.before, plan.after)
    )
    names = (path, f"{path} (planned)")
    for line in difflib.unified_diff(before.splitlines(), after.splitlines(), *names, lineterm=""):
        say(line)
    if sync.install_gate(plan, dry_run=True):
        say("Would write the gate's stub.")
    if plan.writes:
        sync.check(plan)
    if restart and (plan.restart_pending or plan.stopped):
        say("Would restart dockerd, which stops every container.")


def _carry_out(sync: Sync, plan: Plan, observer: Observer, restart: bool) -> None:
    def refresh_inventory() -> None:
        observer.resync()
        keep_inventory(assess(observer.snapshot(), observer.config), observer.config, plan.stopped)

    if sync.install_gate(plan):
        deny = observer.config.verify.unreserved == "deny"
        say(f"Wrote the gate to {observer.config.gate.path}, with deny {'on' if deny else 'off'}.")
    if plan.writes:
        sync.write(plan)
        say(f"Wrote {plan.before.path}: it {plan.change or 'is tidied'}.")
        say(f"The backup is {backup_path(plan.before.path)}.")
    refresh_inventory()
    if restart and (plan.restart_pending or plan.stopped):
        say("Restarting dockerd...")
        sync.restart(plan)
        say("dockerd is running again.")
        # The restart may have freed GPUs for leases, or let the gate come out.
        _carry_out(sync, sync.plan(observer.reading), observer, restart=False)
    elif plan.reload_pending and observer.config.advertise.write:
        sync.reload(plan)
        say("Reloaded dockerd. Running containers are as they were.")
    elif plan.engine is None and plan.writes:
        say("dockerd did not answer; it will read the file when it next starts.")
