"""The part of a snapshot that comes from dockerd's config and the toolkit's."""

from agent.allocation.formats import RUNTIME_NAME
from agent.config import Config
from agent.daemon.dockerd_config import DockerdConfig, resource_kind
from agent.daemon.machine import Machine
from agent.errors import AgentError
from agent.model import Engine, Gap
from agent.setup import DockerdSetup, Toolkit


class SetupWatch:
    def __init__(self, machine: Machine, config: Config) -> None:
        self._machine = machine
        self.config: DockerdConfig | None = None  # kept out of the snapshot, as it holds secrets
        self.dockerd: DockerdSetup | None = None
        self.toolkit: Toolkit | None = None
        self.kind = resource_kind(config, None, None)
        self.gaps: list[Gap] = []

    def read(self, config: Config, engine: Engine | None) -> None:
        self.gaps = []
        self.toolkit = self._machine.toolkit()
        try:
            self.config = DockerdConfig.read(self._machine, engine, self.config)
        except AgentError as error:
            self.config = None
            self.gaps.append(Gap("dockerd-config", error.cause, error.fix))
        self.kind = resource_kind(config, self.config, engine)
        if engine and engine.default_runtime == RUNTIME_NAME and not config.gate.path.exists():
            cause = f"The gate is gone from {config.gate.path}, so no container can start."
            self.gaps.append(Gap("dockerd-config", cause, "Run `swarm-gpu-agent sync`."))
