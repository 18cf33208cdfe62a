"""Decides which task to replace. A wrong kill costs days of training, so every doubt is a veto.

Whatever the snapshots, it never picks a victim, a task that computes on all its GPUs, or one whose
evidence is missing; it picks one task at a time; and it stays within the budgets.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from agent.allocation.formats import RUNTIME_NAME, Fate
from agent.config.schema import Config, Respond
from agent.gpus.health import cordoned_gpus
from agent.model.assessment import Assessment, Decision, Workload
from agent.model.phrases import TURN_ON_THE_GATE
from agent.model.snapshot import Container
from agent.model.stored import Ledger
from agent.respond.rules import replacement
from agent.util.durations import format_duration
from agent.verify.causes import DRIVER_MISMATCH, next_runtime, node_cause
from agent.verify.protection import Case, Veto, work_in_progress

OPT_OUT_LABEL = "swarm-gpu-agent.restart"


def decide(
    assessment: Assessment,
    cases: Iterable[Case],
    ledger: Ledger | None,
    config: Config,
    now: float,
) -> tuple[Decision, ...]:
    """Returns one decision for each container with a finding that the config responds to.

    A finding must outlast the grace, which restarts when the veto `victim`, `computing` or `exec`
    stops applying.
    """
    decisions: dict[str, Decision] = {}
    longest_first = sorted(cases, key=lambda case: 1 if case.lasted is None else -case.lasted)
    for case in longest_first:
        finding = case.finding
        workload = assessment.workload(finding.container)
        if (
            finding.code not in config.respond.codes
            or workload is None
            or finding.container in decisions
        ):
            continue
        busy = any(decision.step == "replace" for decision in decisions.values())
        decisions[finding.container] = _decide(
            case, workload, assessment, ledger, config, now, busy
        )
    return tuple(decisions.values())


def _decide(
    case: Case,
    workload: Workload,
    assessment: Assessment,
    ledger: Ledger | None,
    config: Config,
    now: float,
    busy: bool,
) -> Decision:
    """Decides on one container. The first reason that applies wins, and every veto is a `hold`."""
    settings = config.respond
    finding, grace = case.finding, format_duration(settings.grace)
    if case.lasted is not None and case.lasted < settings.grace:
        return Decision(finding, "wait", "grace", f"It has not yet lasted {grace}.")
    for veto in _protections(case, workload, assessment, settings):
        return Decision(finding, "hold", *veto)
    for veto in _node_faults(workload, assessment):
        return Decision(finding, "hold", *veto, until_fixed=True)
    for veto in _start_obstacles(workload, assessment, config):
        return Decision(finding, "hold", *veto)
    if case.unprotected_for < settings.grace:
        reason = f"Within the last {grace} it was a victim, or at work on its own GPUs."
        return Decision(finding, "wait", "grace", reason)
    for veto in _limits(workload, assessment, ledger, settings, now):
        return Decision(finding, "hold", *veto)
    if busy or (ledger and any(action.outcome == "pending" for action in ledger.actions)):
        return Decision(finding, "wait", "one-at-a-time", "Another replacement comes first.")
    reason = f"It has lasted {grace}, and nothing known would make a replacement drift."
    return Decision(finding, "replace", "drift", reason)


def _protections(
    case: Case, workload: Workload, assessment: Assessment, settings: Respond
) -> Iterator[Veto]:
    """Yields the vetoes that lie with the container itself."""
    container, snapshot = workload.container, assessment.snapshot
    if workload.exempt:
        yield Veto("exempt", "It is exempt.")
    if container.labels.get(OPT_OUT_LABEL, "true").strip().lower() not in ("true", "yes", "1"):
        yield Veto("opted-out", f"Its label {OPT_OUT_LABEL} opts out.")
    if not container.service and not settings.plain_containers:
        yield Veto("plain-container", "It is no Swarm task, and respond.plain_containers is off.")
    yield from _on_its_way_out(container)
    yield from _not_replaced(snapshot.fates.get(container.task_id, "unknown"))
    if snapshot.pause is not None:
        yield Veto("paused", "The agent is paused.", "Run `swarm-gpu-agent resume`.")
    if snapshot.driver_mismatch:  # it also blinds NVML, but this is the reason worth giving
        yield Veto(DRIVER_MISMATCH.code, "No new GPU container can start.", DRIVER_MISMATCH.fix)
    if snapshot.wsl:
        yield Veto("unknown", "On WSL, nothing shows whether it is at work.")
    if case.lasted is None or workload.reachable is None or workload.used is None:
        yield Veto("unknown", "Evidence about it is missing.")
    if not workload.assigned or workload.invalid:
        yield Veto("invalid-assignment", "Its assignment does not name its GPUs.")
    yield from work_in_progress(workload, assessment)
    toolkit = snapshot.toolkit
    if next_runtime(container, snapshot) != "runc" and not (toolkit and toolkit.version):
        fix = "Check `nvidia-container-runtime --version`, and its config.toml."
        yield Veto("unknown", "The toolkit cannot be read, so a replacement may not start.", fix)


def _on_its_way_out(container: Container) -> Iterator[Veto]:
    if container.state != "running":
        yield Veto("not-running", f"It is {container.state}.")
    elif container.told_to_stop:
        yield Veto("not-running", "It has been told to stop, and may be saving its work.")
    elif container.told_to_stop is None:
        fix = "Check that the agent can read Docker's data root."
        yield Veto("unknown", "dockerd's record of it is unreadable, so it may be stopping.", fix)


def _not_replaced(fate: Fate) -> Iterator[Veto]:
    if fate in ("last-try", "held", "cleared"):
        fix = "Let it finish, or end it yourself and submit it again."
        yield Veto("not-replaced", "By its restart policy, Swarm would not replace it.", fix)
    elif fate == "unwanted":
        yield Veto("not-running", "Swarm is ending it, and it may have work to save.")


def _node_faults(workload: Workload, assessment: Assessment) -> Iterator[Veto]:
    """Yields the reasons why a replacement would be no better."""
    if cause := node_cause(workload.container, assessment.snapshot):
        yield Veto(cause.code, "A replacement would drift the same way.", cause.fix)
    if next_runtime(workload.container, assessment.snapshot) == RUNTIME_NAME:
        return  # the gate cures all that follows
    if workload.container.privileged:
        yield Veto("privileged", "A replacement would reach every GPU too.", "Drop --privileged.")
    if set(cordoned_gpus(assessment.snapshot)).intersection(workload.assigned or ()):
        fix = f"To keep new tasks off it, {TURN_ON_THE_GATE}."
        yield Veto("cordoned", "A replacement could get the same cordoned GPU.", fix)
    for finding in assessment.findings:
        if not set(finding.gpus).intersection(workload.assigned or ()):
            continue
        if finding.code == "double-booked":
            yield Veto(finding.code, "Swarm would give a replacement the same GPU.", finding.fix)
        if finding.code == "gpu-fault":
            yield Veto(finding.code, "A replacement could get the same faulty GPU.", finding.fix)


def _start_obstacles(workload: Workload, assessment: Assessment, config: Config) -> Iterator[Veto]:
    """Yields the reasons why a replacement would not start at all."""
    if finding := replacement.failing_starts(workload, assessment):
        yield Veto(finding.code, f"A replacement might not start. {finding.message}", finding.fix)
    is_gated = next_runtime(workload.container, assessment.snapshot) == RUNTIME_NAME
    if is_gated and (objection := replacement.gates_objection(workload, assessment, config)):
        reason = f"The gate could give a replacement no sound GPU: {objection}."
        yield Veto("no-gpu-for-replacement", reason, "Free, mend or uncordon a GPU.")


def _limits(
    workload: Workload, assessment: Assessment, ledger: Ledger | None, settings: Respond, now: float
) -> Iterator[Veto]:
    """Yields the breaker's and the budgets' vetoes, which bound the harm of an unknown cause."""
    state_failures = [failure for failure in assessment.snapshot.gaps if failure.source == "state"]
    if ledger is None or state_failures:
        fix = " ".join(f"{failure.cause} {failure.fix}" for failure in state_failures)
        yield Veto("state-unreadable", "What is left of the budget is unknown.", fix)
        return
    container, budget = workload.container, settings.budget
    if ledger.breaker is not None:
        reason = f"The breaker is open, as {ledger.breaker.task} drifted again."
        yield Veto("breaker", reason, "Find the cause, then run `swarm-gpu-agent reset breaker`.")
    # An action dated in the future counts too, so setting the clock back frees nothing.
    recent = [action for action in ledger.actions if action.at > now - budget.window]
    if any((a.container, a.pid) == (container.id, container.pid) for a in recent):
        yield Veto("already-tried", "It has been acted on once already.")
    owner = container.service or container.name
    window = format_duration(budget.window)
    if sum((action.service or action.task) == owner for action in recent) >= budget.per_service:
        yield Veto("service-budget", f"{owner} has had its {budget.per_service} tries in {window}.")
    if len(recent) >= budget.per_node:
        yield Veto("node-budget", f"This node has had its {budget.per_node} tries in {window}.")


def preview(assessment: Assessment, config: Config) -> tuple[Decision, ...]:
    """Returns the decisions that `status` shows.

    They are those of `respond.action: restart`, if the findings outlast the grace and any pause.
    """
    cases = (Case(finding, math.inf) for finding in assessment.findings)
    snapshot = replace(assessment.snapshot, pause=None)
    return decide(
        replace(assessment, snapshot=snapshot), cases, snapshot.ledger, config, snapshot.taken_at
    )
