"""Carries out the restart policy's decisions."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from agent.config.schema import Config
from agent.host.machine import Docker
from agent.host.store import Store
from agent.model.assessment import Assessment, Decision
from agent.model.events import Emit, ReplacementJudged, RestartDecided, RestartFailed
from agent.model.snapshot import Container
from agent.model.stored import Ledger
from agent.respond.rules import ledger as bookkeeping
from agent.respond.rules import policy
from agent.util.errors import AgentError
from agent.util.log import LogOnce
from agent.verify.open_findings import OpenFinding


class Responder:
    def __init__(
        self,
        docker: Docker,
        store: Store[Ledger],
        tally: Counter[str],
        emit: Emit,
        wake: Callable[[], None],
    ) -> None:
        self.config = Config()
        self._docker = docker
        self._store = store
        self._tally = tally
        self._emit = emit
        self._wake = wake
        self._rehearsed = Ledger()  # what dry-run would have done
        self._logged: dict[str, str] = {}  # the last rule logged for each container
        self._state_trouble = LogOnce("restart_state_failed")

    def review(self, assessment: Assessment) -> None:
        """Settles what earlier replacements came to."""
        before, now = assessment.snapshot.ledger, time.time()
        if (
            before is None
            or bookkeeping.review(before, assessment, self.config.respond, now) == before
        ):
            return
        with self._state_trouble:
            after = self._store.update(
                lambda ledger: bookkeeping.review(ledger, assessment, self.config.respond, now)
            )
            for action in after.actions[-1:]:
                if before.actions[-1].outcome == "pending" and action.outcome != "pending":
                    self._emit(ReplacementJudged(action))
            self._wake()

    def choose(self, assessment: Assessment, found: Mapping[str, OpenFinding]) -> Decision | None:
        """The task to replace, if any. Each other decision is logged when its reason changes."""
        if self.config.respond.action == "alert":
            return None
        ledger, clock = assessment.snapshot.ledger, time.monotonic()
        if ledger is not None and self.config.respond.action == "dry-run":
            ledger = replace(ledger, actions=(*ledger.actions, *self._rehearsed.actions))
        cases = (entry.as_case(clock) for entry in found.values())
        decisions = policy.decide(assessment, cases, ledger, self.config, time.time())
        for decision in decisions:
            is_new = self._logged.get(decision.finding.container) != decision.rule
            if is_new and decision.step != "replace" and not self._just_acted_on(decision):
                if decision.step == "hold":
                    self._tally["withheld"] += 1
                    self._emit(RestartDecided("restart_withheld", decision))
                else:
                    self._emit(RestartDecided("restart_deferred", decision))
        self._logged = {decision.finding.container: decision.rule for decision in decisions}
        due = next((decision for decision in decisions if decision.step == "replace"), None)
        return due if due and _was_asked_about(due, assessment) else None

    def act(self, decision: Decision, assessment: Assessment) -> None:
        workload = assessment.workload(decision.finding.container)
        assert workload is not None  # the policy decides only on what it sees
        container, code, now = workload.container, decision.finding.code, time.time()
        if self.config.respond.action == "dry-run":
            rehearsed = bookkeeping.record(self._rehearsed, container, code, now, "dry-run")
            self._rehearsed = bookkeeping.review(rehearsed, assessment, self.config.respond, now)
            self._tally["dry-run"] += 1
            self._emit(RestartDecided("restart_dry_run", decision))
            return
        # Written first: a kill that a crash left unrecorded would escape the budget.
        with self._state_trouble:
            self._store.update(lambda ledger: bookkeeping.record(ledger, container, code, now))
            # Docker answers only once the container is down, which can take a while.
            threading.Thread(target=self._replace, args=(container, decision), daemon=True).start()

    def _just_acted_on(self, decision: Decision) -> bool:
        return decision.rule == "already-tried" and decision.finding.container in self._logged

    def _replace(self, container: Container, decision: Decision) -> None:
        try:
            # Restarting a task's container leaves an orphan, and a clean stop may not be replaced.
            if container.service:
                self._docker.kill(container.id)
            else:
                self._docker.restart_container(container.id)
        except AgentError as error:
            self._tally["failed"] += 1
            self._emit(RestartFailed(decision, error.cause, error.fix))
            with self._state_trouble:
                self._store.update(bookkeeping.record_failure)
        else:
            self._tally["replaced"] += 1
            self._emit(RestartDecided("task_replaced", decision))
        self._wake()


def _was_asked_about(decision: Decision, assessment: Assessment) -> bool:
    """A manager gets the chance to say that Swarm would not replace the task."""
    workload = assessment.workload(decision.finding.container)
    task_id = workload.container.task_id if workload else ""
    return not task_id or task_id in assessment.snapshot.fates
