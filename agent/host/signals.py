"""Keeps a command alive through work that must not be left half done."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_INTERRUPTIONS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP)


@contextlib.contextmanager
def ignoring_interruptions() -> Iterator[None]:
    """The programs that are started meanwhile ignore them too, as a terminal signals them all."""
    # On another thread this is the daemon, whose handlers wait for that thread.
    is_command = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as restore:
        for number in _INTERRUPTIONS if is_command else ():
            restore.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield
