"""The NVIDIA Container Toolkit: its version, and the settings that bear on Swarm."""

import re
import shutil
from pathlib import Path
from typing import Any

import tomlkit

from agent.allocation.assignment import split_values
from agent.errors import NoAnswerError
from agent.host import commands, files
from agent.setup import Toolkit

RUNTIME = "nvidia-container-runtime"


class ToolkitReader:
    """Reads again only when the program or its config has changed."""

    def __init__(self, config_file: Path = Path("/etc", RUNTIME, "config.toml")) -> None:
        self._config_file = config_file
        self._stamps: tuple[files.Stamp, files.Stamp] | None = None
        self._toolkit: Toolkit | None = None

    def read(self) -> Toolkit | None:
        """None where it is not installed, or its config cannot be read."""
        program = shutil.which(RUNTIME)
        if program is None:
            return None
        stamps = files.stamp(Path(program)), files.stamp(self._config_file)
        if stamps != self._stamps or self._toolkit is None or self._toolkit.version is None:
            self._stamps, self._toolkit = stamps, self._load(program)
        return self._toolkit

    def _load(self, program: str) -> Toolkit | None:
        try:
            settings = tomlkit.parse(self._config_file.read_bytes()).unwrap()
        except FileNotFoundError:
            settings = {}
        except (OSError, tomlkit.exceptions.TOMLKitError):
            return None
        accepts = settings.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True)
        return Toolkit(
            version=_version(program),
            config_file=str(self._config_file),
            mode=str(_table(settings, RUNTIME).get("mode", "auto")),
            swarm_resource=tuple(split_values(str(settings.get("swarm-resource", "")))),
            accepts_variables=bool(accepts),
            no_cgroups=bool(_table(settings, "nvidia-container-cli").get("no-cgroups")),
        )


def _table(settings: dict[str, Any], name: str) -> dict[str, Any]:
    table = settings.get(name)
    return table if isinstance(table, dict) else {}


def _version(program: str) -> str | None:
    try:
        output = commands.run(program, "--version", timeout=2).stdout
    except NoAnswerError:
        return None
    # Only the first line is the toolkit's; runc's own version follows.
    match = re.match(r"NVIDIA Container Runtime version (\d\S*)", output)
    return match[1] if match else None
