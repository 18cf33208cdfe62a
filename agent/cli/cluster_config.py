"""The config for commands that look at the swarm, which any user may run on any machine."""

import os
from pathlib import Path

from agent.config import Config
from agent.config_file import load_config
from agent.host.config_source import find_config


def load_cluster_config(given: Path | None) -> Config:
    """The defaults stand in for a file that this user cannot read, unless they named it."""
    path = find_config(given)
    if given is None and path is not None and not os.access(path, os.R_OK):
        return Config()
    return load_config(path)
