"""Brings daemon.json in line with the GPUs. The command and the daemon take the same steps."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tenacity

from agent.allocation.formats import RUNTIME_NAME
from agent.config import Config
from agent.errors import AgentError, DockerStoppedError, NoAnswerError
from agent.host import daemon_json, files
from agent.host.machine import Machine
from agent.host.state_files import Stores
from agent.model.daemon_json import DaemonJson, parse
from agent.model.seen import Container, Engine, NvmlReading
from agent.model.setup import Launch
from agent.observe.dockerd_config import DockerdConfig, resource_kind
from agent.observe.would_start import obstacles_to_start
from agent.rules.advertise import gate, offer

_RELOAD_TIMEOUT = 15.0


@dataclass(frozen=True)
class Plan:
    launch: Launch
    engine: Engine | None
    stopped: bool  # dockerd is down, as opposed to not answering
    kind: str
    keys: dict[str, Any]  # the agent's keys, as they should be
    configured: tuple[str, ...]
    before: DaemonJson
    after: DaemonJson  # the same as `before` when there is nothing to write
    owner: str | None  # who else controls the resources, if the agent only compares them
    notes: tuple[str, ...]

    @property
    def resources(self) -> tuple[str, ...]:
        return tuple(self.keys[offer.KEY])

    @property
    def writes(self) -> bool:
        return self.after is not self.before

    @property
    def change(self) -> str:
        """What the write does. Empty if there is none."""
        resources = self.configured if self.owner else self.resources
        return self._difference(resources, self.before.settings, self.after.settings)

    @property
    def left_to_owner(self) -> str:
        """What else should change, but is not the agent's to write."""
        resources = self.resources if self.owner else self.configured
        settings = self.after.settings
        return self._difference(resources, settings, settings | self.keys)

    @property
    def restart_pending(self) -> bool:
        """Once the plan is carried out."""
        next_start = self.configured if self.owner else self.resources
        engine = self.engine
        return bool(engine and offer.difference(engine.resources, next_start, self.kind))

    @property
    def reload_pending(self) -> bool:
        """Whether the gate is yet to go in or out, once the plan is carried out."""
        if self.engine is None:
            return False
        live, wanted = self.engine.default_runtime, gate.default_runtime(self.after.settings)
        # A reload with a file that lacks the gate would unregister it under its containers.
        registered = RUNTIME_NAME in gate.runtimes(self.after.settings)
        return live != wanted and RUNTIME_NAME in (live, wanted) and registered

    def _difference(
        self, resources: tuple[str, ...], old: gate.Settings, new: gate.Settings
    ) -> str:
        changes = [offer.difference(self.configured, resources, self.kind)]
        if gate.default_runtime(old) != gate.default_runtime(new):
            changes.append(f"makes {gate.default_runtime(new)} the default runtime")
        elif gate.runtimes(old) != gate.runtimes(new):
            changes.append(f"registers {RUNTIME_NAME}")
        return "; ".join(filter(None, changes))


class Sync:
    def __init__(self, machine: Machine, config: Config) -> None:
        self._machine = machine
        self._config = config
        self._written = Stores(config.paths).written

    def plan(self, reading: NvmlReading, containers: Sequence[Container] = ()) -> Plan:
        engine, stopped = None, False
        try:
            engine = self._machine.docker.engine()
        except NoAnswerError as error:
            stopped = isinstance(error, DockerStoppedError)
        config = self._config
        dockerd = DockerdConfig.read(self._machine)
        kind = resource_kind(config, dockerd, engine)
        wanted = offer.wanted(dockerd.resources, kind, reading, config, booting=stopped)
        owner = None
        if not config.advertise.write:
            owner = "another tool (offer.write is false)"
        elif offer.FLAG in dockerd.launch.flags:
            owner = f"dockerd's --{offer.FLAG} flags"
        next_start = dockerd.resources if owner else wanted.resources

        notes = wanted.notes
        changes = gate.keys(dockerd.file.settings, config, self._earlier_default())
        live = engine.resources if engine else () if stopped else dockerd.resources
        if not config.gate.enabled and gate.has_replicas((*live, *next_start)):
            if changes.pop("default-runtime", None):
                changes["default-runtime"] = RUNTIME_NAME
                notes += ("The gate stays on until dockerd no longer advertises replicas.",)
        else:
            notes += tuple(gate.warnings(dockerd.file.settings, changes, config, containers))
        keys = {offer.KEY: list(wanted.resources), **changes}
        if next_start != dockerd.resources:
            changes = keys
        return Plan(
            dockerd.launch,
            engine,
            stopped,
            kind,
            keys,
            configured=dockerd.resources,
            before=dockerd.file,
            after=dockerd.file.with_settings(changes if config.advertise.write else {}),
            owner=owner,
            notes=notes,
        )

    def install_gate(self, plan: Plan, dry_run: bool = False) -> bool:
        """Comes before the write that registers it. Returns whether the stub had to change."""
        config = self._config
        needed = config.gate.enabled or RUNTIME_NAME in gate.runtimes(plan.after.settings)
        try:
            return needed and self._machine.install_stub(
                gate.stub(plan.before.settings, config, self._earlier_default()), dry_run
            )
        except AgentError:
            if config.gate.enabled:
                raise
            return False  # this must not stand in the way of turning it off

    def check(self, plan: Plan) -> None:
        """Raises unless dockerd would start with the planned file."""
        causes = obstacles_to_start(self._machine.dockerd, plan.launch, plan.after, plan.engine)
        if causes:
            raise AgentError(
                f"dockerd would not start with {plan.before.path}, so it was left as it is. "
                + " ".join(causes),
                "Correct that, then run `swarm-gpu-agent sync`.",
            )

    def write(self, plan: Plan) -> None:
        self.check(plan)
        default = gate.default_runtime(plan.before.settings)
        earlier = self._earlier_default() if default == RUNTIME_NAME else default
        self.note_running_settings(plan)
        self._written.update(lambda old: replace(old, kind=plan.kind, default_runtime=earlier))
        backup = files.backup_path(plan.before.path)
        daemon_json.replace(plan.before, plan.after, None if self._keeps_backup(plan) else backup)

    def reload(self, plan: Plan) -> None:
        """Puts the gate in or out. It restarts nothing."""
        assert plan.engine is not None
        self.check(plan)
        labels = plan.after.settings.get("labels")
        if labels is not None and set(labels) != set(plan.engine.labels):
            raise AgentError(
                "A reload would also apply the file's changed labels, which can evict GPU tasks.",
                "Undo that change, or drain the node and run `systemctl reload docker`.",
            )
        self._machine.dockerd.reload(plan.launch)
        wanted = gate.default_runtime(plan.after.settings)
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda engine: engine.default_runtime != wanted),
            wait=tenacity.wait_fixed(0.1),
            stop=tenacity.stop_after_delay(_RELOAD_TIMEOUT),
        )
        try:
            attempts(self._machine.docker.engine)
        except tenacity.RetryError:
            cause = f"dockerd was reloaded, but did not make {wanted} its default runtime."
            raise AgentError(cause, "See dockerd's log for the reason.") from None

    def restart(self, plan: Plan) -> None:
        """Stops every container. If dockerd does not come back, the agent's edit is undone."""
        self.check(plan)
        try:
            self._machine.dockerd.restart(plan.launch, lambda: None)
        except AgentError as failure:
            if not plan.launch.under_systemd:
                raise
            raise AgentError(f"{failure.cause} {self._roll_back(plan)}", failure.fix) from None
        finally:
            self._machine.docker.close()

    def note_running_settings(self, plan: Plan) -> None:
        """A file that is older than dockerd shows what it started with."""
        if daemon_json.changed_at(plan.before.path) < (plan.launch.started_at or 0):
            digest = gate.others_digest(plan.before.settings)
            self._written.update(lambda old: replace(old, others_digest=digest))

    def would_apply_others_edits(self, plan: Plan) -> bool:
        """Whether a restart might bring in more than the agent's own change."""
        return self._written.read().others_digest != gate.others_digest(plan.after.settings)

    def was_rejected(self, plan: Plan) -> bool:
        """Whether dockerd has already failed to start with the planned file."""
        return daemon_json.read(daemon_json.rejected_path(plan.before.path)).raw == plan.after.raw

    def _earlier_default(self) -> str | None:
        with contextlib.suppress(NoAnswerError):
            return self._written.read().default_runtime
        return None

    def _keeps_backup(self, plan: Plan) -> bool:
        """After two writes with no restart between, the older file is the one that has run."""
        if plan.engine is None or plan.engine.resources == plan.configured:
            return False
        with contextlib.suppress(AgentError):
            backup = self._backup_of(plan.before)
            if backup is not None:
                resources = offer.in_file(backup.settings, str(backup.path))
                return not offer.difference(resources, plan.engine.resources, plan.kind)
        return False

    def _backup_of(self, file: DaemonJson) -> DaemonJson | None:
        """None if restoring it would also undo what people have changed, such as the data root."""
        saved = daemon_json.read(files.backup_path(file.path))
        empty = parse(file.path, b"{}\n")  # an empty file gets no backup of its own
        for backup in (saved, empty):
            if backup.raw and gate.differ_only_in_agent_keys(backup.settings, file.settings):
                return backup
        return None

    def _roll_back(self, plan: Plan) -> str:
        path = plan.before.path
        current, rejected = daemon_json.read(path), daemon_json.rejected_path(path)
        if backup := self._backup_of(current):
            restored = backup.with_settings(
                gate.in_use(current.settings, backup.settings, plan.engine)
            )
            daemon_json.replace(current, restored, keep_old_at=rejected)
            done = f"The previous {path.name} was restored (the new one is kept as {rejected})"
        else:
            done = f"{path} was left as it is, since no backup holds its other settings"
        try:
            self._machine.dockerd.restart(plan.launch, lambda: None)
        except AgentError:
            return f"{done}, and dockerd is still DOWN."
        return f"{done}, and dockerd is running again."
