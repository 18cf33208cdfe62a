"""Reads the part of a snapshot that comes from dockerd's config and the toolkit's."""

import contextlib
from dataclasses import replace
from pathlib import Path

from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import offer
from agent.host.docker import daemon_json, dockerd
from agent.host.linux import files, managed_files
from agent.host.machine import Machine
from agent.host.systemd import units
from agent.model.daemon_json import DaemonJson, UnparsableError
from agent.model.setup import DockerdSetup, Launch, Toolkit, UnitState
from agent.model.snapshot import Engine, SourceFailure
from agent.observe import would_start
from agent.observe.dockerd_config import DockerdConfig, resource_kind
from agent.setup import blockers, labels, options, redact, runtime
from agent.util import json_edit
from agent.util.errors import AgentError


class SetupWatch:
    """Keeps the latest reading of dockerd's and the toolkit's settings, and the resource kind."""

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
        self.failures: list[SourceFailure] = []

    def read(self, config: Config, engine: Engine | None) -> None:
        """Reads the settings anew. What cannot be read of dockerd's is noted in `failures`."""
        self.failures = []
        self.file = self.config = self.dockerd = None
        gate_is_gone = not config.gate.path.exists()
        try:
            self._read_dockerd(config, engine, gate_is_gone)
        except AgentError as error:
            self.failures.append(SourceFailure("dockerd-config", error.cause, error.fix))
        for program in runtime.programs_to_follow(self.dockerd):
            self.toolkit = self._machine.toolkit(program, self.launch)
            if self.toolkit is None or self.toolkit.answers:
                break
        self.kind = resource_kind(config, self.config, engine)
        if engine and engine.default_runtime == RUNTIME_NAME and gate_is_gone:
            cause = f"The gate is gone from {config.gate.path}, so no container can start."
            self.failures.append(
                SourceFailure("dockerd-config", cause, "Run `swarm-gpu-agent sync`.")
            )

    def consult(self, config: Config) -> None:
        """Adds what systemd and dockerd say of the set-up, which is too slow for every scan."""
        if self.dockerd is None:
            return
        with contextlib.suppress(AgentError):
            has_failed, unparsable = units.condition(self.dockerd.unit.name)
            unit = replace(self.dockerd.unit, has_failed=has_failed, unparsable=unparsable)
            self.dockerd = replace(self.dockerd, unit=unit)
        if self.launch is None or self.file is None:
            return
        program, file = self._machine.dockerd, self.file
        launch = replace(self.launch, flags=self.launch.next_flags)
        with contextlib.suppress(AgentError):
            release = blockers.release_of(program.known_flags(launch))
            objection = would_start.objection(program, launch, file, release) or ""
            self.dockerd = replace(
                _with_release(self.dockerd, file, launch, release),
                unknown_keys=blockers.unknown_keys(file.settings, objection),
                objection=redact.without_values(objection, file.settings, launch.flags),
            )

    def _current_launch(self, engine: Engine | None) -> Launch:
        """Returns how dockerd is started.

        Asking systemd is costly, so its answer is reused until dockerd or its files change.
        """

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
            unit=UnitState(launch.unit or config.docker.unit, launch.edited_flags is not None),
            flag_places=launch.flag_places,
            stopped=engine is None and launch.started_at is None,
            default_cgroup_driver=dockerd.default_cgroup_driver(),
            gate_is_gone=gate_is_gone,
            gate_folder_is_closed=gate_is_gone and not files.may_hold_program(config.gate.path),
            managed_by=managed_files.managed_by(Path(launch.config_file)),
        )
        try:
            self.file = file = daemon_json.read(Path(launch.config_file))
        except UnparsableError as error:
            self.dockerd = replace(setup, unparsable=error.unparsable)
            raise
        lines = json_edit.lines(file.text, options.OFTEN_NESTED)
        setup = replace(setup, settings=redact.settings(file.settings), lines=lines)
        # dockerd does not start with labels both in its flags and in its file.
        if config.advertise.write and not setup.managed_by and labels.FLAG not in launch.flags:
            setup = replace(setup, wants_labels=config.advertise.labels)
        programs = options.runtime_programs(setup).values()
        setup = replace(setup, missing_programs=dockerd.missing(programs))
        major = engine.version.partition(".")[0] if engine else ""
        self.dockerd = _with_release(setup, file, launch, int(major) if major.isdecimal() else None)
        self.config = DockerdConfig(launch, file, offer.configured(launch, file.settings))


def _with_release(
    setup: DockerdSetup, file: DaemonJson, launch: Launch, release: int | None
) -> DockerdSetup:
    """Adds what depends on Docker's version, and on values that stay out of a snapshot."""
    late = blockers.late_objections(file.settings, launch.next_flags, release)
    return replace(setup, release=release, late_objections=tuple(late))
