"""On the leading manager, looks for finished jobs that could get a task evicted."""

import contextlib
import math
import threading
import time
from collections.abc import Callable

from agent.cluster import placeholders, swarm
from agent.cluster.rules import finished_jobs
from agent.config.schema import Config
from agent.host.docker import manager
from agent.model.assessment import Finding
from agent.model.snapshot import Snapshot
from agent.util.errors import NoAnswerError

_MIN_REST = 2.0
_MAX_FINDINGS = 100  # each is an alert; `cluster status` has them all


class JobWatch:
    """Each look is on a thread of its own, as a large swarm takes seconds to list."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.findings: tuple[Finding, ...] = ()
        self._on_change = on_change
        self._thread: threading.Thread | None = None
        self._ended_at = -math.inf

    def consider(self, snapshot: Snapshot, config: Config) -> None:
        """Starts a look, if one is due."""
        if snapshot.engine is None or (self._thread is not None and self._thread.is_alive()):
            return
        if not snapshot.engine.manager:
            self.findings = ()
        elif time.monotonic() - self._ended_at >= max(config.verify.resync, _MIN_REST):
            self._thread = threading.Thread(
                target=self._look, args=(config,), name="jobs", daemon=True
            )
            self._thread.start()

    def _look(self, config: Config) -> None:
        before = self.findings
        # What was found stands while the swarm has no leader to ask.
        with contextlib.suppress(NoAnswerError), manager.manager(config.docker, local=True) as api:
            if swarm.has_jobs(api) and placeholders.leads(api):
                found = finished_jobs.findings(swarm.read_from(api))
                self.findings = tuple(found)[:_MAX_FINDINGS]
            else:
                self.findings = ()
        self._ended_at = time.monotonic()
        if self.findings != before:
            self._on_change()
