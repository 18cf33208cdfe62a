"""Tracks the node's config: the file as it is on disk now, and the last one that was good."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from agent.allocation.formats import DEFAULT_STATE_FOLDER
from agent.config.reader import load_config
from agent.config.schema import Config
from agent.config.sections import build, settings_of
from agent.host.config_source import DEFAULT_PATH, find_config, may_exist
from agent.host.instance import daemon_runs
from agent.host.linux import files
from agent.host.state_files import Stores
from agent.host.store import Store
from agent.util.errors import AgentError, ConfigError

# Not under paths.state, which only a good config could tell.
LAST_GOOD_FILE = Path(DEFAULT_STATE_FOLDER, "last-good-config.json")


@dataclass(frozen=True)
class LastGood:
    """Holds the config that was last put to use. It is stored, so fields may only be added."""

    file: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


class ConfigInForce(NamedTuple):
    """Holds the config to act on, and why the file could not be used if that is so."""

    config: Config
    problem: str = ""  # why that is not what the file says


class WatchedConfig:
    """Follows the config file. It is cheap to ask often, as only a changed file is parsed again."""

    def __init__(self, given: Path | None) -> None:
        self._path = find_config(given)
        self._loaded: tuple[files.Stamp, Config | ConfigError] | None = None
        # A file that is named only to try it out must not take the place of the node's own.
        self._is_nodes_own = given is None or self._path == find_config(None)
        self._store = Store(LAST_GOOD_FILE, LastGood(), private=True)
        self._last_good: tuple[LastGood, Config] | None = None

    def load(self) -> Config:
        """Returns what the file says. Raises ConfigError if that cannot be used."""
        config, earlier = self._parse(), self._earlier()
        if earlier is not None and earlier.paths.state != config.paths.state:
            _require_cordons_moved(earlier, config)
        return config

    def in_force(self) -> ConfigInForce:
        """Returns what the file says, or else the last good config. Raises ConfigError."""
        try:
            return ConfigInForce(self._with_daemons_paths(self.load()))
        except ConfigError as error:
            if (earlier := self._earlier()) is None:
                raise
            return ConfigInForce(earlier, " ".join(error.cause.splitlines()))

    def remember(self, config: Config, *, is_daemon: bool = False) -> None:
        """Keeps a config that has been put to use. Raises AgentError if it cannot."""
        if self._is_nodes_own:
            config = config if is_daemon else self._with_daemons_paths(config)
            settings = settings_of(config)
            self._store.overwrite(LastGood(str(self._path or DEFAULT_PATH), settings))

    def _parse(self) -> Config:
        """Parses the file if it has changed.

        A file may appear later, but once there it must stay.
        """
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

    def _earlier(self) -> Config | None:
        """Returns the last good config, or None if this user or this release can read none."""
        with contextlib.suppress(AgentError, ValueError):
            stored = self._store.read()
            if self._is_nodes_own and stored.file == str(self._path or DEFAULT_PATH):
                if self._last_good is None or self._last_good[0] != stored:
                    self._last_good = stored, build(Config, stored.settings)
                return self._last_good[1]
        return None

    def _with_daemons_paths(self, config: Config) -> Config:
        """Puts a running daemon's folders in place of the config's.

        A daemon keeps its folders until it restarts, and would miss a cordon in any other.
        """
        earlier = self._earlier()
        if earlier is not None and earlier.paths != config.paths and daemon_runs(earlier.paths.run):
            return replace(config, paths=earlier.paths)
        return config


def _require_cordons_moved(earlier: Config, config: Config) -> None:
    def cordoned(each: Config) -> set[str]:
        with contextlib.suppress(AgentError):  # `status` tells of a damaged file
            return {cordon.gpu for cordon in Stores(each.paths).cordons.read().cordons}
        return set()

    if cordoned(earlier) - cordoned(config):
        old, new = earlier.paths.state, config.paths.state
        raise ConfigError(
            f"paths.state has changed from {old} to {new}, and the cordons there would lapse.",
            f"Stop the agent, copy the files of {old} into {new}, and start it again.",
        )
