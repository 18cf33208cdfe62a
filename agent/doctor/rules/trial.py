"""Judges what came of `doctor --try`, and adds it to what the node's files have told."""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

from agent.config.schema import Verify
from agent.doctor.records import Ask, NotStarted, Outcome
from agent.doctor.rules import order
from agent.model.assessment import Cause
from agent.model.diagnosis import Diagnosis, Fault, Remedy, TrialResult
from agent.model.phrases import name_gpus
from agent.model.snapshot import Container, Gap, Snapshot
from agent.verify import starts
from agent.verify.answers import workloads
from agent.verify.causes import node_cause

_AGAIN = "run `swarm-gpu-agent doctor --try` again."
_AFTER_THE_OTHERS = f"Once the steps above are done, {_AGAIN}"
_BY_HAND = "Check with `nvidia-smi -L` in a task that it sees its own GPU and no other."
_UNEXPLAINED = (
    "The files that doctor reads do not explain this. Check that `nvidia-smi` works, and see "
    f"dockerd's log and the toolkit's (`debug` in its config.toml). Then {_AGAIN}"
)


def with_outcomes(
    diagnosis: Diagnosis, outcomes: Mapping[Ask, Outcome], snapshot: Snapshot
) -> Diagnosis:
    """`diagnosis` is that of the files, in which a failure's cause and fix are looked for."""
    judged = diagnosis
    for ask, outcome in outcomes.items():
        if isinstance(outcome, Gap):
            judged = with_gap(judged, outcome)
        elif isinstance(outcome, NotStarted):
            judged = _with_error(judged, ask, outcome.error, diagnosis)
        else:
            judged = _with_reach(judged, ask, outcome, snapshot, diagnosis)
    return judged


def with_gap(diagnosis: Diagnosis, gap: Gap) -> Diagnosis:
    message = f"The trial could not be made. {gap.cause}"
    effect, remedy = "What a task would get was not checked.", Remedy("check-evidence", gap.fix)
    fault = Fault("evidence-missing", message, effect, (), (remedy,), "warning")
    return _with_fault(diagnosis, fault)


def with_obstacle(diagnosis: Diagnosis, obstacle: Gap, snapshot: Snapshot) -> Diagnosis:
    """For a node with nothing to ask for. If Docker did not answer, that is not known."""
    judged = with_gap(diagnosis, obstacle)
    return judged if snapshot.engine is None else replace(judged, trial="nothing-to-try")


def _with_error(judged: Diagnosis, ask: Ask, error: str, of_files: Diagnosis) -> Diagnosis:
    words, cause = starts.runtimes_words(error), starts.cause_of(error)
    if cause.code == "command-missing":  # which says nothing of a task, with its own image
        return with_gap(
            judged, Gap("docker", f"This host's `sleep` did not run: {words}.", _BY_HAND)
        )
    message = f"A container with {ask} did not start: {words}."
    return _with_fault(judged, _failure(message, "Tasks fail in the same way.", cause, of_files))


def _with_reach(
    judged: Diagnosis, ask: Ask, container: Container, snapshot: Snapshot, of_files: Diagnosis
) -> Diagnosis:
    (workload,) = workloads(replace(snapshot, containers=(container,)), Verify())
    given, reached = workload.assigned, workload.reachable
    if reached is None or not snapshot.gpus or (given is None and not snapshot.gpus_complete):
        why = "A container started, but its device nodes cannot be traced to GPUs."
        return with_gap(judged, Gap("access", why, _BY_HAND))

    def name(gpus: tuple[str, ...]) -> str:
        return name_gpus(gpus, snapshot.gpus) if gpus else "no GPU"

    who = f"A container with {ask}, under the runtime {container.runtime},"
    if given and snapshot.wsl and reached:
        return _passed(judged, f"{who} reached the one device that WSL has for all GPUs.")
    if given and set(given) == set(reached):
        return _passed(judged, f"{who} was given {name(given)}, and reached it and no other.")

    message = f"{who} was given {name(given or ())}, but reached {name(reached)}."
    if not given:
        message = f"{who} reached {name(reached)}. Its value names no GPU of this node."
        effect = "Tasks get no GPU of their own."
    elif set(given).issubset(reached):
        effect = "Tasks can use each other's GPUs."
    else:
        effect = "Tasks start, but cannot use the GPU that they reserved."
    return _with_fault(judged, _failure(message, effect, node_cause(container, snapshot), of_files))


def _failure(message: str, effect: str, cause: Cause | None, of_files: Diagnosis) -> Fault:
    if cause and cause.code:
        message += f" The cause is {cause.code}."
    return Fault("trial-failed", message, effect, (), _remedies(cause, of_files))


def _remedies(cause: Cause | None, of_files: Diagnosis) -> tuple[Remedy, ...]:
    for fault in of_files.faults:
        if cause and fault.code == cause.code:
            return fault.remedies
    if cause and "swarm-gpu-agent doctor" not in cause.fix:  # whoever reads this has run that
        return (Remedy("check-evidence", cause.fix),)
    text = _AFTER_THE_OTHERS if of_files.verdict == "faults" else _UNEXPLAINED
    return (Remedy("check-evidence", text),)


def _passed(diagnosis: Diagnosis, words: str) -> Diagnosis:
    noted = replace(diagnosis, notes=(*diagnosis.notes, f"A trial passed. {words}"))
    return _with_result(noted, "passed")


def _with_result(diagnosis: Diagnosis, result: TrialResult) -> Diagnosis:
    """Of several trials, the worst counts."""
    worst = max(diagnosis.trial or result, result, key=get_args(TrialResult).index)
    return replace(diagnosis, trial=worst)


def _with_fault(diagnosis: Diagnosis, fault: Fault) -> Diagnosis:
    """Its new steps go last, which keeps the others in their safe order."""
    faults = {each.code: each for each in diagnosis.faults}
    alike = [faults[fault.code]] if fault.code in faults else []
    (faults[fault.code],) = order.merged([*alike, fault])
    known = {remedy.text for each in diagnosis.faults for remedy in each.remedies}
    new_steps = [remedy for remedy in fault.remedies if remedy.text not in known]
    judged = replace(diagnosis, faults=tuple(faults.values()), steps=(*diagnosis.steps, *new_steps))
    return _with_result(judged, "failed" if fault.code == "trial-failed" else "unknown")
