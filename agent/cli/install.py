"""Runs `install`: prints its steps, and then whether the node is ready, or the JSON."""

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import click

from agent.advertise import sync
from agent.advertise.dockerd import NotIdleError
from agent.advertise.document import install_document
from agent.advertise.executor import Executor
from agent.advertise.rules.plan import Plan, is_unasked_risk, plan_sync
from agent.advertise.steps import StepPrinter
from agent.cli.configs import load_exactly
from agent.cli.sync import command_with, tell_what_is_left
from agent.config.reader import parse_config
from agent.config.schema import Config
from agent.doctor.repair import plan_repair
from agent.doctor.screen import print_diagnosis
from agent.gpus import no_gpu
from agent.host.config_source import DEFAULT_PATH, find_config
from agent.host.machine import Machine, this_machine
from agent.host.systemd.systemctl import require_systemd_and_root
from agent.install.install import config_step, installing
from agent.install.rules import outcome
from agent.model.plan import Facts, SyncResult
from agent.observe.observer import Observer
from agent.observe.scan import load_or_scan, thorough_scan
from agent.util.errors import AgentError
from agent.util.say import say

_MAX_ROUNDS = 3  # a step of doctor's can make way for a sync, and a restart for another step


@dataclass(frozen=True)
class InstallOptions:
    """Holds the options of the command."""

    dry_run: bool
    as_json: bool
    allow_reload: bool
    watch_only: bool
    restart_docker: bool
    no_fix: bool


def run_install(given: Path | None, options: InstallOptions) -> None:
    """Installs the units, and takes the node as far as it safely can.

    If a step fails, its error is raised only after the daemon's start and doctor's verdict.
    """
    config = load_exactly(given)
    require_systemd_and_root("install")
    config_file = find_config(given) or DEFAULT_PATH
    write_config = config_step(config_file, options.watch_only)
    if write_config is not None:
        config = parse_config(write_config.after, str(config_file))
    printer = StepPrinter(options.dry_run, to_stderr=options.as_json)
    with contextlib.closing(this_machine(config)) as machine:
        setup = _Setup(machine, config, given, options, printer)
        with installing(
            machine, config, config_file, write_config, setup.executor, options.allow_reload
        ):
            failure = setup.run()
    if not (options.as_json or options.dry_run):
        _conclude(config, given, config_file, setup.restart_costs)
    if failure is not None:
        raise failure
    if options.as_json:
        click.echo(json.dumps(install_document(printer.changes, setup.outlook), indent=2))


class _Setup:
    """Alternates `sync` and doctor's safe steps. On a watcher, those steps are the operator's."""

    def __init__(
        self,
        machine: Machine,
        config: Config,
        given: Path | None,
        options: InstallOptions,
        printer: StepPrinter,
    ) -> None:
        self._machine = machine
        self._config = config
        self._given = given
        self._options = options
        self._printer = printer
        self._may_fix = not options.no_fix and config.gate.enabled is not False
        self._last_sync: tuple[Facts, Plan] | None = None
        self.executor = Executor(machine, config, printer, options.dry_run)
        self.outlook = SyncResult()
        self.restart_costs: list[str] = []

    def run(self) -> AgentError | None:
        """Returns the failure that it ended with, if any."""
        try:
            self._take_turns()
            if self._last_sync is not None:
                tell_what_is_left(*self._last_sync, self._printer, self._given)
        except AgentError as error:
            return error
        return None

    def _take_turns(self) -> None:
        failure = None
        for _ in range(1 if self._options.dry_run else _MAX_ROUNDS):
            try:
                self._sync()
                failure = None
            except NotIdleError:  # a container has just started, which the next round will see
                continue
            except AgentError as error:  # a step of doctor's may be what it lacks
                failure = error
            if not (self._may_fix and self._fix()):
                break
        if failure is not None:
            raise failure

    def _sync(self) -> None:
        config, is_asked = self._config, self._options.restart_docker
        facts = replace(sync.scan(self._machine, config), keeps_wiped=not is_asked)
        plan = plan_sync(facts, config, may_restart=is_asked)
        if no_gpu.has_none(facts.snapshot):  # its dockerd is left as it is
            sync.carry_out(plan, self.executor, config)
            self._printer.tell(no_gpu.NOTE)
            return
        if plan.restart_pending or plan.outlook.reload_pending:
            self.restart_costs = outcome.restart_costs(facts, config, sync.managers(facts, config))
            if self._may_fix and not (is_asked or self.restart_costs):
                plan = plan_sync(facts, config, may_restart=True, only_if_idle=True)
        if not is_asked and any(is_unasked_risk(step, facts, config) for step in plan.steps):
            self._printer.warn(
                f"dockerd was not reloaded, as {facts.file.path} may hold other changes that it "
                "has never run with. Check them, then run `swarm-gpu-agent sync`."
            )
            steps = (step for step in plan.steps if not is_unasked_risk(step, facts, config))
            plan = replace(plan, steps=tuple(steps))
        for note in plan.target.notes:
            self._printer.warn(note)
        self.outlook = plan.outlook
        sync.carry_out(plan, self.executor, config)
        self._last_sync = facts, plan

    def _fix(self) -> bool:
        """Takes doctor's safe steps, and tells whether there were any."""
        observer = Observer(self._machine, self._config)
        snapshot = thorough_scan(observer)
        self._machine.nvml.close()
        if self._options.dry_run and self._last_sync is not None:
            snapshot = self._last_sync[1].result.snapshot  # as that sync would have left it
        remedies = outcome.steps_to_take(outcome.diagnose(snapshot, self._config))
        steps = plan_repair(remedies, observer.setup, snapshot.engine)
        self.executor.carry_out(steps)
        return bool(steps)


def _conclude(config: Config, given: Path | None, config_file: Path, costs: list[str]) -> None:
    snapshot, _ = load_or_scan(None, config, thorough=True)
    diagnosis = outcome.diagnose(snapshot, config)
    say("")
    if outcome.has_more_than_a_restart(diagnosis):
        print_diagnosis(diagnosis)
        say("")
    say(f"The agent is running, and starts at boot. Its settings are in {config_file}.")
    for line in outcome.last_lines(diagnosis, snapshot, config, costs, command_with(given)):
        say(line)
