"""Keeps a failure in one part of the daemon from the others, and makes a finding of it."""

import functools
import threading
import time
from collections.abc import Callable

from agent.model.assessment import Finding
from agent.model.findings import new_finding
from agent.util.durations import format_duration
from agent.util.log import log

# A part that fails only when it has work to do must not seem cured between its tries.
_FAILURE_STANDS = 60.0


class Guard:
    """Catches what its block raises, and notices a block that does not end.

    One thread enters it, and any may ask for its finding.
    """

    def __init__(self, name: str, patience: float, on_failure: Callable[[], None]) -> None:
        self._name = name
        self._patience = patience
        self._on_failure = on_failure
        self._entered_at: float | None = None
        self._failure: tuple[str, float] | None = None  # the exception's type, and its time
        self._logged: set[type] = set()  # since the last spell without a failure

    def __enter__(self) -> None:
        self._entered_at = time.monotonic()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        now, earlier, self._entered_at = time.monotonic(), self._failure, None
        if not isinstance(error, Exception):
            if earlier is not None and now - earlier[1] >= _FAILURE_STANDS:
                self._failure = None
                self._logged.clear()
            return False
        # Only the type is passed on, as an exception's text could hold a secret.
        self._failure = type(error).__name__, now
        if type(error) not in self._logged:
            self._logged.add(type(error))
            self._on_failure()
            # On its own thread, as the loop must not wait for the journal.
            tell = functools.partial(log.error, "part_failed", part=self._name, exc_info=error)
            threading.Thread(target=tell, daemon=False).start()
        return True

    def finding(self) -> Finding | None:
        """Returns `part-failing` if the block has failed lately, or is overdue now."""
        failure = self._failure
        if self._is_overdue():
            problem = f"has been stuck for over {format_duration(self._patience)}"
        elif failure is not None:
            problem = f"has failed with {failure[0]}, and is tried again"
        else:
            return None
        message = f"The daemon's {self._name} {problem}. Its other parts go on."
        return new_finding("part-failing", self._name, message)

    def has_failed_since(self, moment: float) -> bool:
        """Tells whether the block has failed after that monotonic time, or is overdue now."""
        failure = self._failure
        return self._is_overdue() or (failure is not None and failure[1] >= moment)

    def _is_overdue(self) -> bool:
        entered_at = self._entered_at
        return entered_at is not None and time.monotonic() - entered_at > self._patience
