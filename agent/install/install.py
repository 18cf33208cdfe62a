"""Runs `install`: sets up one node, or brings it in line with this release. It can be run again."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from agent.advertise.executor import Executor
from agent.config.schema import Config
from agent.config.watcher import as_watcher
from agent.host import installation
from agent.host.config_source import DEFAULT_PATH
from agent.host.linux import bundles, signals
from agent.host.machine import Machine
from agent.host.systemd import systemctl
from agent.install.rules import units
from agent.install.rules.plan import PLUGIN_MARK, InstallFacts, Unit, plan_install, starter_config
from agent.model.places import DAEMON_UNIT, SYNC_UNIT, UNIT_DIGEST
from agent.model.plan import WriteConfig
from agent.model.setup import DOCKER_PLUGIN
from agent.observe.observer import Observer
from agent.util.encoding import decode_text, read_limited

_MAX_PLUGIN_BYTES = 2**12


def config_step(file: Path, watch_only: bool) -> WriteConfig | None:
    """Returns the step that writes a starter config or makes it a watcher's, if either is due."""
    before = file.read_bytes() if file.exists() else None
    if before is not None and not watch_only:
        return None
    example = installation.shipped("config.example.yaml")
    text = starter_config(example) if before is None else decode_text(before)
    after = as_watcher(text, str(file)) if watch_only else text
    return WriteConfig(file, before, after) if before is None or after != text else None


@contextmanager
def installing(
    machine: Machine,
    config: Config,
    config_file: Path,
    write_config: WriteConfig | None,
    executor: Executor,
    allow_reload: bool,
) -> Iterator[None]:
    """Installs the config and the units, lets the block set the node up, and starts the daemon.

    The daemon starts however the block ends, so that it can report the cause of a failure.
    """
    site, pid = _site(machine, config, config_file), systemctl.main_pid(DAEMON_UNIT)
    facts = InstallFacts(
        site,
        tuple(_unit(name, site) for name in (SYNC_UNIT, DAEMON_UNIT)),
        write_config,
        plugin=own_plugin(),
        daemon_runs=bool(pid),
        daemon_is_current=bool(pid and installation.is_run_by(pid, config_file)),
    )
    risk = None
    if facts.needs_reload and not allow_reload:
        snapshot = Observer(machine, config).scan_once()
        outside_spec = {c.id: bundles.nodes_outside_spec(c) for c in snapshot.containers or ()}
        risk = units.reload_risk(snapshot, outside_spec)
    before, after = plan_install(facts, risk)
    # An SSH session that drops must not leave the node without its daemon.
    with signals.ignoring_interruptions() if after and not executor.dry_run else nullcontext():
        executor.carry_out(before)
        try:
            yield
        finally:
            executor.carry_out(after)


def own_plugin() -> str | None:
    """Returns the text of the plugin that `install` wrote, or None if another program's is there.

    The text is empty if there is none, or only a link to some release's `docker-gpu`.
    """
    if DOCKER_PLUGIN.is_symlink():
        beside = DOCKER_PLUGIN.resolve().with_name("swarm-gpu-agent")
        return "" if beside.exists() or not DOCKER_PLUGIN.exists() else None
    if not DOCKER_PLUGIN.exists():
        return ""
    with suppress(OSError, ValueError):
        text = read_limited(DOCKER_PLUGIN, _MAX_PLUGIN_BYTES).decode()
        return text if PLUGIN_MARK in text else None
    return None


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
