"""Words `status`'s last lines: waiting tasks, cordons, the gate's choices, pauses, restarts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.allocation.assignment import gpu_of
from agent.allocation.formats import RUNTIME_NAME, Claim
from agent.model.assessment import Assessment, Decision
from agent.model.phrases import TURN_ON_THE_GATE, listing, name_gpus
from agent.util.durations import format_duration

_RECENT_ACTIONS = 5
_OUTCOMES = {
    "pending": "its replacement is not yet verified",
    "healthy": "its replacement is healthy",
    "drifted": "its replacement drifted again",
    "not-seen": "no replacement came to this node",
    "failed": "Docker failed to do it",
}


def remarks_on(assessment: Assessment, decisions: Sequence[Decision]) -> Iterator[tuple[str, str]]:
    """Yields each remark as a label and a sentence, in the screen's order."""
    snapshot = assessment.snapshot
    now = snapshot.taken_at
    for task in snapshot.waiting:
        yield (
            "waiting",
            f"{task.name}, for {format_duration(max(1, now - task.since))}: {task.outlook}",
        )
    yield from _cordons(assessment)
    yield from _claims(assessment)
    yield from _outside_the_gate(assessment)
    if pause := snapshot.pause:
        end = f"for another {format_duration(pause.until - now)}" if pause.until else "until resume"
        yield "paused", f"The daemon restarts nothing and keeps NVML closed, {end}."
    for decision in decisions:
        yield "restart", f"{decision.finding.task} {_prospect(decision, paused=pause is not None)}"
    for action in snapshot.ledger.actions[-_RECENT_ACTIONS:] if snapshot.ledger else ():
        done = f"{'killed' if action.service else 'restarted'} {action.task} for {action.code}"
        ago = format_duration(max(1, now - action.at))
        yield "action", f"{ago} ago, {done}; {_OUTCOMES[action.outcome]}."
    for note in assessment.notes:
        yield "note", note


def _cordons(assessment: Assessment) -> Iterator[tuple[str, str]]:
    snapshot = assessment.snapshot
    numbers = {gpu.board: str(gpu.index) for gpu in snapshot.gpus}
    numbers |= {gpu.uuid: gpu.number for gpu in snapshot.gpus}
    for cordon in snapshot.cordons:
        # Its index may have changed since, or gone to another card.
        title = replace(cordon, number=numbers.get(cordon.gpu, "")).title
        age = format_duration(max(1, snapshot.taken_at - cordon.since))
        by = f", by {cordon.by}" if cordon.by else ""
        yield "cordon", f"{title}, for {age}{by}: {cordon.reason or 'no reason was given'}"
    engine = snapshot.engine
    if snapshot.cordons and engine is not None and engine.default_runtime != RUNTIME_NAME:
        yield "cordon", f"Swarm can still book a cordoned GPU, until you {TURN_ON_THE_GATE}."


def _claims(assessment: Assessment) -> Iterator[tuple[str, str]]:
    gpus = assessment.snapshot.gpus
    groups: dict[Claim, list[str]] = {}
    for container in sorted(assessment.snapshot.containers or (), key=lambda c: c.title):
        if container.claim is not None:
            groups.setdefault(container.claim, []).append(container.title)
    for claim, titles in groups.items():
        who = listing(titles)
        if claim.kind == "lease":
            named = f", as {claim.name}" if claim.name else ""
            yield "lease", f"{name_gpus(claim.gpus, gpus)} to {who}{named}."
        elif claim.kind == "denied":
            yield "denied", f"No reservation, so the gate gave no GPU: {who}."
        elif claim.reason:
            said = name_gpus(map(gpu_of, claim.swarm_said), gpus)
            gave = name_gpus(claim.gpus, gpus)
            yield "gate", f"{who}: Swarm said {said}; the node gave {gave}, as {claim.reason}."


def _outside_the_gate(assessment: Assessment) -> Iterator[tuple[str, str]]:
    bypassing = [
        f"{w.container.title} ({w.container.runtime})"
        for w in assessment.workloads
        if w.bypasses_gate and (w.reachable or w.assigned != ())
    ]
    if bypassing:
        yield "bypass", f"Not under the gate, but another runtime: {listing(bypassing, most=50)}."
    for workload in assessment.workloads:
        claim = workload.container.claim
        if claim is not None and claim.kind == "denied" and workload.reachable:
            yield (
                "bypass",
                f"{workload.container.title} reaches GPUs anyway, as by a mount of /dev.",
            )
    if losing := [w.container.title for w in assessment.workloads if w.would_be_denied]:
        who = listing(losing, most=50)
        yield "deny", f"Under `unreserved: deny`, no GPU from the next start: {who}."


def _prospect(decision: Decision, paused: bool) -> str:
    if decision.until_fixed:
        return "is due to be replaced as soon as the node is fixed."
    if decision.step == "hold":
        return f"is left alone. {decision.reason}"
    return f"is due to be replaced {'when the pause ends' if paused else 'if this lasts'}."
