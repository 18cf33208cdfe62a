"""Runs `history` and `usage`. They read the usage database, and need no GPU, Docker or daemon."""

import json
import os
import time
from pathlib import Path

from agent.cli.configs import is_closed_to_user, load_in_force
from agent.config.schema import Config
from agent.host.config_source import find_config
from agent.status.status_socket import database_link_for
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.documents import history_document, usage_document
from agent.usage.records import Grouping
from agent.usage.rules.gpu_names import gpus_named
from agent.usage.rules.moments import start_of_history
from agent.usage.spreadsheet import usage_csv
from agent.util.errors import NoAnswerError
from agent.util.say import say

_TABLE_ROWS = 250


def show_history(
    given: Path | None,
    *,
    since: float | None,
    until: float | None,
    at: float | None,
    gpu: str | None,
    as_json: bool,
) -> None:
    """Prints this node's holds and events, by default for the last 24 hours."""
    path, now = _find_database(given), time.time()
    gpus = None if gpu is None else gpus_named(gpu, read.known_gpus(path))
    limit = read.MAX_ROWS if as_json else _TABLE_ROWS
    if at is not None:
        history = read.history(path, at, only_then=True, gpus=gpus, limit=limit)
    else:
        start = start_of_history(since, until, now)
        history = read.history(path, start, until=until, gpus=gpus, limit=limit)
    document = history_document(history)
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        from agent.usage.tables import print_history  # rich is slow to load

        print_history(document, now)


def show_usage(
    given: Path | None,
    *,
    since: float | None,
    until: float | None,
    by: Grouping,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Prints this node's GPU-hours as a table, JSON or CSV."""
    document = usage_document(read.usage(_find_database(given), since, by, until=until))
    if as_json:
        print(json.dumps(document, indent=2))
    elif as_csv:
        print(usage_csv(document), end="")
    else:
        from agent.usage.tables import print_usage

        print_usage(document)


def _find_database(given: Path | None) -> Path:
    """Returns the database's path, also for a user who may not read the config that names it."""
    if os.geteuid() == 0 or not is_closed_to_user(given):
        return path_of(load_in_force(given).paths)
    config_file = find_config(given)
    if (link := database_link_for(config_file)).is_symlink():
        return link.readlink()
    cause = f"No daemon runs, and this user may not read {config_file}"
    usual = path_of(Config().paths)
    if not os.access(usual, os.F_OK):
        raise NoAnswerError(f"{cause} to find the records.", "Start the agent, or run as root.")
    say(f"note: {cause}, so these are the records in {usual}.", err=True)
    return usual
