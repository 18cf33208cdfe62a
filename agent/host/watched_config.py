"""The config as it is on disk now, for a process that lives long."""

from pathlib import Path

from agent.config import Config
from agent.config_file import load_config
from agent.errors import ConfigError
from agent.host import files
from agent.host.config_source import DEFAULT_PATH, find_config, may_exist


class WatchedConfig:
    """Cheap to ask often: the file is parsed again only when it has changed."""

    def __init__(self, given: Path | None) -> None:
        self._path = find_config(given)
        self._loaded: tuple[files.Stamp, Config | ConfigError] | None = None

    def load(self) -> Config:
        """A file may yet appear. Once there is one, it must stay."""
        if self._path is None and may_exist(DEFAULT_PATH):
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
