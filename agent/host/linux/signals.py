"""Keeps a command alive through work that must not be left half done."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

# Ctrl-Z counts, as work that is suspended half way is no better than work that is broken off.
_INTERRUPTIONS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP)


def ignoring_interruptions() -> contextlib.AbstractContextManager[None]:
    """Ignores signals such as Ctrl-C until the block ends.

    The programs that are started meanwhile ignore them too, as a terminal signals them all.
    """
    return handling_interruptions(signal.SIG_IGN)


@contextlib.contextmanager
def putting_off_interruptions() -> Iterator[None]:
    """Holds back signals such as Ctrl-C, which then take effect when the block ends."""
    received: list[int] = []
    try:
        with handling_interruptions(lambda number, _frame: received.append(number)):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextlib.contextmanager
def handling_interruptions(
    handler: signal.Handlers | Callable[[int, object], None],
) -> Iterator[None]:
    """Gives signals such as Ctrl-C to `handler` until the block ends, on the main thread only."""
    # On another thread this is the daemon, whose handlers wait for that thread.
    is_command = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as restore:
        for number in _INTERRUPTIONS if is_command else ():
            restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
