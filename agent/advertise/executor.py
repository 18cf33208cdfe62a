"""Carries out the steps of a plan, in order. It decides nothing."""

import contextlib
import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from typing_extensions import assert_never

from agent.advertise import dockerd
from agent.config.schema import Config
from agent.gate import waiters
from agent.host import gate
from agent.host.docker import daemon_json
from agent.host.linux import files, signals
from agent.host.machine import Machine
from agent.host.state_files import Stores
from agent.host.systemd import systemctl
from agent.model import plan
from agent.util.errors import AgentError


class Listener(Protocol):
    """Reports each step, to an operator's terminal or to the daemon's log."""

    def starting(self, step: plan.Step) -> None:
        """Reports a step that is about to be taken, or that a dry run would take."""

    def finished(self, step: plan.Step, backup: Path | None) -> None:
        """Reports a step that has been taken, with the backup that it made, if any."""

    def warn(self, text: str) -> None:
        """Reports a failure that does not end the plan."""


class Executor:
    """Applies a plan's steps to the node, and tells a listener of each.

    A dry run goes through the same steps and checks, and leaves out only the changes.
    """

    def __init__(
        self, machine: Machine, config: Config, listener: Listener, dry_run: bool = False
    ) -> None:
        self._machine = machine
        self._config = config
        self._listener = listener
        self.dry_run = dry_run

    def carry_out(self, steps: Iterable[plan.Step]) -> None:
        """Takes the steps in order, and raises AgentError at the first that fails.

        From the start of a dockerd restart to the end of the plan, a command ignores SIGHUP, SIGINT
        and SIGTERM, and also SIGQUIT and SIGTSTP.
        """
        with contextlib.ExitStack() as until_the_end:
            for step in steps:
                if isinstance(step, plan.Refuse):
                    raise AgentError(step.cause, step.fix)
                if isinstance(step, plan.CheckStart):
                    self._check(step)
                elif self.dry_run:
                    self._listener.starting(step)
                elif isinstance(step, plan.RestartDockerd):
                    # An SSH session that drops must not leave dockerd down, nor the plan half done.
                    until_the_end.enter_context(signals.ignoring_interruptions())
                    self._restart(step)
                else:
                    self._listener.starting(step)
                    self._listener.finished(step, self._take(step))

    def _check(self, step: plan.CheckStart) -> None:
        try:
            dockerd.check_start(self._machine, step)
        except AgentError as error:
            if not step.only_warn:
                raise
            self._listener.warn(error.cause)

    def _restart(self, step: plan.RestartDockerd) -> None:
        def last_check() -> None:
            if step.only_if_idle and not self._is_still_idle(step):
                raise dockerd.NotIdleError
            self._listener.starting(step)

        dockerd.restart(self._machine, step, last_check)
        self._listener.finished(step, None)

    def _is_still_idle(self, step: plan.RestartDockerd) -> bool:
        """Checks again that the node is idle, the containers last, as they change the quickest."""
        docker, pause = self._machine.docker, Stores(self._config.paths).pause.read()
        was_promoted = docker.engine().manager and not step.is_manager
        waiting = waiters.in_line(str(self._config.paths.run))
        return not (pause.is_active(time.time()) or was_promoted or waiting or docker.states())

    def _take(self, step: plan.Step) -> Path | None:
        """Takes one step, and returns the backup that it made, if any."""
        match step:
            case plan.WriteDaemonJson():
                backup = _backup_path(step.before.path, step.backup)
                daemon_json.replace(step.before, step.after, backup)
                return backup
            case plan.WriteToolkitConfig():
                backup = _backup_path(step.path, "numbered")
                files.replace_edited(step.path, step.before, step.after, backup)
                return backup if step.before else None
            case plan.WriteGateWrapper():
                self._write_wrapper(step)
            case plan.RetireGateWrapper():
                counted = gate.counted_by_wrapper(step.path)
                text = gate.render_retired_wrapper(step.next_runtime, counted, step.keeps_runc)
                gate.write(step.path, text.encode(), 0o755)
            case plan.WriteInventory():
                gate.update_inventory(self._config.paths.run, lambda _: step.inventory)
            case plan.Remember():
                Stores(self._config.paths).written.update(lambda _: step.written)
            case plan.ReloadDockerd():
                dockerd.reload(self._machine, step)
            case plan.WriteOwnFile() | plan.RemoveOwnFile() | plan.WriteConfig():
                self._change_own_file(step)
            case plan.ControlUnit():
                systemctl.control(step.verb, step.unit, step.folders)
            case plan.ReloadSystemd():
                systemctl.reload_systemd()
            case plan.Refuse() | plan.GiveUp() | plan.CheckStart() | plan.RestartDockerd():
                pass  # `carry_out` deals with these
            case _:
                assert_never(step)
        return None

    def _change_own_file(
        self, step: plan.WriteOwnFile | plan.RemoveOwnFile | plan.WriteConfig
    ) -> None:
        match step:
            case plan.WriteConfig(path, None, text):
                gate.write(path, text.encode(), 0o600)  # a webhook's URL is often a secret
            case plan.WriteConfig(path, before, text):
                files.replace_edited(path, before or b"", text.encode(), backup=None)
            case plan.WriteOwnFile(path, text, "plugin"):
                try:
                    files.write_for_everyone(path, text.encode(), 0o755)
                except AgentError as error:
                    self._listener.warn(f"`docker gpu` will not work here. {error.cause}")
            case plan.WriteOwnFile(path, text):
                gate.write(path, text.encode())
            case plan.RemoveOwnFile(path):
                files.remove(path)
            case _:
                assert_never(step)

    def _write_wrapper(self, step: plan.WriteGateWrapper) -> None:
        try:
            self._machine.install_wrapper(step.wrapper)
        except AgentError as error:
            if step.required:
                raise
            self._listener.warn(error.cause)


def _backup_path(path: Path, backup: plan.Backup) -> Path | None:
    if backup == "none":
        return None
    first = files.backup_path(path)
    if backup == "latest":
        return first
    numbered = (first.with_name(f"{first.name}.{number}") for number in itertools.count(1))
    return next(each for each in itertools.chain([first], numbered) if not each.exists())
