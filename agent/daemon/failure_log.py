"""Tells of and counts each failed start of a GPU container, once."""

import time
from collections import Counter
from collections.abc import Sequence

from agent.model.assessment import Assessment
from agent.model.events import Emit, StartFailed
from agent.model.snapshot import FailedStart
from agent.observe import failed_starts
from agent.verify import starts


class FailureLog:
    """Counts the failed starts since the daemon began, as the gate's or the runtime's."""

    def __init__(self, counts: Counter[str], emit: Emit) -> None:
        self._emit = emit
        self._counts = counts
        self._since = time.time()  # earlier ones were another daemon's to count
        self._seen: set[tuple[str, float]] = set()

    def note(self, failures: Sequence[FailedStart], before: Assessment | None) -> bool:
        """Counts the new failures, emits an event for each, and tells whether there were any.

        A failure is only counted if `before` has its crash loop as a finding.
        """
        findings = before.findings if before else ()
        loops = {finding.subject for finding in findings if finding.code == "start-failing"}
        new = [f for f in failures if f.at >= self._since and (f.container, f.at) not in self._seen]
        self._seen = {(failure.container, failure.at) for failure in failures}
        for failure in new:
            by = "gate" if failed_starts.is_refusal(failure) else "runtime"
            self._counts[by] += 1
            if (failure.service or failure.name) not in loops:
                words, cause = starts.runtime_message(failure.error), starts.cause_of(failure.error)
                self._emit(StartFailed(failure, by, words, cause.fix))
        return bool(new)
