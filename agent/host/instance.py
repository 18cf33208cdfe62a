"""Makes sure that only one daemon runs on a node."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from agent.errors import AgentError
from agent.host import files


@contextlib.contextmanager
def sole_daemon(run_folder: Path) -> Iterator[None]:
    """The kernel drops the lock with the process, so it cannot go stale."""
    path = run_folder / "daemon.lock"
    with contextlib.ExitStack() as stack:
        try:
            run_folder.mkdir(parents=True, exist_ok=True)
            # Private, since anyone who can open the file could hold the lock.
            lock = stack.enter_context(open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+"))
        except OSError as error:
            raise files.write_error(path, error) from None
        if not files.acquire(lock.fileno(), fcntl.LOCK_EX, timeout=0):
            raise AgentError(
                f"The agent is already running on this node, as PID {lock.read().strip()}.",
                "Stop it first, or use `swarm-gpu-agent status` for a look.",
            )
        lock.truncate()
        print(os.getpid(), file=lock, flush=True)
        yield
