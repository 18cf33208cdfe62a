"""Takes a terminal over for a live screen, and hands it back as it was."""

import contextlib
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator, Sequence

# The alternate screen, with no cursor; and no wrapping, as a frame may be drawn mid-resize.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


def can_redraw() -> bool:
    """Tells whether stdout is a terminal that can move its cursor."""
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


@contextlib.contextmanager
def taken_over() -> Iterator[None]:
    """Switches to the alternate screen and to single key presses, until the block ends."""
    with _single_keys() if sys.stdin.isatty() else contextlib.nullcontext():
        try:
            _write(_ENTER)
            yield
        finally:
            _write(_LEAVE)


def draw(lines: Sequence[str]) -> None:
    """Draws the lines row by row, since clearing the whole screen would flicker."""
    _write("".join(f"\x1b[{row}H\x1b[2K{line}" for row, line in enumerate(lines, start=1)))


def keys(timeout: float) -> bytes:
    """Waits up to `timeout` seconds for key presses, and returns them."""
    if not sys.stdin.isatty():
        time.sleep(timeout)
        return b""
    is_ready = select.select([sys.stdin], [], [], timeout)[0]
    return os.read(sys.stdin.fileno(), 64) if is_ready else b""


@contextlib.contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        mode = termios.tcgetattr(sys.stdin)
        for key in (termios.VSUSP, termios.VQUIT):  # either would leave the shell in this screen
            mode[tty.CC][key] = b"\0"
        termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, errors="replace"))
    sys.stdout.buffer.flush()
