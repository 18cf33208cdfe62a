"""`install`: sets up one node, or brings it in line with this release. It can be run again."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from agent.actions.sync import Sync
from agent.cli.doctor import run_doctor
from agent.cli.say import say
from agent.cli.steps import Step, require_systemd_and_root, take
from agent.cli.sync import run_sync
from agent.config import Config
from agent.config_file import load_config
from agent.errors import AgentError, Exit
from agent.host import files, installation, systemctl
from agent.host.config_source import DEFAULT_PATH, find_config
from agent.host.machine import this_machine
from agent.model.setup import DAEMON_UNIT, SYNC_UNIT, UNIT_DIGEST, UNITS_FOLDER
from agent.observe.observer import Observer
from agent.report.documents import SCHEMA
from agent.rules.advertise.offer import gpu_entries
from agent.rules.install import units as rules


def run_install(
    config_file: Path | None, *, dry_run: bool, as_json: bool, allow_reload: bool
) -> Exit:
    config_file = find_config(config_file)
    config = load_config(config_file)
    require_systemd_and_root("install")
    config_file = config_file or DEFAULT_PATH
    before_sync, after_sync = _steps(config, config_file, allow_reload)
    if as_json:
        document = _document(config, before_sync, after_sync)
        with contextlib.redirect_stdout(sys.stderr):
            failure = _carry_out(config, before_sync, after_sync, dry_run)
        if failure is None:
            click.echo(json.dumps(document, indent=2))
    else:
        failure = _carry_out(config, before_sync, after_sync, dry_run)
        if not dry_run:
            _conclude(config, config_file)
    if failure is not None:
        raise failure
    return Exit.OK


def starter_config() -> str:
    """The example with every value commented out, so that later defaults still apply."""
    example = installation.shipped("config.example.yaml")
    return re.sub(r"(?m)^( *)(\w+: +[^ #\n])", r"\1# \2", example)


def _steps(config: Config, config_file: Path, allow_reload: bool) -> tuple[list[Step], list[Step]]:
    """Those before the first sync, and those after it. Any refusal comes before them all."""
    site = _site(config, config_file)
    before, reload = [], False
    if not config_file.exists():
        before.append(Step(f"write a starter {config_file}", partial(_write_starter, config_file)))
    for unit in (SYNC_UNIT, DAEMON_UNIT):
        enablement = systemctl.enablement(unit)
        if enablement.startswith("masked"):
            raise AgentError(f"{unit} is masked.", f"Run `systemctl unmask --no-reload {unit}`.")
        wanted = rules.render(installation.shipped(f"systemd/{unit}"), site)
        found = rules.Installed(systemctl.read(unit), systemctl.loaded_variable(unit, UNIT_DIGEST))
        reload |= rules.needs_reload(found, wanted)
        before += _write_unit(unit, found.text, wanted)
        if enablement != "enabled":
            before.append(Step(f"enable {unit}", partial(systemctl.enable, unit)))
    if reload:
        if not allow_reload:
            _refuse_risky_reload(config)
        before.append(Step("reload systemd, as the units have changed", systemctl.reload_systemd))

    if pid := systemctl.main_pid(DAEMON_UNIT):
        if not reload and installation.is_run_by(pid, config_file):
            return before, []
        # Before the sync, or it would point the gate back at its own release.
        before.append(Step("stop the outdated daemon", partial(systemctl.stop, DAEMON_UNIT)))
    return before, [Step(f"start {DAEMON_UNIT}", partial(_start, site))]


def _site(config: Config, config_file: Path) -> rules.Site:
    with contextlib.closing(this_machine(config)) as machine:
        daemon_json = Path(machine.dockerd.launch().config_file)
    written = (daemon_json, daemon_json.resolve(), config.gate.path)
    folders = (*(file.parent for file in written), config.paths.state, config.paths.run)
    in_unit = next(iter(installation.daemon_command_line()), None)
    return rules.Site(
        command=str(installation.command(in_unit, rules.USUAL_COMMAND)),
        config_file=None if config_file == DEFAULT_PATH else str(config_file),
        docker_unit=config.docker.unit,
        writes=tuple(str(folder.resolve()) for folder in folders),
        reads=(str(installation.PACKAGE), sys.prefix, str(config_file.resolve())),
    )


def _write_starter(path: Path) -> None:
    with files.locked(path.parent):
        # Private, as a webhook's URL is often a secret.
        files.write_atomically(path, starter_config().encode(), mode=0o600)


def _write_unit(unit: str, old: str | None, new: str) -> Iterator[Step]:
    if old == new:
        return
    if old is not None and rules.was_edited(old):
        backup = f"{unit}.bak"
        yield Step(f"keep the edited {unit} as {backup}", partial(systemctl.write, backup, old))
    yield Step(f"write {UNITS_FOLDER / unit}", partial(systemctl.write, unit, new))


def _refuse_risky_reload(config: Config) -> None:
    with contextlib.closing(this_machine(config)) as machine:
        risk = rules.reload_risk(Observer(machine, config).look_once())
    if risk:
        raise AgentError(
            f"The units have changed, which needs a `systemctl daemon-reload`. On this node, that "
            f"{risk}. Nothing was changed.",
            "Drain the node and install again, or accept that with --allow-daemon-reload.",
        )


def _start(site: rules.Site) -> None:
    for folder in rules.closed_folders(site):  # systemd opens up only those that exist
        with files.locked(Path(folder)):
            pass
    systemctl.start(DAEMON_UNIT)


def _carry_out(
    config: Config, before_sync: list[Step], after_sync: list[Step], dry_run: bool
) -> AgentError | None:
    """A failed sync is returned, not raised: the daemon can report its cause, and outlast it."""
    take(before_sync, dry_run)
    try:
        run_sync(config, dry_run=dry_run, print_keys=False, restart=False)
    except AgentError as failure:
        return failure
    finally:
        take(after_sync, dry_run)
    return None


def _document(config: Config, before_sync: list[Step], after_sync: list[Step]) -> dict[str, Any]:
    with contextlib.closing(this_machine(config)) as machine:
        observer, sync = Observer(machine, config), Sync(machine, config)
        observer.look_once()
        plan = sync.plan(observer.reading)
        of_sync = {
            "write the gate": sync.install_gate(plan, dry_run=True),
            f"write {plan.before.path}": plan.writes,
            "reload dockerd": plan.reload_pending and config.advertise.write,
        }
    return {
        "schema": SCHEMA,
        "changes": [
            *(step.what for step in before_sync),
            *(what for what, is_due in of_sync.items() if is_due),
            *(step.what for step in after_sync),
        ],
        "resources": gpu_entries(plan.resources, plan.kind),
        "restart_pending": plan.restart_pending,
        "left_to_owner": plan.left_to_owner,
    }


def _conclude(config: Config, config_file: Path) -> None:
    say("")
    verdict = run_doctor(config, as_json=False, fix=False, dry_run=False, source=None)
    say("")
    say(f"The agent is running, and starts at boot. Its settings are in {config_file}.")
    if verdict is Exit.OK:
        say("Next: start a GPU service, and check it with `swarm-gpu-agent status`.")
    else:
        say("Next: take the steps above in order, until `swarm-gpu-agent doctor` finds nothing.")
