"""Runs `status --watch`, on the daemon's scans while it gives them, and else on its own."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from agent.cli.live import Frame, keep_live
from agent.cli.own_scan import OwnScans
from agent.host.config_source import find_config
from agent.status.live_screen import LiveStatus
from agent.status.status_socket import DeclinedError, Question, path_for
from agent.util.errors import AgentError

if TYPE_CHECKING:
    from agent.status.records import Status


def watch_status(given: Path | None) -> None:
    """Keeps the `status` screen live, asking the daemon first for each frame."""
    keep_live(_frames(given), LiveStatus())


def _frames(given: Path | None) -> Iterator[Frame[Status]]:
    own, socket = OwnScans(given), path_for(find_config(given))
    while True:
        yield _frame(socket, own)


def _frame(socket: Path, own: OwnScans) -> Frame[Status]:
    try:
        if (status := Question(socket).answer()) is not None:
            own.close()
            return Frame(status, "from the daemon")
        source = "no daemon runs"
    except DeclinedError as why:
        source = f"the daemon {why}"
    try:
        return Frame(own.next(), f"scanning by itself: {source}")
    except AgentError as error:
        return Frame(error, source)
