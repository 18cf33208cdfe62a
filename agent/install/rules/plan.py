"""Plans the steps of `install`, besides those of its `sync`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agent.install.rules import units
from agent.model.plan import (
    ControlUnit,
    Refuse,
    ReloadSystemd,
    Step,
    WriteOwnFile,
)
from agent.model.setup import DAEMON_UNIT, UNITS_FOLDER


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
    missing_config: Path | None
    example_config: str
    daemon_runs: bool
    daemon_is_current: bool  # it has this code and this config

    @property
    def needs_reload(self) -> bool:
        """Tells whether systemd needs a daemon-reload to take up any of the units."""
        return any(units.needs_reload(unit.installed, unit.wanted) for unit in self.units)


def plan_install(facts: InstallFacts, reload_risk: str | None) -> tuple[list[Step], list[Step]]:
    """Returns the steps before the first sync, and those after it. A refusal is the only step."""
    if refusal := _refusal(facts, reload_risk):
        return [refusal], []
    before: list[Step] = []
    if facts.missing_config is not None:
        starter = starter_config(facts.example_config)
        before.append(WriteOwnFile(facts.missing_config, starter, "starter"))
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
            f"{reload_risk}. Nothing was changed.",
            "Drain the node and install again, or accept that with --allow-daemon-reload.",
        )
    return None


def _unit_steps(unit: Unit) -> Iterator[Step]:
    old = unit.installed.text
    if old != unit.wanted:
        if old is not None and units.was_edited(old):
            yield WriteOwnFile(UNITS_FOLDER / f"{unit.name}.bak", old, "backup")
        yield WriteOwnFile(UNITS_FOLDER / unit.name, unit.wanted, "unit")
    if unit.enablement != "enabled":
        yield ControlUnit("enable", unit.name)
