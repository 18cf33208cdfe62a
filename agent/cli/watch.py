"""`status --watch`. Looks are taken on another thread, so that a slow one blocks no key."""

import contextlib
import queue
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from agent.cli.own_look import OwnLooks
from agent.errors import AgentError
from agent.host import terminal
from agent.host.config_source import find_config
from agent.host.status_socket import DeclinedError, Question, path_for
from agent.report.cells import Document
from agent.report.live_screen import LiveScreen
from agent.report.screen import console_for

_INTERVAL = 2.0
_KEY_WAIT = 0.1


class _Look(NamedTuple):
    result: Document | AgentError
    source: str


def watch_status(given: Path | None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    looks: queue.Queue[_Look | Exception] = queue.Queue(maxsize=1)
    threading.Thread(target=_keep_looking, args=(given, looks), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        first = _unwrap(looks.get())
        if isinstance(first.result, AgentError):
            raise first.result
        with terminal.taken_over():
            _show(first, looks)


def _show(first: _Look, looks: queue.Queue[_Look | Exception]) -> None:
    screen, drawn = LiveScreen(), None
    screen.take(*first)
    taken_at = time.monotonic()
    while True:
        with contextlib.suppress(queue.Empty):
            screen.take(*_unwrap(looks.get_nowait()))
            taken_at = time.monotonic()
        age = time.monotonic() - taken_at
        frame = taken_at, shutil.get_terminal_size(), screen.staleness(age)
        if frame != drawn:
            drawn = frame
            terminal.draw(screen.lines(console_for(sys.stdout), age))
        if b"q" in terminal.keys(_KEY_WAIT).lower():
            return


def _unwrap(look: _Look | Exception) -> _Look:
    if isinstance(look, Exception):
        raise look
    return look


def _keep_looking(given: Path | None, looks: queue.Queue[_Look | Exception]) -> None:
    try:
        own, socket = OwnLooks(given), path_for(find_config(given))
        while True:
            looks.put(_look(socket, own))
            time.sleep(_INTERVAL)
    except Exception as bug:  # noqa: BLE001 - to be raised once the terminal is restored
        looks.put(bug)


def _look(socket: Path, own: OwnLooks) -> _Look:
    try:
        if (status := Question(socket).answer()) is not None:
            own.close()
            return _Look(status, "from the daemon")
        source = "no daemon runs"
    except DeclinedError as why:
        source = f"the daemon {why}"
    try:
        return _Look(own.next(), f"looking for itself: {source}")
    except AgentError as error:
        return _Look(error, source)
