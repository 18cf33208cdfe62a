"""Lets a Swarm task wait for its GPUs. To Swarm a refusal is a failure, which may be final."""

import contextlib
import gc
import os
import time
from collections.abc import Callable

from agent.allocation import formats
from agent.allocation.formats import Fates
from agent.allocation.request import RefusedError, ShortageError
from agent.allocation.waiting import UNWANTED, reason_to_give_up
from agent.gate import waiters
from agent.gate.admission import Admission
from agent.gate.clearance import await_clearance

_POLL = 0.5
_SCAN_TIMEOUT = 6.0  # the daemon gives up a second sooner
_ANSWER_POLL, _ANSWER_TIMEOUT = 0.05, 10.0
_ABOUT_TO_START = "its GPUs have just come free"


def admit_in_turn(admission: Admission) -> None:
    """Admits a task as soon as it can have its GPUs. Raises RefusedError if it is not to wait."""
    wrapper, came_at = os.getppid(), time.monotonic()
    has_daemon = _have_gpus_checked(admission.run_folder)
    try:
        admission.admit()
    except ShortageError as shortage:
        gc.enable()  # the wrapper script turns it off, for a short life
        _Wait(admission, wrapper, came_at).run(shortage, has_daemon)
    if admission.job is not None:
        gc.enable()
        await_clearance(admission, wrapper)


class _Wait:
    def __init__(self, admission: Admission, wrapper: int, came_at: float) -> None:
        self._admission = admission
        self._folder = admission.run_folder
        self._wrapper = wrapper
        self._heard_at = time.monotonic()
        self._is_in_line = False
        self._waiter = admission.as_waiter(came_at)

    def run(self, shortage: ShortageError, has_daemon: bool) -> None:
        """Waits in line until the task is admitted. Raises RefusedError if it is to give up."""
        try:
            self._publish(str(shortage), tuple(self._admission.stopping_holders().values()))
            if has_daemon:  # however short `gate.wait` is, a manager gets to answer
                self._await(lambda fates: self._admission.task_id in fates.tasks)
            while True:
                reason = self._reason_to_give_up(shortage)
                if not reason:
                    time.sleep(_POLL)
                # dockerd kills only the wrapper script, as when it restarts.
                if os.getppid() != self._wrapper:
                    raise RefusedError(f"Docker ended the wait: {shortage}")
                try:  # also before it gives up, as a holder may have left this instant
                    self._admission.check()
                    self._confirm()
                    self._admission.admit()
                except ShortageError as latest:
                    shortage = latest
                else:
                    return
                if reason:
                    raise RefusedError(f"{shortage}. {reason}")
        finally:
            waiters.leave(self._folder, self._waiter)

    def _reason_to_give_up(self, shortage: ShortageError) -> str:
        admission, fates = self._admission, waiters.read_fates(self._folder)
        stopping = admission.stopping_holders()
        self._publish(str(shortage), tuple(stopping.values()))
        fate = fates.of(admission.task_id)
        if fate != "unknown":
            self._heard_at = max(self._heard_at, fates.answered_at)
        # Docker notes any signal as a stop, but a manager knows which tasks are still wanted.
        leaving = [key for key, task in stopping.items() if not _is_wanted(task, fates)]
        # The time between two answers is no silence, however short `gate.wait` is.
        silence = time.monotonic() - self._heard_at
        if fate != "unknown" and not fates.problem and silence < _ANSWER_TIMEOUT:
            silence = 0
        is_leaving = bool(leaving) and admission.fits_without(leaving)
        return reason_to_give_up(fate, silence, admission.patience(), holder_is_leaving=is_leaving)

    def _confirm(self) -> None:
        """Asks anew whether the task is wanted, as its service may have gone with the holder's."""
        free_at, task_id = time.monotonic(), self._admission.task_id
        self._publish(_ABOUT_TO_START, ())

        def is_settled(fates: Fates) -> bool:
            # Where a manager has answered before, a question that failed is worth repeating.
            return (
                fates.asked_at if fates.of(task_id) == "unknown" else fates.answered_at
            ) > free_at

        if _have_gpus_checked(self._folder):
            self._await(is_settled)
        if waiters.read_fates(self._folder).of(task_id) == "unwanted":
            raise RefusedError(UNWANTED)

    def _await(self, is_enough: Callable[[Fates], bool]) -> None:
        deadline = time.monotonic() + _ANSWER_TIMEOUT
        while not is_enough(waiters.read_fates(self._folder)) and time.monotonic() < deadline:
            time.sleep(_ANSWER_POLL)

    def _publish(self, reason: str, stopping: tuple[str, ...]) -> None:
        waiter = self._waiter._replace(reason=reason, stopping=stopping)
        if waiter != self._waiter or not self._is_in_line:
            self._waiter = waiter
            self._is_in_line = waiters.enter(self._folder, waiter)


def _is_wanted(task_id: str, fates: Fates) -> bool:
    return fates.of(task_id) not in ("unwanted", "unknown")


def _have_gpus_checked(run_folder: str) -> bool:
    """Has the daemon read NVML now and update the inventory. Returns False if no daemon runs.

    It does both before it answers on the socket of `status`. Its last reading may be a minute old.
    """
    import socket  # slow to load, and only tasks need it

    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_SCAN_TIMEOUT)
        try:
            connection.connect(f"{run_folder}/{formats.STATUS_LINK}")
        except OSError:
            return False
        with contextlib.suppress(OSError):  # the inventory that there is must do
            while connection.recv(2**16):
                pass
    return True
