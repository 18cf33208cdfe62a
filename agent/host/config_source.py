"""Finds this node's config file. It parses none, so it is quick to import."""

import itertools
import os
from pathlib import Path

from agent.host import installation

DEFAULT_PATH = Path("/etc/swarm-gpu-agent/config.yaml")


def find_config(given: Path | None) -> Path | None:
    """Returns the config file to read, or None where nothing suggests that the node has one.

    The defaults would turn the gate off and advertise excluded GPUs, so a file that has gone
    missing must never pass for no file.
    """
    if given is not None:
        return Path(os.path.abspath(given))
    command = installation.daemon_command_line()
    for word, following in itertools.pairwise(command):
        flag, _, value = word.partition("=")
        if flag == "--config":
            return Path(value or following)
    is_in_dangling_link = DEFAULT_PATH.parent.is_symlink() and not DEFAULT_PATH.parent.exists()
    if installation.was_installed() or is_in_dangling_link or may_exist(DEFAULT_PATH):
        return DEFAULT_PATH
    return None


def may_exist(path: Path) -> bool:
    """Tells whether a path may exist, even as a dangling link or in a folder closed to the user."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True
