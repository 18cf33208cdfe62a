"""Holds a queued job's task, with its GPUs, until a manager says that all of its job can start.

That word is also what lets the queue know that a job has not begun, and so may be tried again.
"""

import os
import time

from agent.allocation.request import RefusedError
from agent.allocation.waiting import AWAITS_CLEARANCE, UNWANTED
from agent.gate import waiters
from agent.gate.admission import Admission

_POLL = 0.05
_LEAST_PATIENCE = 10.0


def await_clearance(admission: Admission, wrapper: int) -> None:
    """Returns once the task may start. Raises RefusedError if it may not, or nobody says."""
    folder, came_at = admission.run_folder, time.monotonic()
    waiter = admission.as_waiter(came_at)._replace(reason=AWAITS_CLEARANCE)
    patience, heard_at = max(admission.patience(), _LEAST_PATIENCE), came_at
    waiters.enter(folder, waiter)
    try:
        # dockerd kills only the wrapper script, as when it restarts.
        while os.getppid() == wrapper:
            fates = waiters.read_fates(folder)
            fate = fates.of(admission.task_id) if fates.answered_at >= came_at else "unknown"
            if fate == "unwanted":
                raise RefusedError(UNWANTED)
            if fate not in ("held", "unknown"):
                return
            if fate == "held":
                heard_at = fates.answered_at
            if time.monotonic() - heard_at > patience:
                raise RefusedError(f"No manager's agent has let the job start within {patience:g}s")
            time.sleep(_POLL)
        raise RefusedError("Docker ended the wait for the job's start")
    finally:
        waiters.leave(folder, waiter)
