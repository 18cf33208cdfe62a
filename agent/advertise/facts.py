"""Gathers what a plan is made from, afresh: a snapshot may be seconds old by now."""

import contextlib
from dataclasses import replace
from pathlib import Path

from agent.advertise.rules.plan import wrapper_for
from agent.config.schema import Config
from agent.gpus import offer
from agent.host import gate
from agent.host.docker import daemon_json
from agent.host.docker.manager import count_managers
from agent.host.linux import files
from agent.host.machine import Machine
from agent.host.state_files import Stores
from agent.model.daemon_json import DaemonJson
from agent.model.plan import Facts, Refuse
from agent.model.snapshot import Engine, NvmlReading, Snapshot
from agent.model.stored import Written
from agent.observe.dockerd_config import DockerdConfig
from agent.observe.setup_watch import SetupWatch
from agent.util.errors import AgentError, DockerStoppedError, NoAnswerError


def gather(machine: Machine, config: Config, snapshot: Snapshot, reading: NvmlReading) -> Facts:
    """Reads dockerd's settings, the gate's files and the stored state into a plan's facts.

    Raises AgentError if dockerd's flags or file cannot be read.
    """
    engine, stopped = None, False
    try:
        engine = machine.docker.engine()
    except NoAnswerError as error:
        stopped = isinstance(error, DockerStoppedError)
    setup = SetupWatch(machine, config)
    setup.read(config, engine)
    dockerd = setup.config or DockerdConfig.read(machine)  # which raises the reason
    path = dockerd.file.path
    written = Written()
    with contextlib.suppress(NoAnswerError):  # a plan that needs to store it fails there
        written = Stores(config.paths).written.read()
    remembered = snapshot.gpus
    with contextlib.suppress(NoAnswerError):  # the snapshot has a source failure for that
        remembered += Stores(config.paths).seen_gpus.read().gpus
    answered = {gpu.board for gpu in reading.gpus}
    silent = {gpu.uuid: gpu for gpu in remembered if gpu.board not in answered}
    facts = Facts(
        replace(
            snapshot,
            engine=engine,
            kind=setup.kind,
            configured=dockerd.resources,
            dockerd=setup.dockerd,
            toolkit=setup.toolkit,
            counted=gate.counted_by_wrapper(config.gate.path),
        ),
        reading,
        dockerd.launch,
        dockerd.file,
        stopped,
        file_is_in_force=daemon_json.changed_at(path) < (dockerd.launch.started_at or 0),
        backup=_copy_at(files.backup_path(path)),
        rejected=_copy_at(daemon_json.rejected_path(path)),
        written=written,
        wrapper_exists=config.gate.path.exists(),
        wrapper_keeps_runc=gate.keeps_runc(config.gate.path),
        manager_versions=_manager_versions(engine, config),
        inventory=gate.read_inventory(config.paths.run),
        silent=() if reading.complete else tuple(silent.values()),
    )
    try:
        wrapper = wrapper_for(facts, config)
        retired = gate.render_retired_wrapper(
            wrapper.next_runtime, wrapper.counted, wrapper.keeps_runc
        )
        return replace(
            facts,
            wrapper_is_current=machine.has_wrapper(wrapper),
            wrapper_is_retired=gate.holds(config.gate.path, retired.encode()),
        )
    except AgentError as error:
        return replace(facts, wrapper_obstacle=Refuse(error.cause, error.fix))


def _manager_versions(engine: Engine | None, config: Config) -> tuple[str, ...] | None:
    """Reads the managers' versions of Docker, if counts are asked for and this node can tell.

    Raises NoAnswerError if a manager is to begin with counts, and its swarm does not answer.
    """
    if config.advertise.values != "count" or engine is None or not engine.manager:
        return None
    if offer.counts_in(engine.resources, gate.counted_by_wrapper(config.gate.path)):
        return None
    return count_managers(config.docker).versions


def _copy_at(path: Path) -> DaemonJson | None:
    """Reads a copy of daemon.json, or returns None if it is missing or damaged."""
    try:
        copy = daemon_json.read(path)
    except AgentError:
        return None
    return copy if copy.raw else None
