"""The part of a snapshot that comes from dockerd's config and the toolkit's."""

import contextlib
from dataclasses import replace
from pathlib import Path

from agent import json_edit
from agent.allocation.formats import RUNTIME_NAME
from agent.config import Config
from agent.errors import AgentError
from agent.host import daemon_json, dockerd, files, systemd
from agent.host.machine import Machine
from agent.model.daemon_json import DaemonJson, UnparsableError
from agent.model.seen import Engine, Gap
from agent.model.setup import DockerdSetup, Launch, Toolkit, UnitState
from agent.observe.dockerd_config import DockerdConfig, resource_kind
from agent.rules.advertise import blockers, offer
from agent.rules.doctor import options, runtime
from agent.rules.verify import redact


class SetupWatch:
    def __init__(self, machine: Machine, config: Config) -> None:
        self._machine = machine
        self._situation: object = None
        # These three can hold secrets, so the snapshot gets `dockerd` in their place.
        self.launch: Launch | None = None
        self.file: DaemonJson | None = None
        self.config: DockerdConfig | None = None
        self.dockerd: DockerdSetup | None = None
        self.toolkit: Toolkit | None = None
        self.kind = resource_kind(config, None, None)
        self.gaps: list[Gap] = []

    def read(self, config: Config, engine: Engine | None) -> None:
        self.gaps = []
        self.file = self.config = self.dockerd = None
        gate_is_gone = not config.gate.path.exists()
        try:
            self._read_dockerd(config, engine, gate_is_gone)
        except AgentError as error:
            self.gaps.append(Gap("dockerd-config", error.cause, error.fix))
        self.toolkit = self._machine.toolkit(runtime.toolkit_program(self.dockerd), self.launch)
        self.kind = resource_kind(config, self.config, engine)
        if engine and engine.default_runtime == RUNTIME_NAME and gate_is_gone:
            cause = f"The gate is gone from {config.gate.path}, so no container can start."
            self.gaps.append(Gap("dockerd-config", cause, "Run `swarm-gpu-agent sync`."))

    def consult(self, config: Config) -> None:
        """Adds what systemd and dockerd have to say of it, which is too slow for every look."""
        if self.dockerd is None:
            return
        with contextlib.suppress(AgentError):
            has_failed, unparsable = systemd.condition(config.docker.unit)
            unit = replace(self.dockerd.unit, has_failed=has_failed, unparsable=unparsable)
            self.dockerd = replace(self.dockerd, unit=unit)
        program, launch, file = self._machine.dockerd, self.launch, self.file
        if launch is None or file is None:
            return
        with contextlib.suppress(AgentError):
            known_flags = program.known_flags(launch)
            objection = program.objection(launch, file.text) or ""
            if file.has_byte_order_mark and known_flags and "validate" not in known_flags:
                objection = "it begins with a byte order mark"
            unknown = blockers.unknown_keys(file.settings, known_flags, objection)
            objection = redact.without_values(objection, file.settings)
            self.dockerd = replace(self.dockerd, unknown_keys=unknown, objection=objection)

    def _current_launch(self, engine: Engine | None) -> Launch:
        """Asking systemd is costly, so its answer stands while dockerd and its files stay alike."""

        def situation(launch: Launch) -> object:
            return engine, [files.stamp(Path(source)) for source in launch.sources]

        known, self.launch = self.launch, None
        if known is None or known.edited_flags is not None or situation(known) != self._situation:
            known = self._machine.dockerd.launch()
            self._situation = situation(known)
        self.launch = known
        return known

    def _read_dockerd(self, config: Config, engine: Engine | None, gate_is_gone: bool) -> None:
        launch = self._current_launch(engine)
        setup = DockerdSetup(
            launch.config_file,
            flags=redact.flags(launch.next_flags),
            unit=UnitState(config.docker.unit, is_edited=launch.edited_flags is not None),
            flag_places=launch.flag_places,
            stopped=engine is None and launch.started_at is None,
            default_cgroup_driver=dockerd.default_cgroup_driver(),
            gate_is_gone=gate_is_gone,
        )
        try:
            self.file = file = daemon_json.read(Path(launch.config_file))
        except UnparsableError as error:
            self.dockerd = replace(setup, unparsable=error.unparsable)
            raise
        lines = json_edit.lines(file.text, options.OFTEN_NESTED)
        setup = replace(setup, settings=redact.settings(file.settings), lines=lines)
        programs = options.runtime_programs(setup).values()
        self.dockerd = replace(setup, missing_programs=dockerd.missing(programs))
        self.config = DockerdConfig(launch, file, offer.configured(launch, file.settings))
