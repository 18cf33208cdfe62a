"""Runs `history` and `usage`. They read the usage database, and need no GPU, Docker or daemon."""

import json
import time

from agent.config.schema import Config
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.documents import history_document, usage_document
from agent.usage.records import Grouping
from agent.usage.rules.gpu_names import gpus_named
from agent.usage.spreadsheet import usage_csv

_DAY = 86400.0
_TABLE_ROWS = 250


def show_history(
    config: Config, *, since: float | None, at: float | None, gpu: str | None, as_json: bool
) -> None:
    """Prints this node's holds and events, by default for the last 24 hours."""
    path, now = path_of(config.paths), time.time()
    gpus = None if gpu is None else gpus_named(gpu, read.known_gpus(path))
    limit = read.MAX_ROWS if as_json else _TABLE_ROWS
    if at is not None:
        history = read.history(path, at, only_then=True, gpus=gpus, limit=limit)
    else:
        history = read.history(path, now - _DAY if since is None else since, gpus=gpus, limit=limit)
    document = history_document(history)
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        from agent.usage.tables import print_history  # rich is slow to load

        print_history(document, now)


def show_usage(
    config: Config, *, since: float | None, by: Grouping, as_json: bool, as_csv: bool
) -> None:
    """Prints this node's GPU-hours as a table, JSON or CSV."""
    document = usage_document(read.usage(path_of(config.paths), since, by))
    if as_json:
        print(json.dumps(document, indent=2))
    elif as_csv:
        print(usage_csv(document), end="")
    else:
        from agent.usage.tables import print_usage

        print_usage(document)
