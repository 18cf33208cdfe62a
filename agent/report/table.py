"""The `status` screen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from agent.model.judged import Assessment, Decision, Finding, Workload
from agent.model.seen import Gpu
from agent.phrases import counted, gpu_numbers, short_uuid
from agent.report.remarks import remarks_on
from agent.report.screen import STYLES, labelled, show, text

_NOT_OBSERVABLE = "n/a"


def print_status(
    assessment: Assessment, stream: TextIO | None = None, decisions: Sequence[Decision] = ()
) -> None:
    show(_blocks(assessment, decisions), stream)


def _blocks(assessment: Assessment, decisions: Sequence[Decision]) -> Iterator[RenderableType]:
    yield _headline(assessment)
    if assessment.snapshot.gpus:
        yield _gpu_table(assessment)
    if workloads := [workload for workload in assessment.workloads if _concerns_gpus(workload)]:
        yield _container_table(workloads, assessment)
    if assessment.findings:
        yield _finding_list(assessment.findings)
    if remarks := list(remarks_on(assessment, decisions)):
        yield labelled((text(label, "bold"), text(words)) for label, words in remarks)


def _headline(assessment: Assessment) -> Text:
    severities = Counter(finding.severity for finding in assessment.findings)
    summary = {
        "ok": "no drift",
        "unknown": "some evidence is missing",
        "drift": ", ".join(
            counted(count, severity) if severity == "warning" else f"{count} {severity}"
            for severity, count in severities.items()
        ),
    }[assessment.verdict]
    return Text.assemble(
        text(f"{assessment.snapshot.node}: ", "bold"),
        text(assessment.verdict.upper(), STYLES[assessment.verdict]),
        f" ({summary})",
    )


def _gpu_table(assessment: Assessment) -> Table:
    table = _table("GPU", "UUID", "MODEL", "ASSIGNED TO", "USED BY")
    for gpu in assessment.snapshot.gpus:
        holders = [
            w.container.title for w in assessment.workloads if gpu.uuid in (w.assigned or ())
        ]
        table.add_row(
            gpu.number,
            text(short_uuid(gpu.uuid)),
            text(gpu.name.removeprefix("NVIDIA ")),
            text("?" if assessment.snapshot.containers is None else ", ".join(holders) or "-"),
            _users(gpu, assessment),
        )
    return table


def _users(gpu: Gpu, assessment: Assessment) -> Text:
    snapshot = assessment.snapshot
    if snapshot.wsl:
        return text(_NOT_OBSERVABLE, "dim")
    if gpu.mig_enabled:
        return text("no MIG instances", "dim")
    if gpu.uuid not in snapshot.use_known:
        return text("?")
    offending = {pid for f in assessment.findings if gpu.uuid in f.gpus for pid in f.pids}
    users: dict[str, bool] = {}
    for use in snapshot.uses:
        if use.gpu == gpu.uuid:
            owner = assessment.workload(use.container)
            place = " (process)" if snapshot.containers is None else " (host)"
            name = owner.container.title if owner else use.process + place
            users[name] = users.get(name, False) or use.pid in offending
    cells = [
        text(f"{name} (!)", STYLES["critical"]) if offends else text(name)
        for name, offends in users.items()
    ]
    return Text(", ").join(cells) or text("idle", "dim")


def _concerns_gpus(workload: Workload) -> bool:
    return workload.assigned != () or bool(workload.reachable or workload.seen_on)


def _container_table(workloads: Sequence[Workload], assessment: Assessment) -> Table:
    table = _table("CONTAINER", "ID", "ASSIGNED", "REACHES", "USES", "STATE")
    gpus, wsl = assessment.snapshot.gpus, assessment.snapshot.wsl
    for workload in sorted(workloads, key=lambda workload: workload.container.title):
        table.add_row(
            text(workload.container.title),
            text(workload.container.id[:12]),
            _numbers(workload.assigned, gpus),
            _numbers(workload.reachable, gpus),
            text(_NOT_OBSERVABLE, "dim") if wsl else _numbers(workload.used, gpus),
            _state(workload, assessment),
        )
    return table


def _numbers(uuids: Sequence[str] | None, gpus: Sequence[Gpu]) -> Text:
    if uuids is None:
        return text("?")
    numbers = gpu_numbers(uuids, gpus)
    if len(numbers) > 3 and numbers == [gpu.number for gpu in gpus]:
        return text("all")
    return text(",".join(numbers) or "-")


def _state(workload: Workload, assessment: Assessment) -> Text:
    container, assigned = workload.container, set(workload.assigned or ())
    words = [
        text(f.code.upper() if f.severity == "critical" else f.code, STYLES[f.severity])
        for f in assessment.findings
        if f.container == container.id
        or (f.code in ("double-booked", "gpu-fault") and assigned.intersection(f.gpus))
    ]
    if container.id in assessment.victims:
        words.insert(0, text("VICTIM", "bold magenta"))
    if workload.exempt:
        words.append(text("exempt", "dim"))
    if workload.is_monitor:
        words.append(text("monitor", "dim"))
    if container.state != "running":
        words.append(text(container.state, "dim"))
    if words:
        return Text(", ").join(words)
    use_is_missing = workload.used is None and not assessment.snapshot.wsl
    if None in (workload.assigned, workload.reachable) or use_is_missing:
        return text("unknown", STYLES["unknown"])
    return text("ok", STYLES["ok"]) if workload.assigned else text("no reservation", "dim")


def _finding_list(findings: Sequence[Finding]) -> Table:
    """Findings that share a next step stand together, above that step."""
    rows = []
    for fix in dict.fromkeys(finding.fix for finding in findings):
        rows += [
            (text(finding.code, STYLES[finding.severity]), text(finding.message))
            for finding in findings
            if finding.fix == fix
        ]
        rows += [(text("  next step", "bold"), text(fix)), (Text(), Text())]
    return labelled(rows[:-1])


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, overflow="fold")
    return table
