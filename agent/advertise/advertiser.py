"""The daemon's own `sync`, on a thread of its own: a dockerd restart can take minutes."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agent.advertise.dockerd import NotIdleError
from agent.advertise.executor import Executor
from agent.advertise.facts import gather
from agent.advertise.rules.target import Target
from agent.advertise.rules.unattended import MAX_REWRITES, Attempts, plan_unattended
from agent.config.schema import Config
from agent.gpus import devices, offer
from agent.host.machine import Machine
from agent.model import plan
from agent.model.snapshot import NvmlReading, Snapshot
from agent.util.log import LogOnce, log

_RETRY_AFTER = 300.0


class Advertiser:
    """It has a `machine` of its own, and listens to the executor to log and remember its steps."""

    def __init__(
        self,
        machine: Machine,
        config: Config,
        on_change: Callable[[], None],
        on_done: Callable[[], None],
    ) -> None:
        self.is_busy = False
        self._machine = machine
        self._config = config
        self._on_change = on_change
        self._on_done = on_done
        self._thread: threading.Thread | None = None
        self._situation: object = None
        self._considered_at = 0.0
        self._attempts = Attempts()
        self._target: Target  # of the plan that is being carried out
        self._trouble = LogOnce("advertise_failed")

    def consider(self, snapshot: Snapshot, reading: NvmlReading, file: bytes | None) -> None:
        """Starts a sync if anything that bears on it has changed."""
        if self.is_busy:
            return
        # With no GPU, NVML is failing or the agent is paused.
        if not reading.gpus and not (reading.failure and self._may_drop(snapshot)):
            self._situation = None
            return
        idle = snapshot.containers == () and not snapshot.waiting
        dockerd = (snapshot.engine, snapshot.dockerd, file)
        situation = (reading.gpus, reading.complete, snapshot.gaps, idle, *dockerd)
        retry_due = self._trouble.cause and time.monotonic() - self._considered_at > _RETRY_AFTER
        if situation != self._situation or retry_due:
            self._situation, self._considered_at = situation, time.monotonic()
            self._thread = threading.Thread(
                target=self._work, args=(snapshot, reading), name="advertise"
            )
            self.is_busy = True
            self._thread.start()

    def _may_drop(self, snapshot: Snapshot) -> bool:
        """Whether Swarm may still be offered a GPU that the config keeps from it."""
        policy, engine = self._config.gpus, snapshot.engine
        entries = (*(snapshot.configured or ()), *(engine.resources if engine else ()))
        if offer.counts_in(entries, snapshot.counted):
            return bool(policy.exclude or policy.lease)
        values = (offer.split_entry(entry)[1] for entry in entries)
        return any(devices.is_named(value, snapshot.reading, policy) for value in values)

    def finish(self) -> None:
        """Waits, because stopping between a failed restart and its rollback leaves Docker down."""
        if self._thread is not None:
            self._thread.join()
        self._machine.close()

    def _work(self, snapshot: Snapshot, reading: NvmlReading) -> None:
        try:
            self._sync(snapshot, reading)
        finally:
            self.is_busy = False
            self._on_done()  # a reload or a newer change may have waited for this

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
        if isinstance(step, plan.RestartDockerd):
            self._attempts = replace(self._attempts, restarted_for=self._target.wanted_resources)
            log.warning("docker_restarting", reason="the node is idle, and its GPUs have changed")

    def finished(self, step: plan.Step, _backup: Path | None) -> None:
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
                log.info("docker_reloaded", gate=self._config.gate.enabled)
                self._on_change()
            case plan.RestartDockerd():
                log.info("docker_restarted")
            case plan.GiveUp(path) if not self._attempts.gave_up:
                self._attempts = replace(self._attempts, gave_up=True)
                log.error(
                    "advertise_stopped",
                    message=f"Another tool keeps reverting {path}, so the agent has stopped "
                    "writing it until its next reload.",
                    fix="Give that tool the output of `swarm-gpu-agent sync --print`, and set "
                    "advertise.write to false.",
                )

    def warn(self, text: str) -> None:
        log.warning("advertise_failed", message=text, fix="Run `swarm-gpu-agent doctor`.")
