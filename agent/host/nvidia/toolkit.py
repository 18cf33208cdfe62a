"""Finds the toolkit that dockerd's runtime really runs, and the config that is in force for it."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from agent.host.linux import files, managed_files
from agent.host.nvidia import cdi, runtime_program
from agent.host.nvidia.runtime_program import Environment, Trail
from agent.host.nvidia.toolkit_config import cdi_settings, parse, read_config
from agent.model.setup import NVIDIA_RUNTIME, Launch, Toolkit

_FIXED_MODE = re.compile(rf"{NVIDIA_RUNTIME}\.(legacy|cdi)\b")
_MOST_PROGRAMS = 4
_BEFORE_1_18 = re.compile(r"1\.(\d|1[0-7])\.")


class ToolkitReader:
    """Reads the toolkit's setup, and again only when a file that it went by has changed."""

    def __init__(self, usual_file: Path = Path("/etc", NVIDIA_RUNTIME, "config.toml")) -> None:
        self._usual_file = usual_file
        self._readings: dict[str, _Reading] = {}

    def read(
        self, registered: str = NVIDIA_RUNTIME, launch: Launch | None = None
    ) -> Toolkit | None:
        """Returns the toolkit behind `registered`, the program that dockerd runs.

        The result is None where the toolkit's config cannot be read.
        """
        launch = launch or Launch("dockerd", "")
        environment = launch.environment or {"PATH": os.environ.get("PATH", os.defpath)}
        reading = self._readings.pop(registered, None)
        if reading is None or not reading.is_current(environment):
            reading = _Reading(registered, environment, self._usual_file)
        self._readings = dict([*self._readings.items(), (registered, reading)][-_MOST_PROGRAMS:])
        found = reading.toolkit
        return found and replace(found, in_user_namespace=launch.in_user_namespace)


class _Reading:
    """Holds one reading of the toolkit behind a program, and the stamps of all that it went by."""

    def __init__(self, registered: str, environment: Environment, usual_file: Path) -> None:
        self._usual_file = usual_file
        self._environment = environment
        self._stamps: dict[Path, files.Stamp] = {}
        self._watch(*runtime_program.places(registered, environment))
        self._trail = runtime_program.follow(registered, environment)
        self._watch(*self._trail.programs[1:])
        self.toolkit = self._load(registered, self._trail)

    def is_current(self, environment: Environment) -> bool:
        return (
            self.toolkit is not None
            and self._trail.is_lasting
            and environment == self._environment
            and all(files.stamp(path) == stamp for path, stamp in self._stamps.items())
        )

    def _load(self, registered: str, trail: Trail) -> Toolkit | None:
        if trail.programs and trail.environment is None:
            lost_at, hides = str(trail.programs[-1]), trail.version is not None
            return Toolkit(None, program=registered, lost_at=lost_at, hides_toolkit=hides)
        environment = self._environment if trail.environment is None else trail.environment
        file = _chosen_file(environment, trail.version) or self._usual_file
        self._watch(file, file.parent)
        try:
            raw = read_config(file)
        except OSError:
            return None
        found = parse(raw, str(file), trail.version, installed=bool(trail.programs))
        found = _with_fixed_mode(found, trail)
        if found.mode == "cdi":
            folders, kind = cdi_settings(raw)
            self._watch(*folders, *cdi.spec_files(folders))
            found = replace(found, cdi=cdi.read(folders, kind))
        manager = managed_files.managed_by(file)
        if manager is None and trail.programs and not file.exists():
            manager = managed_files.package_of(trail.programs[-1])
        return replace(found, program=registered, managed_by=manager, on_tegra=_has_tegra_files())

    def _watch(self, *paths: Path) -> None:
        self._stamps |= {path: files.stamp(path) for path in paths}


def _chosen_file(environment: Environment, version: str | None) -> Path | None:
    named = environment.get("NVIDIA_CTK_CONFIG_FILE_PATH")
    if named and not _BEFORE_1_18.match(version or ""):
        return Path(named)
    folder = environment.get("XDG_CONFIG_HOME")
    return Path(folder, NVIDIA_RUNTIME, "config.toml") if folder else None


def _with_fixed_mode(found: Toolkit, trail: Trail) -> Toolkit:
    """Applies the mode of the toolkit's `.legacy` and `.cdi` programs, which ignore the config."""
    for program in reversed(trail.programs):
        for path in (program.resolve(), program):
            if fixed := _FIXED_MODE.search(path.name):
                return replace(found, mode=fixed[1], mode_fixed_by=str(path))
    return found


def _has_tegra_files() -> bool:
    with contextlib.suppress(OSError):
        if Path("/sys/devices/soc0/family").read_bytes().lower().startswith(b"tegra"):
            return True
    return Path("/etc/nv_tegra_release").is_file()
