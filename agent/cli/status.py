"""Runs `status`: shows the daemon's document if it gives one, and else scans the node itself.

A scan of its own needs the config and the Docker SDK, whose import takes longer than the daemon's
whole answer. So they are imported only then.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from agent.host.config_source import find_config
from agent.status.status_socket import DeclinedError, Question, path_for
from agent.util.errors import Exit
from agent.util.say import say

if TYPE_CHECKING:
    from agent.config.schema import Config
    from agent.status.records import Status

_EXITS = {"ok": Exit.OK, "drift": Exit.FAILED, "unknown": Exit.UNKNOWN}


def show_status(
    given: Path | None, load: Callable[[], "Config"], *, as_json: bool, source: Path | None
) -> Exit:
    """Prints the status of the node, or of the snapshot in `source`, and returns the exit code.

    `load` gives the config for that snapshot, and is not called otherwise.
    """
    question = None if source else Question(path_for(find_config(given)))
    show = _print_json
    if not as_json:
        from agent.status.screen import draw_status as show  # while the daemon scans

    status = _from_daemon(question) if question else None
    if status is None:
        from agent.cli.own_scan import live_status, saved_status

        status = saved_status(source, load()) if source else live_status(given)
    show(status)
    return _EXITS[status["verdict"]]


def _from_daemon(question: Question) -> "Status | None":
    try:
        return question.answer()
    except DeclinedError as why:
        say(f"The daemon {why}, so `status` scans the node itself.", err=True)
        return None


def _print_json(status: "Status") -> None:
    print(json.dumps(status, indent=2))
