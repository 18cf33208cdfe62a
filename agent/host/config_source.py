"""Which config file is this node's, and whether it has changed."""

import itertools
import os
from pathlib import Path

from agent.config import Config
from agent.config_file import load_config
from agent.errors import ConfigError
from agent.host import files, installation

DEFAULT_PATH = Path("/etc/swarm-gpu-agent/config.yaml")


def find_config(given: Path | None) -> Path | None:
    """The file that must be read. None only where nothing suggests that the node has one.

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
    if installation.was_installed() or is_in_dangling_link or _may_exist(DEFAULT_PATH):
        return DEFAULT_PATH
    return None


def _may_exist(path: Path) -> bool:
    """Also as a dangling link, or in a folder that this user may not enter."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


class WatchedConfig:
    """Cheap to ask often: the file is parsed again only when it has changed."""

    def __init__(self, given: Path | None) -> None:
        self._path = find_config(given)
        self._loaded: tuple[files.Stamp, Config | ConfigError] | None = None

    def load(self) -> Config:
        """A file may yet appear. Once there is one, it must stay."""
        if self._path is None and _may_exist(DEFAULT_PATH):
            self._path, self._loaded = DEFAULT_PATH, None
        stamp = files.stamp(self._path) if self._path else None
        if self._loaded is None or self._loaded[0] != stamp:
            try:
                self._loaded = stamp, load_config(self._path)
            except ConfigError as error:
                self._loaded = stamp, error
        result = self._loaded[1]
        if isinstance(result, ConfigError):
            raise ConfigError(result.cause, result.fix)
        return result
