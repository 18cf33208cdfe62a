"""The daemon's own `sync`: unattended, so it knows when to stop."""

import threading
import time
from collections import deque
from collections.abc import Callable

from agent.actions.sync import Plan, Sync
from agent.config import Config
from agent.errors import AgentError
from agent.host.machine import Machine
from agent.host.state_files import Stores
from agent.model.seen import NvmlReading, Snapshot
from agent.report.log import Once, log

_MAX_REWRITES = 3
_REWRITE_WINDOW = 86400.0
_RETRY_AFTER = 300.0


class Advertiser:
    """Works on a thread of its own, with its own `machine`: a dockerd restart can take minutes."""

    def __init__(self, machine: Machine, config: Config, on_change: Callable[[], None]) -> None:
        self._machine = machine
        self._config = config
        self._on_change = on_change
        self._sync = Sync(machine, config)
        self._thread: threading.Thread | None = None
        self._situation: object = None
        self._considered_at = 0.0
        self._writes: deque[tuple[tuple[str, ...], float]] = deque(maxlen=_MAX_REWRITES)
        self._given_up = False
        self._restarted_for: tuple[str, ...] | None = None
        self._trouble = Once("advertise_failed")

    @property
    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def consider(self, snapshot: Snapshot, reading: NvmlReading, file: bytes | None) -> None:
        """Starts a sync if anything that bears on it has changed."""
        if self.is_busy:
            return
        if not reading.gpus:  # NVML is failing, or the agent is paused
            self._situation = None
            return
        idle = snapshot.containers == ()
        situation = (reading.gpus, reading.complete, snapshot.engine, snapshot.gaps, idle, file)
        retry_due = self._trouble.cause and time.monotonic() - self._considered_at > _RETRY_AFTER
        if situation != self._situation or retry_due:
            self._situation, self._considered_at = situation, time.monotonic()
            self._thread = threading.Thread(
                target=self._run, args=(reading, snapshot), name="advertise"
            )
            self._thread.start()

    def finish(self) -> None:
        """Waits, because stopping between a failed restart and its rollback leaves Docker down."""
        if self._thread is not None:
            self._thread.join()
        self._machine.close()

    def _run(self, reading: NvmlReading, snapshot: Snapshot) -> None:
        with self._trouble:
            self._apply(self._sync.plan(reading, snapshot.containers or ()))

    def _apply(self, plan: Plan) -> None:
        self._sync.note_running_settings(plan)
        self._sync.install_gate(plan)
        if plan.writes and not self._write(plan):
            return
        if plan.reload_pending and self._config.advertise.write:
            self._sync.reload(plan)
            log.info("docker_reloaded", gate=self._config.gate.enabled)
            self._on_change()
        if plan.left_to_owner:
            raise AgentError(
                f"The GPUs are advertised by {plan.owner}. The right set-up {plan.left_to_owner}.",
                "Apply what `swarm-gpu-agent sync --print` shows.",
            )
        if plan.restart_pending and self._restarted_for != plan.resources and self._may_restart():
            if self._sync.would_apply_others_edits(plan):
                raise AgentError(
                    f"dockerd was not restarted, as {plan.before.path} may hold other changes "
                    "that it has never run with.",
                    "Check them, then run `swarm-gpu-agent sync --restart-docker`.",
                )
            self._restarted_for = plan.resources
            log.warning("docker_restarting", reason="the node is idle, and its GPUs have changed")
            try:
                self._sync.restart(plan)
            finally:
                self._on_change()
            log.info("docker_restarted")

    def _write(self, plan: Plan) -> bool:
        if self._given_up or self._keeps_being_reverted(plan):
            return False
        if self._sync.was_rejected(plan):
            raise AgentError(
                f"dockerd has failed to start with this change to {plan.before.path} before.",
                "Find the cause, then run `swarm-gpu-agent sync --restart-docker`.",
            )
        self._sync.write(plan)
        self._writes.append((plan.resources, time.monotonic()))
        log.info("advertised", file=str(plan.before.path), change=plan.change, notes=plan.notes)
        self._situation = None  # a quick revert would otherwise look like no change at all
        self._on_change()
        return True

    def _keeps_being_reverted(self, plan: Plan) -> bool:
        recent = time.monotonic() - _REWRITE_WINDOW
        repeats = sum(wrote == plan.resources and at > recent for wrote, at in self._writes)
        self._given_up = repeats >= _MAX_REWRITES
        if self._given_up:
            log.error(
                "advertise_stopped",
                message=f"Another tool keeps reverting {plan.before.path}, so the agent has "
                "stopped writing it until its next reload.",
                fix="Give that tool the output of `swarm-gpu-agent sync --print`, and set "
                "advertise.write to false.",
            )
        return self._given_up

    def _may_restart(self) -> bool:
        """Asks Docker afresh, as the snapshot may be seconds old by now."""
        if self._config.advertise.restart_docker != "when-idle":
            return False
        if Stores(self._config.paths).pause.read().is_active(time.time()):
            return False
        docker = self._machine.docker
        return not docker.engine().manager and not docker.states()
