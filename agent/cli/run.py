"""Runs the daemon as a process, with its signals, its lock and its status socket."""

import contextlib
import functools
import signal
import threading
from pathlib import Path

from agent.cli import footprint
from agent.host.config_source import find_config
from agent.util.errors import AgentError, Exit


def run_daemon(config_file: Path | None) -> Exit:
    """Runs the daemon until SIGTERM or SIGINT. A failure is logged, and sets the exit code."""
    # Until the daemon is listening, a reload would kill it.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    footprint.before_imports()

    from agent.daemon.main import Daemon
    from agent.daemon.wakeups import Wake
    from agent.host.instance import NUDGE, sole_daemon
    from agent.host.machine import this_machine
    from agent.host.watched_config import WatchedConfig
    from agent.status.server import StatusServer, link_for_gate
    from agent.status.status_socket import linking_database, path_for
    from agent.usage.database import path_of
    from agent.util.log import LogOnce, configure, log

    footprint.after_imports()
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
