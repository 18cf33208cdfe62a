"""Keeps the record of restarts: what each one came to, and the breaker that a repeat opens."""

from dataclasses import replace

from agent.config.schema import Respond
from agent.model.assessment import Assessment
from agent.model.snapshot import Container, Snapshot
from agent.model.stored import Breaker, Ledger, Outcome, Replacement

# An over-exposed replacement already shows that the node is as broken as before.
_DRIFT = ("wrong-gpu", "unreachable", "over-exposed")
_KEPT_FOR_DISPLAY = 10


def record(
    ledger: Ledger, container: Container, code: str, now: float, outcome: Outcome = "pending"
) -> Ledger:
    """Returns the ledger with a replacement of this container added."""
    service, task = container.service, container.title
    action = Replacement(now, service, task, container.id, container.pid, code, outcome)
    return replace(ledger, actions=(*ledger.actions, action))


def withdraw(ledger: Ledger, container_id: str, at: float) -> Ledger:
    """Returns the ledger without a replacement that was called off before the kill."""
    actions = (a for a in ledger.actions if (a.container, a.at) != (container_id, at))
    return replace(ledger, actions=tuple(actions))


def record_failure(ledger: Ledger) -> Ledger:
    """Marks the pending replacement as failed.

    It still counts against the budget, or a refusing dockerd would be asked without end.
    """
    actions = (
        replace(a, outcome="failed") if a.outcome == "pending" else a for a in ledger.actions
    )
    return replace(ledger, actions=tuple(actions))


def review(ledger: Ledger, assessment: Assessment, settings: Respond, now: float) -> Ledger:
    """Settles pending replacements, drops old ones, and opens or closes the breaker.

    The breaker opens when a replacement drifts too. It closes when dockerd's default runtime or the
    toolkit's set-up changes.
    """
    breaker, setup = ledger.breaker, _setup(assessment.snapshot)
    if breaker is not None and None not in (setup, breaker.setup) and setup != breaker.setup:
        breaker = None
    actions = []
    for age_rank, action in zip(range(len(ledger.actions), 0, -1), ledger.actions, strict=True):
        if action.outcome == "pending":
            action = _follow_up(action, assessment, settings, now)
            if action.outcome == "drifted":
                breaker = Breaker(now, action.task, setup)
        if age_rank <= _KEPT_FOR_DISPLAY or action.at > now - settings.budget.window:
            actions.append(action)
    return Ledger(tuple(actions), breaker)


def _follow_up(
    action: Replacement, assessment: Assessment, settings: Respond, now: float
) -> Replacement:
    if assessment.snapshot.containers is None:
        return action
    for workload in assessment.workloads:
        container = workload.container
        is_new = (container.id, container.pid) != (action.container, action.pid)
        if not (is_new or action.service) and container.told_to_stop:
            return action  # a restart waits out the container's stop timeout
        if container.title != action.task or not is_new or container.state == "stopping":
            continue
        codes = {f.code for f in assessment.findings if f.container == container.id}
        if codes.intersection((*_DRIFT, *settings.codes)):
            return replace(action, outcome="drifted")
        if action.replacement_seen_at is None or action.replacement_seen_at > now:
            return replace(action, replacement_seen_at=now)
        verified = workload.reachable is not None and workload.used is not None
        if verified and now - action.replacement_seen_at >= settings.grace:
            return replace(action, outcome="healthy")
        return action
    # Swarm may have put it on another node, or not replaced it at all.
    # abs(): a clock that was set back must not keep every other replacement waiting.
    overdue = abs(now - action.at) >= settings.replacement_timeout
    return replace(action, outcome="not-seen") if overdue else action


def _setup(snapshot: Snapshot) -> str | None:
    toolkit, engine = snapshot.toolkit, snapshot.engine
    if toolkit is None or toolkit.version is None or toolkit.unparsable or engine is None:
        return None
    settings = (toolkit.version, toolkit.mode, toolkit.accepts_variables, toolkit.no_cgroups)
    return " ".join(map(str, (engine.default_runtime, *settings, *toolkit.swarm_resource)))
