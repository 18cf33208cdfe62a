"""Chooses the config that a command works from, when the file may be broken or unreadable."""

import os
from pathlib import Path

from agent.config.schema import Config
from agent.host.config_source import DEFAULT_PATH, find_config
from agent.host.linux import procfs
from agent.host.token_file import read_token
from agent.host.watched_config import WatchedConfig
from agent.model.places import SYNC_UNIT
from agent.util.errors import AgentError, ConfigError
from agent.util.say import say


def load_exactly(given: Path | None) -> Config:
    """Loads the file itself, for a command that applies or checks it. Raises ConfigError."""
    return WatchedConfig(given).load()


def load_in_force(given: Path | None) -> Config:
    """Loads the file or, with a warning, the last good config."""
    config, problem = WatchedConfig(given).in_force()
    if problem:
        say(f"warning: {problem} Going on with the last good config.", err=True)
    return config


def load_for_sync(given: Path | None) -> Config:
    """Loads the file itself, unless this is the unit at boot, where nobody could correct it."""
    is_unit = any(group.endswith(f"/{SYNC_UNIT}") for group in procfs.cgroups(os.getpid()).values())
    return load_in_force(given) if is_unit else load_exactly(given)


def load_cluster_config(given: Path | None) -> Config:
    """Lets the defaults stand in for a file that this user cannot read, unless they named it."""
    return Config() if is_closed_to_user(given) else load_in_force(given)


def is_closed_to_user(given: Path | None) -> bool:
    """Tells whether this user cannot read the node's config, and has named no other."""
    path = find_config(given)
    return given is None and path is not None and not os.access(path, os.R_OK)


def check(given: Path | None) -> str:
    """Validates the config and the files that it names, and says so. Raises ConfigError."""
    from agent.alerts.delivery import address  # slow to import

    config = load_exactly(given)
    if config.cluster.token_file:
        read_token(config.cluster.token_file)
    try:
        for receiver in (*config.alerts.webhooks, *config.alerts.alertmanagers):
            address(receiver)
    except AgentError as error:
        raise ConfigError(error.cause, error.fix) from None
    file = find_config(given)
    return f"{file} is valid." if file else f"{DEFAULT_PATH} does not exist; defaults apply."


def remember(given: Path | None, config: Config) -> None:
    """Keeps a config as the last good one. A failure is worth a warning, and no more."""
    try:
        WatchedConfig(given).remember(config)
    except AgentError as error:
        say(f"note: This config was not kept as the last good one. {error.cause}", err=True)
