"""Keeps a screen live. Looks are taken on another thread, so that a slow one blocks no key."""

import contextlib
import queue
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

from agent.host.linux import terminal
from agent.status.live_screen import LiveScreen, Shown
from agent.util.errors import AgentError
from agent.util.screen import console_for

_INTERVAL = 2.0
_KEY_WAIT = 0.1


@dataclass(frozen=True)
class Frame(Generic[Shown]):
    result: Shown | AgentError
    source: str


def keep_live(looks: Iterator[Frame[Shown]], screen: LiveScreen[Shown]) -> None:
    """Until q or Ctrl-C. An error in the first look is raised, and any later one is shown."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    taken: queue.Queue[Frame[Shown] | Exception] = queue.Queue(maxsize=1)
    threading.Thread(target=_keep_looking, args=(looks, taken), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        first = _unwrap(taken.get())
        if isinstance(first.result, AgentError):
            raise first.result
        screen.take(first.result, first.source)
        with terminal.taken_over():
            _show(screen, taken)


def _show(screen: LiveScreen[Shown], taken: queue.Queue[Frame[Shown] | Exception]) -> None:
    drawn, taken_at = None, time.monotonic()
    while True:
        with contextlib.suppress(queue.Empty):
            latest = _unwrap(taken.get_nowait())
            screen.take(latest.result, latest.source)
            taken_at = time.monotonic()
        age = time.monotonic() - taken_at
        frame = taken_at, shutil.get_terminal_size(), screen.staleness(age)
        if frame != drawn:
            drawn = frame
            terminal.draw(screen.lines(console_for(sys.stdout), age))
        if b"q" in terminal.keys(_KEY_WAIT).lower():
            return


def _unwrap(look: Frame[Shown] | Exception) -> Frame[Shown]:
    if isinstance(look, Exception):
        raise look
    return look


def _keep_looking(
    looks: Iterator[Frame[Shown]], taken: queue.Queue[Frame[Shown] | Exception]
) -> None:
    try:
        for look in looks:
            taken.put(look)
            time.sleep(_INTERVAL)
    except Exception as bug:  # noqa: BLE001 - to be raised once the terminal is restored
        taken.put(bug)
