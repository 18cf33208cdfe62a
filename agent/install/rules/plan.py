"""Plans the steps of `install`, besides those of its `sync`."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agent.install.rules import units
from agent.model.places import DAEMON_UNIT, UNITS_FOLDER
from agent.model.plan import (
    ControlUnit,
    Refuse,
    ReloadSystemd,
    Step,
    WriteConfig,
    WriteOwnFile,
)
from agent.model.setup import DOCKER_PLUGIN

PLUGIN_MARK = "# `swarm-gpu-agent install` writes this file."


@dataclass(frozen=True)
class Unit:
    """Holds one of the agent's systemd units, as it should be and as it is."""

    name: str
    wanted: str  # its text, for this node and this release
    installed: units.Installed
    enablement: str  # as `systemctl is-enabled` says


@dataclass(frozen=True)
class InstallFacts:
    """Holds all that the plan for `install` is made from."""

    site: units.Site
    units: tuple[Unit, ...]
    write_config: WriteConfig | None
    plugin: str | None  # the text at its path: empty if it may be replaced, None if another's
    daemon_runs: bool
    daemon_is_current: bool  # it has this code and this config

    @property
    def needs_reload(self) -> bool:
        """Tells whether systemd needs a daemon-reload to take up any of the units."""
        return any(units.needs_reload(unit.installed, unit.wanted) for unit in self.units)


def plan_install(facts: InstallFacts, reload_risk: str | None) -> tuple[list[Step], list[Step]]:
    """Returns the steps before the first sync, and those after it. A refusal ends them.

    The config comes even before that, since the daemon's next start runs this release anyway.
    """
    before: list[Step] = [facts.write_config] if facts.write_config else []
    if refusal := _refusal(facts, reload_risk):
        return [*before, refusal], []
    if facts.plugin not in (None, script := plugin_script(facts.site.command)):
        before.append(WriteOwnFile(DOCKER_PLUGIN, script, "plugin"))
    for unit in facts.units:
        before += _unit_steps(unit)
    if facts.needs_reload:
        before.append(ReloadSystemd())
    if facts.daemon_runs:
        if facts.daemon_is_current and not facts.needs_reload:
            return before, []
        # Before the sync, or it would point the gate back at its own release.
        before.append(ControlUnit("stop", DAEMON_UNIT))
    folders = tuple(map(Path, units.closed_folders(facts.site)))
    return before, [ControlUnit("start", DAEMON_UNIT, folders)]


def plugin_script(command: str) -> str:
    """Returns the Docker plugin, which follows the command's link to whichever release that is."""
    folder = f'$(dirname "$(readlink -f {shlex.quote(command)})")'
    return f'#!/bin/sh\n{PLUGIN_MARK}\nexec "{folder}/docker-gpu" "$@"\n'


def starter_config(example: str) -> str:
    """Returns the example with every value commented out, so that later defaults still apply."""
    return re.sub(r"(?m)^( *)(\w+: +[^ #\n])", r"\1# \2", example)


def _refusal(facts: InstallFacts, reload_risk: str | None) -> Refuse | None:
    for unit in facts.units:
        if unit.enablement.startswith("masked"):
            fix = f"Run `systemctl unmask --no-reload {unit.name}`."
            return Refuse(f"{unit.name} is masked.", fix)
    if facts.needs_reload and reload_risk:
        return Refuse(
            "The units have changed, which needs a `systemctl daemon-reload`. On this node, that "
            f"{reload_risk}. Nothing {'else ' if facts.write_config else ''}was changed.",
            "Drain the node and install again, or accept that with --allow-daemon-reload.",
        )
    return None


def _unit_steps(unit: Unit) -> Iterator[Step]:
    old = unit.installed.text
    # A new comment alone is not worth it, as systemd would urge a daemon-reload.
    if old is None or units.was_edited(old) or units.digest(old) != units.digest(unit.wanted):
        if old is not None and units.was_edited(old):
            yield WriteOwnFile(UNITS_FOLDER / f"{unit.name}.bak", old, "backup")
        yield WriteOwnFile(UNITS_FOLDER / unit.name, unit.wanted, "unit")
    if unit.enablement != "enabled":
        yield ControlUnit("enable", unit.name)
