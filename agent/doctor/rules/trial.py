"""Chooses what `doctor --try` asks for, and judges what came of it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

from agent.allocation import assignment
from agent.allocation.request import LEASE
from agent.config.schema import Config, Verify
from agent.doctor.records import (
    CudaTrial,
    NotStarted,
    NotTried,
    Started,
    TrialOutcome,
    TrialRequest,
)
from agent.doctor.rules import order, trial_cuda
from agent.gpus import offer
from agent.gpus.counts import counted_variables
from agent.gpus.devices import devices, named_by
from agent.gpus.health import cordoned_gpus, faulty_gpus
from agent.model.assessment import Cause
from agent.model.diagnosis import Diagnosis, Fault, Remedy, TrialResult
from agent.model.phrases import name_gpus
from agent.model.places import FileLocation
from agent.model.snapshot import Container, Snapshot, SourceFailure
from agent.setup import cdi
from agent.setup.runtime import gate_is_on
from agent.verify import starts
from agent.verify.answers import workloads
from agent.verify.causes import node_cause

_MOST_FROM_SWARM = 8
# The trial mounts nothing itself, so a file or a device that is gone is one that the toolkit adds.
_IS_GONE = re.compile(r"\b(mount|mounting|stat)\b.*[Nn]o such file or directory")
_AGAIN = "run `swarm-gpu-agent doctor --try` again."
_AFTER_THE_OTHERS = f"Once the steps above are done, {_AGAIN}"
_BY_HAND = "Check with `nvidia-smi -L` in a task that it sees its own GPU and no other."
_UNEXPLAINED = (
    "The files that doctor reads do not explain this. Check that `nvidia-smi` works, and see "
    f"dockerd's log and the toolkit's (`debug` in its config.toml). Then {_AGAIN}"
)


def obstacle(snapshot: Snapshot, config: Config) -> SourceFailure | None:
    """Returns why no container can be tried, or None if one can."""
    if snapshot.engine is None:
        silent = SourceFailure("docker", "Docker did not answer.", "Start it.")
        return next((failure for failure in snapshot.gaps if failure.source == "docker"), silent)
    if not requests_to_try(snapshot, config):
        fix = "Once `docker info` lists a GPU, run `swarm-gpu-agent doctor --try` again."
        return SourceFailure("docker", "The running dockerd advertises no GPU.", fix)
    return None


def requests_to_try(snapshot: Snapshot, config: Config) -> list[TrialRequest]:
    """Returns the requests to try: one for each sort of advertised entry, and one for a lease.

    Within a sort, it prefers a GPU that is neither faulty nor cordoned, and then one that is free.
    The lease is tried only if the gate is on and has a GPU to lease.
    """
    live = snapshot.engine.resources if snapshot.engine else ()
    present = devices(snapshot.reading)
    ids = [device.id for device in present]
    unfit = {*faulty_gpus(snapshot), *cordoned_gpus(snapshot)}
    held = {gpu for each in workloads(snapshot, config.verify) for gpu in each.assigned or ()}

    def rank(request: TrialRequest) -> tuple[bool, bool]:
        device = named_by(request.value, ids)
        return device in unfit, device in held

    # The toolkit treats each differently: a GPU, a MIG instance, and a value that names neither.
    alike: dict[tuple[str, bool, bool], list[TrialRequest]] = {}
    counted = counted_variables(snapshot, config, None)
    counts = [e for e in live if assignment.variable_for(offer.split_entry(e)[0]) in counted]
    for entry in (*offer.gpu_entries(live, snapshot.kind), *counts):
        kind, value = offer.split_entry(entry)
        sort = (kind, assignment.names_mig_device(value), named_by(value, ids) is None)
        # Of a count, Swarm tells a task only how many it has reserved.
        request = TrialRequest(
            assignment.variable_for(kind), "1" if assignment.is_count(value) else value
        )
        alike.setdefault(sort, []).append(request)
    found = [min(group, key=rank) for group in alike.values()][:_MOST_FROM_SWARM]

    advertised = offer.gpus_in(live, ids)
    for_lease = (d for d in present if d.is_leased(config.gpus) and not d.is_excluded(config.gpus))
    if gate_is_on(snapshot) and any(device.id not in advertised for device in for_lease):
        found.append(TrialRequest(LEASE, "1"))
    return found


def own_gpu(container: Container, snapshot: Snapshot) -> str | None:
    """Returns the GPU that the container was given, if it reaches that and no other."""
    (workload,) = workloads(replace(snapshot, containers=(container,)), Verify())
    given, reached = workload.assigned, workload.reachable
    if given and reached and (snapshot.wsl or set(given) == set(reached)):
        return given[0]
    return None


def with_outcomes(
    diagnosis: Diagnosis, outcomes: Mapping[TrialRequest, TrialOutcome], snapshot: Snapshot
) -> Diagnosis:
    """Adds each trial's outcome to the diagnosis, as a note or as a fault.

    `diagnosis` is that of the files, in which a failure's cause and fix are looked for.
    """
    judged = diagnosis
    for request, outcome in outcomes.items():
        if isinstance(outcome, SourceFailure):
            judged = with_failure(judged, outcome)
        elif isinstance(outcome, NotStarted):
            judged = _with_error(judged, request, outcome.error, snapshot, diagnosis)
        else:
            judged = _with_reach(judged, request, outcome, snapshot, diagnosis)
    return judged


def with_failure(diagnosis: Diagnosis, failure: SourceFailure) -> Diagnosis:
    """Adds a warning that a trial could not be made."""
    message = f"The trial could not be made. {failure.cause}"
    effect, remedy = "What a task would get was not checked.", Remedy("check-evidence", failure.fix)
    fault = Fault("evidence-missing", message, effect, (), (remedy,), "warning")
    return _with_fault(diagnosis, fault)


def with_obstacle(diagnosis: Diagnosis, obstacle: SourceFailure, snapshot: Snapshot) -> Diagnosis:
    """Adds why no trial was made, and marks the node as having nothing to try.

    If Docker did not answer, that is not known, so the mark is left out.
    """
    judged = with_failure(diagnosis, obstacle)
    return judged if snapshot.engine is None else replace(judged, trial="nothing-to-try")


def _with_error(
    judged: Diagnosis, request: TrialRequest, error: str, snapshot: Snapshot, of_files: Diagnosis
) -> Diagnosis:
    words, cause = starts.runtime_message(error), starts.cause_of(error)
    if cause.code == "command-missing":  # which says nothing of a task, with its own image
        return with_failure(
            judged, SourceFailure("docker", f"This host's `sleep` did not run: {words}.", _BY_HAND)
        )
    message = f"A container with {request} did not start: {words}."
    effect, toolkit = "Tasks fail in the same way.", snapshot.toolkit
    if not cause.code and toolkit and toolkit.cdi and _IS_GONE.search(words):
        message += f" The cause is {cdi.STALE}."
        place, remedy = FileLocation(toolkit.cdi.file), cdi.regenerate(toolkit, toolkit.cdi.file)
        return _with_fault(judged, Fault("trial-failed", message, effect, (place,), (remedy,)))
    return _with_fault(judged, _failure(message, effect, cause, of_files))


def _with_reach(
    judged: Diagnosis,
    request: TrialRequest,
    started: Started,
    snapshot: Snapshot,
    of_files: Diagnosis,
) -> Diagnosis:
    container = started.container
    (workload,) = workloads(replace(snapshot, containers=(container,)), Verify())
    given, reached = workload.assigned, workload.reachable
    if reached is None or not snapshot.gpus or (given is None and not snapshot.gpus_complete):
        why = "A container started, but its device nodes cannot be traced to GPUs."
        return with_failure(judged, SourceFailure("access", why, _BY_HAND))

    def name(gpus: tuple[str, ...]) -> str:
        return name_gpus(gpus, snapshot.gpus) if gpus else "no GPU"

    who = f"A container with {request}, under the runtime {container.runtime},"
    if own_gpu(container, snapshot):
        reach = f"was given {name(reached)}, and reached it and no other"
        if snapshot.wsl:
            reach = "reached the one device that WSL has for all GPUs"
        return _with_cuda(judged, who, reach, started.cuda, snapshot)

    message = f"{who} was given {name(given or ())}, but reached {name(reached)}."
    if not given:
        message = f"{who} reached {name(reached)}. Its value names no GPU of this node."
        effect = "Tasks get no GPU of their own."
    elif set(given).issubset(reached):
        effect = "Tasks can use each other's GPUs."
    else:
        effect = "Tasks start, but cannot use the GPU that they reserved."
    return _with_fault(judged, _failure(message, effect, node_cause(container, snapshot), of_files))


def _with_cuda(
    judged: Diagnosis, who: str, reach: str, tried: CudaTrial | NotTried, snapshot: Snapshot
) -> Diagnosis:
    """Adds the outcome of a container that reached its own GPU, which depends on CUDA's start."""
    why_unknown = trial_cuda.why_unknown(tried)
    if why_unknown or isinstance(tried, NotTried):
        # Not the trial's result: a node on which CUDA can never be tried must be able to pass.
        note = f"It is unknown whether CUDA starts in a container. {why_unknown}"
        judged = _passed(judged, f"{who} {reach}.")
        judged = replace(judged, notes=tuple(dict.fromkeys((*judged.notes, note))))
        return replace(judged, cuda=_worst(judged.cuda, "unknown"))
    if tried.inside.step == "ok":
        judged = _passed(judged, f"{who} {reach}. CUDA started in it.")
        return replace(judged, cuda=_worst(judged.cuda, "passed"))
    return _with_fault(replace(judged, cuda="failed"), trial_cuda.failure(who, tried, snapshot))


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
    return replace(diagnosis, trial=_worst(diagnosis.trial, result))


def _worst(so_far: TrialResult | None, result: TrialResult) -> TrialResult:
    """Returns the result that counts, which of several trials is the worst."""
    return max(so_far or result, result, key=get_args(TrialResult).index)


def _with_fault(diagnosis: Diagnosis, fault: Fault) -> Diagnosis:
    """Adds a fault. Its new steps go last, which keeps the others in their safe order."""
    faults = {each.code: each for each in diagnosis.faults}
    alike = [faults[fault.code]] if fault.code in faults else []
    (faults[fault.code],) = order.merged([*alike, fault])
    known = {remedy.text for each in diagnosis.faults for remedy in each.remedies}
    new_steps = [remedy for remedy in fault.remedies if remedy.text not in known]
    judged = replace(diagnosis, faults=tuple(faults.values()), steps=(*diagnosis.steps, *new_steps))
    return _with_result(judged, "failed" if fault.code == "trial-failed" else "unknown")
