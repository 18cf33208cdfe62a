"""Judges a snapshot, and gives the node's findings and verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from agent.config.schema import Config
from agent.gpus import health, health_findings, no_gpu, offer, topology
from agent.model.assessment import SEVERITY_RANK, Assessment, Finding, Verdict, Workload
from agent.model.findings import new_finding
from agent.model.snapshot import Snapshot, SourceFailure
from agent.setup import gate_choice, pending
from agent.setup.runtime import gate_is_on
from agent.verify import answers, crashes, starts, waiting
from agent.verify.causes import DRIVER_MISMATCH
from agent.verify.drift import Drift

USE_NOT_OBSERVABLE = "On WSL, use is not observable, so only assignment and reach are verified."


def assess(snapshot: Snapshot, config: Config, earlier: Assessment | None = None) -> Assessment:
    """Runs every rule on the snapshot, and returns the findings, worst first, with the verdict.

    An `earlier` assessment under the same config makes this quicker, and never changes the result.
    """
    workloads = answers.workloads(snapshot, config.verify, earlier)
    drift = Drift(snapshot, workloads, config)
    findings = _worst_first(
        (
            *drift.findings(),
            *health_findings.findings(snapshot, workloads),
            *topology.poor_placements(snapshot, workloads, _advertised(snapshot)),
            *starts.findings(snapshot),
            *starts.on_wiped_instances(snapshot, config),
            *crashes.findings(snapshot),
            *waiting.findings(snapshot),
            *_breaker_open(snapshot),
            *_gate_failing(snapshot),
            *_config_invalid(snapshot),
            *_restart_pending(snapshot),
            *_evidence_missing(snapshot, workloads),
        )
    )
    return Assessment(
        snapshot,
        workloads,
        findings,
        drift.victims,
        verdict(findings),
        notes=tuple(_notes(snapshot, workloads, config)),
    )


def with_findings(assessment: Assessment, more: Iterable[Finding]) -> Assessment:
    """Adds findings that no snapshot can show, as only a running daemon can notice them."""
    findings = _worst_first((*assessment.findings, *more))
    return replace(assessment, findings=findings, verdict=verdict(findings))


def _worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (-SEVERITY_RANK[f.severity], f.code, f.task)))


def verdict(findings: Sequence[Finding]) -> Verdict:
    """Sums findings up as `ok`, `drift`, or `unknown` if evidence is missing and nothing else.

    Findings of severity `info` do not count.
    """
    codes = {finding.code for finding in findings if finding.severity != "info"}
    if codes - {"evidence-missing"}:
        return "drift"
    return "unknown" if codes else "ok"


def _advertised(snapshot: Snapshot) -> list[str]:
    resources = snapshot.engine.resources if snapshot.engine else ()
    return offer.gpus_in(resources, [gpu.uuid for gpu in snapshot.gpus])


def _restart_pending(snapshot: Snapshot) -> Iterator[Finding]:
    change = pending.pending_restart(snapshot)
    if not change:
        return
    commands = "`swarm-gpu-agent sync --restart-docker`"
    if pending.awaits_unit_reload(snapshot):
        commands = f"{pending.RELOAD_THE_UNIT}, and {commands}"
    yield new_finding(
        "restart-pending",
        subject="dockerd",
        message=f"dockerd's config has changed since it started: it {change}.",
        fix=f"A restart stops every container, so drain the node first. Then run {commands}.",
    )


def _config_invalid(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.config_problem:
        yield new_finding(
            "config-invalid",
            subject="config",
            message=f"The last good config is in force, not the file. {snapshot.config_problem}",
        )


def _evidence_missing(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[Finding]:
    exempt = {workload.container.id for workload in workloads if workload.exempt}
    failures = [
        *snapshot.gaps,
        *(failure for w in workloads for failure in _blind_spots(w, snapshot)),
    ]
    given_up = health.lost_and_cordoned(snapshot)
    failures = [
        failure
        for failure in failures
        if failure.container not in exempt and not failure.is_only_about(given_up)
    ]
    if snapshot.inventory_problem:
        failures.append(_inventory_failure(snapshot.inventory_problem))
    for source in dict.fromkeys(failure.source for failure in failures):
        of_source = [failure for failure in failures if failure.source == source]
        message = " ".join(dict.fromkeys(failure.cause for failure in of_source))
        fix = " ".join(dict.fromkeys(failure.fix for failure in of_source))
        finding = new_finding("evidence-missing", source, message, fix)
        if source == "nvml" and snapshot.driver_mismatch:
            message = f"No new GPU container can start, though running jobs go on. {message}"
            finding = replace(
                finding, severity="critical", message=message, cause=DRIVER_MISMATCH.code
            )
        yield finding


def _inventory_failure(problem: str) -> SourceFailure:
    cause = (
        f"The gate's inventory {problem}, so tasks get Swarm's pick unchecked, even a GPU that is "
        "held or faulty, and leases fail."
    )
    return SourceFailure("state", cause, "Run `swarm-gpu-agent sync`, or start the daemon.")


def _blind_spots(workload: Workload, snapshot: Snapshot) -> Iterator[SourceFailure]:
    container = workload.container
    if not _was_not_asked(workload, snapshot) or _has_its_nodes(workload, snapshot):
        return
    if container.state == "paused":
        why, step = "is paused", "Unpause it"
    else:
        why, step = "could not be asked, as it is at its CPU limit", "Raise that limit"
    cause = f"{container.title} {why}, and its device nodes are not those assigned."
    if snapshot.gpus_complete:
        yield SourceFailure("access", cause, f"{step}, so that it can be checked.", container.id)


def _was_not_asked(workload: Workload, snapshot: Snapshot) -> bool:
    """Tells whether its cgroup was not probed, and no source failure says so already."""
    container, access = workload.container, workload.container.access
    if access is None or access.allowed is not None or not workload.assigned:
        return False
    return container.state == "paused" or all(
        failure.container != container.id for failure in snapshot.gaps
    )


def _has_its_nodes(workload: Workload, snapshot: Snapshot) -> bool:
    """Tells whether the device nodes in its /dev are those assigned.

    They can be seen without probing its cgroup. Where they are the right ones, nothing is amiss.
    """
    access = workload.container.access
    visible = set(snapshot.gpus_behind(access.visible if access else ()))
    return bool(visible) if snapshot.wsl else visible == set(workload.assigned or ())


def _notes(snapshot: Snapshot, workloads: Sequence[Workload], config: Config) -> Iterator[str]:
    for path in snapshot.unsaved:
        yield f"{path} cannot be written, so what it should hold lasts only until a reboot."
    if no_gpu.has_none(snapshot):
        yield no_gpu.NOTE
        return
    for workload in workloads:
        is_throttled = workload.container.state == "running" and _was_not_asked(workload, snapshot)
        if is_throttled and _has_its_nodes(workload, snapshot):
            yield (
                f"The reach of {workload.container.title} is not checked while it is at its CPU "
                "limit; its device nodes are those assigned."
            )
    yield from starts.notes(snapshot)
    yield from crashes.notes(snapshot)
    yield from health_findings.notes(snapshot)
    if snapshot.wsl:
        yield USE_NOT_OBSERVABLE
    if not snapshot.xids_watched and all(
        failure.source != "kernel-log" for failure in snapshot.gaps
    ):
        yield f"Xids are not watched, as this system has no {config.paths.kernel_log}."
    if config.respond.action == "dry-run":
        yield "respond.action is dry-run, so restarts are only logged."
    yield from _gate_notes(snapshot, config)
    if snapshot.configured is None:
        return
    booting = snapshot.engine is None
    listed, kind, counted = snapshot.configured, snapshot.kind, snapshot.counted
    wanted = offer.wanted(listed, kind, snapshot.reading, config, booting, counted=counted)
    if offer.difference(listed, wanted.resources, kind, counted):
        yield "dockerd's config does not match these GPUs. See `swarm-gpu-agent sync --dry-run`."


def _gate_notes(snapshot: Snapshot, config: Config) -> Iterator[str]:
    if gate_choice.is_wanted(snapshot, config):
        if snapshot.engine is not None and not gate_is_on(snapshot):
            yield "The gate is enabled, but dockerd does not use it. Run `swarm-gpu-agent sync`."
        return
    if why := gate_choice.why_off(snapshot, config):
        yield why
    if config.gpus.lease:
        yield "gpus.lease is set, but without the gate GPU_LEASE has no effect."


def _gate_failing(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.gate_failed:
        yield new_finding(
            "gate-failing",
            subject="node",
            message="The gate's Python has failed. A task gets Swarm's pick if that is plainly "
            "free, and any other container that asks for a GPU is refused.",
        )


def _breaker_open(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.ledger is not None and (breaker := snapshot.ledger.breaker):
        yield new_finding(
            "breaker-open",
            subject="node",
            message=f"The replacement of {breaker.task} drifted again, so restarts have stopped.",
        )
