"""Carries out the restart policy's decisions."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from agent.config.schema import Config
from agent.host.machine import Docker
from agent.host.state_files import Stores
from agent.model.assessment import Assessment, Decision
from agent.model.events import Emit, Event, ReplacementJudged, RestartDecided, RestartFailed
from agent.model.snapshot import Container
from agent.model.stored import Ledger
from agent.observe.scan import RecheckRequest
from agent.part import NodeState, Part
from agent.respond.rules import ledger as ledger_rules
from agent.respond.rules import policy, recheck
from agent.respond.rules.recheck import Recheck
from agent.util.errors import AgentError
from agent.util.log import LogOnce
from agent.verify.open_findings import OpenFinding

_RECHECK_EXPIRES = 60.0
_MAX_SCAN_AGE = 5.0  # at the moment of a kill


class Responder(Part):
    """Replaces drifting tasks, one at a time, and each only once a recheck has confirmed it."""

    name = "responder"
    stop_timeout = 5.0  # a kill that the stop calls off must leave the ledger

    def __init__(
        self,
        docker: Docker,
        counts: Counter[str],
        emit: Emit,
        scan_again: Callable[[], None],
        request_recheck: Callable[[RecheckRequest], None],
        latest_state: Callable[[], NodeState | None],
    ) -> None:
        self._docker = docker
        self._counts = counts
        self._emit = emit
        self._scan_again = scan_again
        self._request_recheck = request_recheck
        self._latest_state = latest_state
        self._called_off: tuple[str, float] | None = None  # a ledger entry's container and time
        self._recheck = Recheck()
        self._request = RecheckRequest("", -math.inf)
        self._rehearsed = Ledger()  # what dry-run would have done
        self._logged: dict[str, str] = {}  # the last rule logged for each container
        self._state_trouble = LogOnce("restart_state_failed")

    def configure(self, config: Config) -> None:
        """Takes up the config, and the ledger file in its state folder."""
        self._config = config
        self._store = Stores(config.paths).ledger

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Reviews earlier replacements, then requests a recheck or acts on a confirmed decision."""
        self._withdraw()
        self._review(state.assessment)
        decision = self._choose(state.assessment, state.open_findings)
        due, age = (
            decision.finding.container if decision else None,
            time.monotonic() - self._request.at,
        )
        if age > _RECHECK_EXPIRES:  # the scan for it has failed, or its evidence is old by now
            self._recheck = Recheck()
        elif state.scan.rechecked == self._request:
            self._recheck = recheck.after_answer(self._recheck)
        may_ask = age >= self._config.verify.interval
        self._recheck, move = recheck.advance(self._recheck, due, may_ask)
        if move == "ask-nvml":
            self._request = RecheckRequest(self._recheck.container, time.monotonic())
            self._request_recheck(self._request)
        elif move == "act" and decision is not None:
            self._act(decision, state.assessment)
        # A grace, a budget's window and the wait for a replacement all run out without any news.
        ledger = state.assessment.snapshot.ledger
        has_timers = self._logged or self._called_off or (ledger and ledger.actions)
        return self._config.verify.interval if has_timers else None

    def close(self, _events: Sequence[Event]) -> None:
        """Tries once more to take a kill that was called off out of the ledger."""
        self._withdraw()

    def _withdraw(self) -> None:
        if (entry := self._called_off) is not None:
            with self._state_trouble:
                self._store.update(lambda ledger: ledger_rules.withdraw(ledger, *entry))
                self._called_off = None
                self._scan_again()

    def _review(self, assessment: Assessment) -> None:
        """Records what earlier replacements came to."""
        before, now = assessment.snapshot.ledger, time.time()
        if (
            before is None
            or ledger_rules.review(before, assessment, self._config.respond, now) == before
        ):
            return
        with self._state_trouble:
            before = self._store.read()  # the snapshot's may be older than this part's last write
            after = self._store.update(
                lambda ledger: ledger_rules.review(ledger, assessment, self._config.respond, now)
            )
            for action in after.actions[-1:]:
                if (
                    before.actions
                    and before.actions[-1].outcome == "pending"
                    and action.outcome != "pending"
                ):
                    self._emit(ReplacementJudged(action))
            self._scan_again()

    def _choose(self, assessment: Assessment, found: Mapping[str, OpenFinding]) -> Decision | None:
        """Returns any decision to replace a task, and logs each other one if its rule changed."""
        if self._config.respond.action == "alert":
            return None
        ledger, clock = assessment.snapshot.ledger, time.monotonic()
        if ledger is not None and self._config.respond.action == "dry-run":
            ledger = replace(ledger, actions=(*ledger.actions, *self._rehearsed.actions))
        cases = (entry.as_case(clock) for entry in found.values())
        decisions = policy.decide(assessment, cases, ledger, self._config, time.time())
        for decision in decisions:
            is_new = self._logged.get(decision.finding.container) != decision.rule
            if is_new and decision.step != "replace" and not self._just_acted_on(decision):
                if decision.step == "hold":
                    self._counts["withheld"] += 1
                    self._emit(RestartDecided("restart_withheld", decision))
                else:
                    self._emit(RestartDecided("restart_deferred", decision))
        self._logged = {decision.finding.container: decision.rule for decision in decisions}
        due = next((decision for decision in decisions if decision.step == "replace"), None)
        return due if due and _was_asked_about(due, assessment) else None

    def _act(self, decision: Decision, assessment: Assessment) -> None:
        workload = assessment.workload(decision.finding.container)
        assert workload is not None  # the policy decides only on what it sees
        container, code, now = workload.container, decision.finding.code, time.time()
        if self._config.respond.action == "dry-run":
            rehearsed = ledger_rules.record(self._rehearsed, container, code, now, "dry-run")
            self._rehearsed = ledger_rules.review(rehearsed, assessment, self._config.respond, now)
            self._counts["dry-run"] += 1
            self._emit(RestartDecided("restart_dry_run", decision))
            return
        # Written first: a kill that a crash left unrecorded would escape the budget.
        with self._state_trouble:
            self._store.update(lambda ledger: ledger_rules.record(ledger, container, code, now))
            # That write may have waited for a lock or the disk, while the node moved on.
            if not self._is_still_due(container, assessment.snapshot.ledger):
                self._call_off(decision, now)
                return
            # Docker answers only once the container is down, which can take a while.
            threading.Thread(target=self._replace, args=(container, decision), daemon=True).start()

    def _call_off(self, decision: Decision, recorded_at: float) -> None:
        reason = "The latest scan no longer confirms it."
        called_off = Decision(decision.finding, "wait", "called-off", reason)
        self._emit(RestartDecided("restart_deferred", called_off))
        self._called_off = decision.finding.container, recorded_at
        self._withdraw()

    def _is_still_due(self, container: Container, ledger: Ledger | None) -> bool:
        """Decides again on the latest scan. `ledger` is the one without this replacement."""
        state, clock = self._latest_state(), time.monotonic()
        if state is None or state.scan.config is not self._config:
            return False
        workload = state.assessment.workload(container.id)
        if workload is None or workload.container.pid != container.pid:
            return False
        cases = (entry.as_case(clock) for entry in state.open_findings.values())
        decisions = policy.decide(state.assessment, cases, ledger, self._config, time.time())
        due = [each.finding.container for each in decisions if each.step == "replace"]
        return due == [container.id] and clock - state.scan.at <= _MAX_SCAN_AGE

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
            self._counts["failed"] += 1
            self._emit(RestartFailed(decision, error.cause, error.fix))
            with self._state_trouble:
                self._store.update(ledger_rules.record_failure)
        else:
            self._counts["replaced"] += 1
            self._emit(RestartDecided("task_replaced", decision))
        self._scan_again()


def _was_asked_about(decision: Decision, assessment: Assessment) -> bool:
    """Tells whether a manager has had the chance to say that Swarm would not replace the task."""
    workload = assessment.workload(decision.finding.container)
    task_id = workload.container.task_id if workload else ""
    return not task_id or task_id in assessment.snapshot.fates
