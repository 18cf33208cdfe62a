"""Runs the daemon as a process, with its signals, its lock and its status socket."""

import contextlib
import ctypes
import functools
import signal
import sys
import threading
import warnings
from pathlib import Path

from agent.host.config_source import find_config
from agent.host.watched_config import WatchedConfig
from agent.util.errors import AgentError, Exit

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def _keep_the_heap_small() -> None:
    """Stops glibc from keeping the largest message's worth of memory for each thread, for good."""
    with contextlib.suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 64 * 2**10)


def _do_without_extras() -> None:
    """Blocks the optional imports of structlog and requests: megabytes of no use to the daemon."""
    for name in ("rich", "charset_normalizer", "chardet"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    # requests then takes an answer that names no encoding for UTF-8.
    warnings.filterwarnings("ignore", "Unable to find acceptable character detection")


def run_daemon(config_file: Path | None) -> Exit:
    """Runs the daemon until SIGTERM or SIGINT. A failure is logged, and sets the exit code."""
    # Until the daemon is listening, a reload would kill it.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _do_without_extras()

    from agent.daemon.main import Daemon
    from agent.daemon.wakeups import Wake
    from agent.host.instance import NUDGE, sole_daemon
    from agent.host.machine import this_machine
    from agent.status.server import StatusServer, link_for_gate
    from agent.status.status_socket import linking_database, path_for
    from agent.usage.database import path_of
    from agent.util.log import LogOnce, configure, log

    _keep_the_heap_small()
    configure()
    threading.excepthook = lambda crash: log.error("crashed", exc_info=crash.exc_value)
    watched = WatchedConfig(config_file)
    wakes = {
        signal.SIGHUP: Wake.RELOAD,
        signal.SIGTERM: Wake.STOP,
        signal.SIGINT: Wake.STOP,
        NUDGE: Wake.SCAN,
    }
    try:
        config, problem = watched.in_force()
        if problem:
            log.error("config_rejected", message=problem, fix="The last good config is in force.")
        remember = functools.partial(watched.remember, is_daemon=True)
        daemon = Daemon(watched.load, config, this_machine, remember)
        for number in wakes:
            signal.signal(number, lambda got, _: daemon.inbox.post(wakes[signal.Signals(got)]))
        with sole_daemon(config.paths.run), contextlib.ExitStack() as server:
            with LogOnce("status_failed"):  # `status` can scan for itself
                path = path_for(find_config(config_file))
                server.enter_context(StatusServer(daemon.scanner.status.submit).open_at(path))
                link_for_gate(path, config.paths.run)
                database = path_of(config.paths)
                server.enter_context(linking_database(find_config(config_file), database))
            daemon.run()
    except AgentError as error:
        log.error("cannot_run", message=error.cause, fix=error.fix)
        return error.exit_code
    except Exception:  # noqa: BLE001 - so that even a crash is one JSON line
        log.critical("crashed", exc_info=True)
        return Exit.FAILED
    return Exit.OK
