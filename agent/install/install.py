"""Runs `install`: sets up one node, or brings it in line with this release. It can be run again."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent.advertise.executor import Executor
from agent.config.schema import Config
from agent.host import installation
from agent.host.config_source import DEFAULT_PATH
from agent.host.linux import bundles
from agent.host.machine import Machine
from agent.host.systemd import systemctl
from agent.install.rules import units
from agent.install.rules.plan import InstallFacts, Unit, plan_install
from agent.model.setup import DAEMON_UNIT, SYNC_UNIT, UNIT_DIGEST
from agent.observe.observer import Observer


@contextmanager
def installing(
    machine: Machine, config: Config, config_file: Path, executor: Executor, allow_reload: bool
) -> Iterator[None]:
    """Installs the config and the units, lets the block run the first sync, and starts the daemon.

    The daemon starts however the block ends, so that it can report the cause of a failure.
    """
    facts = _gather_facts(machine, config, config_file)
    risk = None
    if facts.needs_reload and not allow_reload:
        snapshot = Observer(machine, config).scan_once()
        outside_spec = {c.id: bundles.nodes_outside_spec(c) for c in snapshot.containers or ()}
        risk = units.reload_risk(snapshot, outside_spec)
    before, after = plan_install(facts, risk)
    executor.carry_out(before)
    try:
        yield
    finally:
        executor.carry_out(after)


def _gather_facts(machine: Machine, config: Config, config_file: Path) -> InstallFacts:
    site, pid = _site(machine, config, config_file), systemctl.main_pid(DAEMON_UNIT)
    return InstallFacts(
        site,
        tuple(_unit(name, site) for name in (SYNC_UNIT, DAEMON_UNIT)),
        missing_config=None if config_file.exists() else config_file,
        example_config=installation.shipped("config.example.yaml"),
        daemon_runs=bool(pid),
        daemon_is_current=bool(pid and installation.is_run_by(pid, config_file)),
    )


def _unit(name: str, site: units.Site) -> Unit:
    return Unit(
        name,
        wanted=units.render(installation.shipped(f"systemd/{name}"), site),
        installed=units.Installed(
            systemctl.read(name), systemctl.loaded_variable(name, UNIT_DIGEST)
        ),
        enablement=systemctl.enablement(name),
    )


def _site(machine: Machine, config: Config, config_file: Path) -> units.Site:
    daemon_json = Path(machine.dockerd.launch().config_file)
    written = (daemon_json, daemon_json.resolve(), config.gate.path)
    folders = (*(file.parent for file in written), config.paths.state, config.paths.run)
    in_unit = installation.daemon_command_line()[:1]
    return units.Site(
        command=str(installation.command(*in_unit, units.USUAL_COMMAND)),
        config_file=None if config_file == DEFAULT_PATH else str(config_file),
        docker_unit=config.docker.unit,
        writes=tuple(str(folder.resolve()) for folder in folders),
        reads=(str(installation.PACKAGE), sys.prefix, str(config_file.resolve())),
    )
