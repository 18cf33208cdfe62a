"""Watches, on the leading manager, for finished jobs that could get a task evicted."""

import contextlib
import math
import time
from collections.abc import Sequence

from agent.cluster import placeholders, swarm
from agent.cluster.rules import finished_jobs
from agent.host.docker.manager import manager
from agent.model.events import Event
from agent.part import NodeState, Part
from agent.util.errors import NoAnswerError

_MIN_REST = 2.0
_MAX_FINDINGS = 100  # each is an alert; `cluster status` has them all


class JobWatch(Part):
    """Raises `eviction-risk` while this node leads."""

    name = "watch on finished jobs"
    stop_timeout = 0

    def __init__(self) -> None:
        self._ended_at = -math.inf

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Renews the findings from the swarm, at most once in each `verify.resync`."""
        engine, config = state.scan.snapshot.engine, state.scan.config
        if engine is None:
            return None
        if not engine.manager:
            self.findings = ()
            return None
        if (left := self._ended_at + max(config.verify.resync, _MIN_REST) - time.monotonic()) > 0:
            return left
        # What was found stands while the swarm has no leader to ask.
        with contextlib.suppress(NoAnswerError), manager(config.docker, local=True) as api:
            if swarm.has_jobs(api) and placeholders.leads(api):
                self.findings = tuple(finished_jobs.findings(swarm.read_from(api)))[:_MAX_FINDINGS]
            else:
                self.findings = ()
        self._ended_at = time.monotonic()
        return None
