"""Keeps a screen live. Frames are made on another thread, so that a slow scan blocks no key."""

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
    """Holds one scan's document or error, and the footer's words on where it came from."""

    result: Shown | AgentError
    source: str


def keep_live(frames: Iterator[Frame[Shown]], screen: LiveScreen[Shown]) -> None:
    """Draws each frame, until q or Ctrl-C.

    An error in the first frame is raised, and any later one is shown.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    taken: queue.Queue[Frame[Shown] | Exception] = queue.Queue(maxsize=1)
    threading.Thread(target=_keep_scanning, args=(frames, taken), daemon=True).start()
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


def _unwrap(frame: Frame[Shown] | Exception) -> Frame[Shown]:
    if isinstance(frame, Exception):
        raise frame
    return frame


def _keep_scanning(
    frames: Iterator[Frame[Shown]], taken: queue.Queue[Frame[Shown] | Exception]
) -> None:
    try:
        for frame in frames:
            taken.put(frame)
            time.sleep(_INTERVAL)
    except Exception as bug:  # noqa: BLE001 - to be raised once the terminal is restored
        taken.put(bug)
