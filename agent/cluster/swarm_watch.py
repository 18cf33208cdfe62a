"""Watches, on the leading manager, for the bugs by which Swarm would evict a running task."""

import contextlib
import time
from collections.abc import Sequence

import docker

from agent.cluster import placeholders, swarm
from agent.cluster.records import Swarm
from agent.cluster.rules import double_bookings, finished_jobs, unsafe_counts
from agent.cluster.rules.bookings import gpu_kinds
from agent.host.docker.manager import KeptManager
from agent.model.assessment import Finding
from agent.model.events import Event
from agent.part import NodeState, Part
from agent.util.errors import NoAnswerError

_SHORTEST_REST, _FOLLOWERS_REST = 2.0, 5.0
_SHARE_OF_A_CORE = 0.05  # at most, for the sake of a shorter rest
_MAX_FINDINGS = 100  # each is an alert; `cluster status` has them all


class SwarmWatch(Part):
    """Raises `eviction-risk` and `counts-unsafe` while this node leads."""

    name = "watch on the swarm"
    stop_timeout = 0

    def __init__(self) -> None:
        self._manager = KeptManager()
        self._due_at = 0.0
        self._holders: set[str] = set()  # the tasks that had a reservation at the last look

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Renews the findings in each `verify.resync`, and sooner while GPU tasks come and go."""
        engine, config = state.scan.snapshot.engine, state.scan.config
        if engine is None:
            return None
        if not engine.manager:
            self.findings = ()
            return None
        if (left := self._due_at - time.monotonic()) > 0:
            return left
        rest = _FOLLOWERS_REST
        # What was found stands while the swarm has no leader to ask.
        with contextlib.suppress(NoAnswerError), self._manager.connect(config.docker) as api:
            if placeholders.leads(api, engine.membership):
                rest = self._look(api, config.verify.resync)
            else:
                self.findings = ()
        rest = max(rest, _SHORTEST_REST)
        self._due_at = time.monotonic() + rest
        return rest

    def _look(self, api: docker.APIClient, usual_rest: float) -> float:
        """Reads the swarm, and returns how long to rest. Each new task may bring a new risk."""
        began, seen = time.thread_time(), swarm.read_without_services(api)
        self.findings = _findings(api, seen)[:_MAX_FINDINGS]
        before, self._holders = self._holders, {t.id for t in seen.tasks if t.assigned}
        if self._holders == before:
            return usual_rest
        return min(usual_rest, (time.thread_time() - began) / _SHARE_OF_A_CORE)


def _findings(api: docker.APIClient, seen: Swarm) -> tuple[Finding, ...]:
    # A queue leaves thousands of services, so they are read only if there is something to name.
    if swarm.has_jobs(api) or any(double_bookings.findings(seen)):
        seen = swarm.read_from(api)
    return (
        *unsafe_counts.findings(seen.nodes, gpu_kinds(seen, {})),
        *double_bookings.findings(seen),
        *finished_jobs.findings(seen),
    )
