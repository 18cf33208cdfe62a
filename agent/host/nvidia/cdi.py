"""Reads the CDI specs in which the toolkit, in cdi mode, looks a GPU up by name."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from agent.model.setup import CdiSpecs
from agent.util.encoding import read_limited

_MAX_BYTES = 2**20


def spec_files(folders: Sequence[Path]) -> list[Path]:
    """Lists the folders' spec files in order. A later folder overrides an earlier one."""
    return [
        file
        for folder in folders
        for file in sorted((*folder.glob("*.json"), *folder.glob("*.yaml")))
    ]


def read(folders: Sequence[Path], kind: str) -> CdiSpecs:
    """Collects the names of the devices of one kind. They are unknown if any spec is unreadable."""
    names: list[str] = []
    file = folders[0] / "nvidia.yaml"
    for candidate in spec_files(folders):
        try:
            found = _names(candidate, kind)
        except OSError:
            return CdiSpecs(str(candidate), None)
        if found:
            names += found
            file = candidate
    return CdiSpecs(str(file), tuple(names))


def _names(file: Path, kind: str) -> list[str]:
    """Lists a spec's devices. One that does not parse has none, as the toolkit skips it too."""
    data = read_limited(file, _MAX_BYTES)
    try:
        spec: Any = json.loads(data) if file.suffix == ".json" else yaml.load(data, yaml.BaseLoader)
        names = [device["name"] for device in spec["devices"]] if spec["kind"] == kind else []
    except (ValueError, RecursionError, yaml.YAMLError, KeyError, TypeError):
        return []
    return [name for name in names if isinstance(name, str)]
