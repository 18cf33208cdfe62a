"""Runs `sync` from the daemon, whenever something that bears on it has changed."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from typing_extensions import assert_never

from agent.advertise.dockerd import NotIdleError
from agent.advertise.executor import Executor
from agent.advertise.facts import gather
from agent.advertise.rules.target import Target
from agent.advertise.rules.unattended import MAX_REWRITES, Attempts, plan_unattended
from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import devices, offer
from agent.host.machine import Connect
from agent.model import plan
from agent.model.events import Event
from agent.model.snapshot import NvmlReading, Snapshot
from agent.part import NodeState, Part
from agent.util.errors import AgentError
from agent.util.log import LogOnce, log

_RETRY_AFTER = 300.0
_RETRY_AFTER_A_BUG = 30.0  # while `part-failing` still stands


class Advertiser(Part):
    """Keeps daemon.json and the gate up to date. It listens to the executor, to log its steps."""

    name = "advertiser"
    patience = 900.0  # a restart of dockerd and its rollback can take minutes each
    stop_timeout = None  # a stop between a failed restart and its rollback would leave Docker down

    def __init__(self, connect: Connect, on_change: Callable[[], None]) -> None:
        self._connect = connect
        self._on_change = on_change
        self._connection = contextlib.ExitStack()
        self._target: Target  # of the plan that is being carried out
        self._suspension = LogOnce("setup_suspended")

    def configure(self, config: Config) -> None:
        """Reconnects to the node with the new config, and forgets earlier attempts."""
        self._config = config
        self._connection.close()
        self._machine = self._connect(config, lambda: None)  # the scanner's is for its thread alone
        self._connection.callback(self._machine.close)
        self._situation: object = None
        self._retry_at = math.inf
        self._attempts = Attempts()
        self._trouble = LogOnce("advertise_failed")

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Syncs if the GPUs, dockerd or the node's idleness have changed, or a retry is due."""
        with self._suspension:
            if state.scan.awaits_reload:  # by the old config, it would undo a `sync` by the new
                raise AgentError(
                    "The config file has changed, so daemon.json and the gate are left alone.",
                    "Run `swarm-gpu-agent sync`, or reload the agent.",
                )
            self._consider(state.assessment.snapshot, state.scan.reading, state.scan.daemon_json)
        return _RETRY_AFTER_A_BUG if self._retry_at < math.inf else None

    def close(self, _events: Sequence[Event]) -> None:
        """Closes this part's own connection to the node."""
        self._connection.close()

    def _consider(self, snapshot: Snapshot, reading: NvmlReading, file: bytes | None) -> None:
        # With no GPU, NVML is failing or the agent is paused.
        if not reading.gpus and not (reading.failure and self._may_drop(snapshot)):
            self._situation = None
            return
        idle = snapshot.containers == () and not snapshot.waiting
        dockerd = (snapshot.engine, snapshot.dockerd, snapshot.toolkit, file)
        situation = (reading.gpus, reading.complete, snapshot.gaps, idle, *dockerd)
        now = time.monotonic()
        if situation != self._situation or now >= self._retry_at:
            self._situation, self._retry_at = situation, now + _RETRY_AFTER_A_BUG
            self._sync(snapshot, reading)
            self._retry_at = now + _RETRY_AFTER if self._trouble.cause else math.inf

    def _may_drop(self, snapshot: Snapshot) -> bool:
        """Tells whether Swarm may still be offered a GPU that the config keeps from it."""
        policy, engine = self._config.gpus, snapshot.engine
        entries = (*(snapshot.configured or ()), *(engine.resources if engine else ()))
        if offer.counts_in(entries, snapshot.counted):
            return bool(policy.exclude or policy.lease)
        values = (offer.split_entry(entry)[1] for entry in entries)
        return any(devices.is_kept_back(value, snapshot.reading, policy) for value in values)

    def _sync(self, snapshot: Snapshot, reading: NvmlReading) -> None:
        with self._trouble:
            facts = gather(self._machine, self._config, snapshot, reading)
            planned = plan_unattended(facts, self._config, self._attempts, time.monotonic())
            self._target = planned.target
            try:
                with contextlib.suppress(NotIdleError):  # it tries again once the node is idle
                    Executor(self._machine, self._config, self).carry_out(planned.steps)
            finally:
                if any(isinstance(step, plan.RestartDockerd) for step in planned.steps):
                    self._on_change()  # whether it worked, failed or was called off

    def starting(self, step: plan.Step) -> None:
        """Logs and records a restart of dockerd, so that the same GPU list causes no second one."""
        if isinstance(step, plan.RestartDockerd):
            self._attempts = replace(self._attempts, restarted_for=self._target.wanted_resources)
            log.warning("docker_restarting", reason="the node is idle, and its GPUs have changed")

    def finished(self, step: plan.Step, _backup: Path | None) -> None:
        """Logs a change to dockerd or its file, and counts writes to notice repeated reverts."""
        match step:
            case plan.WriteDaemonJson():
                wrote = (self._target.wanted_resources, time.monotonic())
                writes = (*self._attempts.writes, wrote)[-MAX_REWRITES:]
                self._attempts = replace(self._attempts, writes=writes)
                file, notes = str(step.before.path), self._target.notes
                log.info("advertised", file=file, change=step.change, notes=notes)
                self._situation = None  # a quick revert would otherwise look like no change at all
                self._on_change()
            case plan.ReloadDockerd():
                log.info("docker_reloaded", gate=step.default_runtime == RUNTIME_NAME)
                self._on_change()
            case plan.RestartDockerd():
                log.info("docker_restarted")
            case plan.GiveUp(path):
                if self._attempts.gave_up:
                    return
                self._attempts = replace(self._attempts, gave_up=True)
                log.error(
                    "advertise_stopped",
                    message=f"Another tool keeps reverting {path}, so the agent has stopped "
                    "writing it until its next reload.",
                    fix="Give that tool the output of `swarm-gpu-agent sync --print`, and set "
                    "advertise.write to false.",
                )
            case (
                plan.Refuse()
                | plan.CheckStart()
                | plan.WriteGateWrapper()
                | plan.RetireGateWrapper()
                | plan.WriteInventory()
                | plan.Remember()
                | plan.WriteToolkitConfig()
                | plan.WriteOwnFile()
                | plan.RemoveOwnFile()
                | plan.WriteConfig()
                | plan.ControlUnit()
                | plan.ReloadSystemd()
            ):
                pass
            case _:
                assert_never(step)

    def warn(self, text: str) -> None:
        """Logs a failure that does not end the plan."""
        log.warning("advertise_failed", message=text, fix="Run `swarm-gpu-agent doctor`.")
