"""Brings daemon.json in line with the GPUs. The command and the daemon take the same steps."""

from dataclasses import dataclass, replace
from typing import Any

from agent.config import Config
from agent.daemon.dockerd_config import DockerdConfig, resource_kind
from agent.daemon.machine import Machine
from agent.daemon.stores import Stores
from agent.errors import AgentError, NoAnswerError
from agent.host import daemon_json
from agent.host.daemon_json import DaemonJson
from agent.model import Engine, Launch, NvmlReading
from agent.rules import advertise, startup

_MANAGED_KEYS = (advertise.KEY,)


@dataclass(frozen=True)
class Plan:
    launch: Launch
    engine: Engine | None
    kind: str
    keys: dict[str, Any]  # the agent's keys, as they should be
    configured: tuple[str, ...]
    before: DaemonJson
    after: DaemonJson  # the same as `before` when there is nothing to write
    owner: str | None  # who else controls the resources, if the agent only compares
    notes: tuple[str, ...]

    @property
    def resources(self) -> tuple[str, ...]:
        return tuple(self.keys[advertise.KEY])

    @property
    def change(self) -> str:
        """How the wanted GPUs differ from the configured ones. Empty if they do not."""
        return advertise.difference(self.configured, self.resources, self.kind)

    @property
    def writes(self) -> bool:
        return self.after is not self.before

    @property
    def restart_pending(self) -> bool:
        """Once the plan is carried out."""
        next_start = self.configured if self.owner else self.resources
        engine = self.engine
        return bool(engine and advertise.difference(engine.resources, next_start, self.kind))


class Sync:
    def __init__(self, machine: Machine, config: Config) -> None:
        self._machine = machine
        self._config = config
        self._written = Stores(config.paths).written

    def plan(self, reading: NvmlReading) -> Plan:
        try:
            engine = self._machine.docker.engine()
        except NoAnswerError:
            engine = None
        dockerd = DockerdConfig.read(self._machine, engine)
        kind = resource_kind(self._config, dockerd, engine)
        wanted = advertise.wanted(dockerd.resources, kind, reading, self._config.gpus)
        keys = {advertise.KEY: list(wanted.resources)}
        owner = None
        if advertise.FLAG in dockerd.launch.flags:
            owner = f"dockerd's --{advertise.FLAG} flags"
        elif not self._config.advertise.write:
            owner = "another tool (advertise.write is false)"
        changes = {} if owner or wanted.resources == dockerd.resources else keys
        return Plan(
            dockerd.launch,
            engine,
            kind,
            keys,
            configured=dockerd.resources,
            before=dockerd.file,
            after=dockerd.file.with_settings(changes),
            owner=owner,
            notes=wanted.notes,
        )

    def check(self, plan: Plan) -> None:
        """Raises unless dockerd would start with the planned file."""
        dockerd, launch, settings = self._machine.dockerd, plan.launch, plan.after.settings
        data_root = settings.get("data-root") or launch.flags.get("data-root", ("",))[-1]
        in_swarm = (
            plan.engine.in_swarm
            if plan.engine
            else dockerd.joined_swarm(str(data_root or "/var/lib/docker"))
        )
        known_flags = dockerd.known_flags(launch)
        causes = startup.blockers(settings, launch, in_swarm=in_swarm, known_flags=known_flags)
        if not causes and (objection := dockerd.objection(launch, plan.after.text)):
            causes = [f"It says: {objection}."]
        if causes:
            raise AgentError(
                f"dockerd would not start with {plan.before.path}, so it was left as it is. "
                + " ".join(causes),
                "Correct that, then run `swarm-gpu-agent sync`.",
            )

    def write(self, plan: Plan) -> None:
        self.check(plan)
        daemon_json.replace(plan.before, plan.after, daemon_json.backup_path(plan.before.path))
        self._written.update(lambda written: replace(written, kind=plan.kind))

    def restart(self, plan: Plan) -> None:
        """Stops every container. If dockerd does not come back, the agent's edit is undone."""
        self.check(plan)
        try:
            self._machine.dockerd.restart(plan.launch)
        except AgentError as failure:
            if not plan.launch.under_systemd:
                raise
            raise AgentError(f"{failure.cause} {self._roll_back(plan)}", failure.fix) from None
        finally:
            self._machine.docker.close()

    def was_rejected(self, plan: Plan) -> bool:
        """Whether dockerd has already failed to start with the planned file."""
        return daemon_json.read(daemon_json.rejected_path(plan.before.path)).raw == plan.after.raw

    def _roll_back(self, plan: Plan) -> str:
        path = plan.before.path
        current = daemon_json.read(path)
        backup = daemon_json.read(daemon_json.backup_path(path))
        rejected = daemon_json.rejected_path(path)
        # An old backup would also undo what people have changed since, such as the data root.
        if backup.raw and _unmanaged(backup) == _unmanaged(current):
            daemon_json.replace(current, replace(backup, path=path), keep_old_at=rejected)
            done = f"The previous {path.name} was restored (the new one is kept as {rejected})"
        else:
            done = f"{path} was left as it is, since no backup holds its other settings"
        try:
            self._machine.dockerd.restart(plan.launch)
        except AgentError:
            return f"{done}, and dockerd is still DOWN."
        return f"{done}, and dockerd is running again."


def _unmanaged(file: DaemonJson) -> dict[str, Any]:
    return {key: value for key, value in file.settings.items() if key not in _MANAGED_KEYS}
