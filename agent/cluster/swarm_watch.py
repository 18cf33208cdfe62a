"""Watches, on the leading manager, for the bugs by which Swarm would evict a running task."""

import contextlib
import math
import time
from collections.abc import Sequence

import docker

from agent.cluster import placeholders, swarm
from agent.cluster.rules import double_bookings, finished_jobs, unsafe_counts
from agent.cluster.rules.bookings import gpu_kinds
from agent.host.docker.manager import KeptManager
from agent.model.assessment import Finding
from agent.model.events import Event
from agent.part import NodeState, Part
from agent.util.errors import NoAnswerError

_MIN_REST = 2.0
_MAX_FINDINGS = 100  # each is an alert; `cluster status` has them all


class SwarmWatch(Part):
    """Raises `eviction-risk` and `counts-unsafe` while this node leads."""

    name = "watch on the swarm"
    stop_timeout = 0

    def __init__(self) -> None:
        self._manager = KeptManager()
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
        with contextlib.suppress(NoAnswerError), self._manager.connect(config.docker) as api:
            leads = placeholders.leads(api, engine.membership)
            self.findings = _findings(api)[:_MAX_FINDINGS] if leads else ()
        self._ended_at = time.monotonic()
        return None


def _findings(api: docker.APIClient) -> tuple[Finding, ...]:
    seen = swarm.read_without_services(api)
    # A queue leaves thousands of services, so they are read only if there is something to name.
    if swarm.has_jobs(api) or any(double_bookings.findings(seen)):
        seen = swarm.read_from(api)
    return (
        *unsafe_counts.findings(seen.nodes, gpu_kinds(seen, {})),
        *double_bookings.findings(seen),
        *finished_jobs.findings(seen),
    )
