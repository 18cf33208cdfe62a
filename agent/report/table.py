"""The `status` screen. It must survive a paste into a chat, so colour never carries meaning."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from agent.encoding import printable
from agent.model import Assessment, Decision, Finding, Gpu, Workload
from agent.phrases import counted, gpu_numbers, short_uuid
from agent.report.remarks import remarks_on

WIDTH = 100
_NOT_OBSERVABLE = "n/a"
_STYLES = {
    "critical": "bold red",
    "warning": "yellow",
    "info": "cyan",
    "drift": "bold red",
    "unknown": "bold yellow",
    "ok": "green",
}


def print_status(
    assessment: Assessment, stream: TextIO | None = None, decisions: Sequence[Decision] = ()
) -> None:
    stream = stream or sys.stdout
    coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    console = Console(file=stream, color_system="auto" if coloured else None)
    console.width = min(console.width, WIDTH) if stream.isatty() else WIDTH
    with console.capture() as capture:
        for block in _blocks(assessment, decisions):
            console.print(block)
            console.print()
    lines = (line.rstrip() for line in capture.get().rstrip().split("\n"))
    print("\n".join(lines), file=stream, flush=True)


def _blocks(assessment: Assessment, decisions: Sequence[Decision]) -> Iterator[RenderableType]:
    yield _headline(assessment)
    if assessment.snapshot.gpus:
        yield _gpu_table(assessment)
    if workloads := [workload for workload in assessment.workloads if _concerns_gpus(workload)]:
        yield _container_table(workloads, assessment)
    if assessment.findings:
        yield _finding_list(assessment.findings)
    if remarks := list(remarks_on(assessment, decisions)):
        yield _labelled((_text(label, "bold"), _text(text)) for label, text in remarks)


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
        _text(f"{assessment.snapshot.node}: ", "bold"),
        _text(assessment.verdict.upper(), _STYLES[assessment.verdict]),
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
            _text(short_uuid(gpu.uuid)),
            _text(gpu.name.removeprefix("NVIDIA ")),
            _text("?" if assessment.snapshot.containers is None else ", ".join(holders) or "-"),
            _users(gpu, assessment),
        )
    return table


def _users(gpu: Gpu, assessment: Assessment) -> Text:
    snapshot = assessment.snapshot
    if snapshot.wsl:
        return _text(_NOT_OBSERVABLE, "dim")
    if gpu.mig_enabled:
        return _text("no MIG instances", "dim")
    if gpu.uuid not in snapshot.use_known:
        return _text("?")
    offending = {pid for f in assessment.findings if gpu.uuid in f.gpus for pid in f.pids}
    users: dict[str, bool] = {}
    for use in snapshot.uses:
        if use.gpu == gpu.uuid:
            owner = assessment.workload(use.container)
            place = " (process)" if snapshot.containers is None else " (host)"
            name = owner.container.title if owner else use.process + place
            users[name] = users.get(name, False) or use.pid in offending
    cells = [
        _text(f"{name} (!)", _STYLES["critical"]) if offends else _text(name)
        for name, offends in users.items()
    ]
    return Text(", ").join(cells) or _text("idle", "dim")


def _concerns_gpus(workload: Workload) -> bool:
    return workload.assigned != () or bool(workload.reachable or workload.seen_on)


def _container_table(workloads: Sequence[Workload], assessment: Assessment) -> Table:
    table = _table("CONTAINER", "ID", "ASSIGNED", "REACHES", "USES", "STATE")
    gpus, wsl = assessment.snapshot.gpus, assessment.snapshot.wsl
    for workload in sorted(workloads, key=lambda workload: workload.container.title):
        table.add_row(
            _text(workload.container.title),
            _text(workload.container.id[:12]),
            _numbers(workload.assigned, gpus),
            _numbers(workload.reachable, gpus),
            _text(_NOT_OBSERVABLE, "dim") if wsl else _numbers(workload.used, gpus),
            _state(workload, assessment),
        )
    return table


def _numbers(uuids: Sequence[str] | None, gpus: Sequence[Gpu]) -> Text:
    if uuids is None:
        return _text("?")
    numbers = gpu_numbers(uuids, gpus)
    if len(numbers) > 3 and numbers == [gpu.number for gpu in gpus]:
        return _text("all")
    return _text(",".join(numbers) or "-")


def _state(workload: Workload, assessment: Assessment) -> Text:
    container, assigned = workload.container, set(workload.assigned or ())
    words = [
        _text(f.code.upper() if f.severity == "critical" else f.code, _STYLES[f.severity])
        for f in assessment.findings
        if f.container == container.id
        or (f.code in ("double-booked", "gpu-fault") and assigned.intersection(f.gpus))
    ]
    if container.id in assessment.victims:
        words.insert(0, _text("VICTIM", "bold magenta"))
    if workload.exempt:
        words.append(_text("exempt", "dim"))
    if workload.is_monitor:
        words.append(_text("monitor", "dim"))
    if container.state != "running":
        words.append(_text(container.state, "dim"))
    if words:
        return Text(", ").join(words)
    use_is_missing = workload.used is None and not assessment.snapshot.wsl
    if None in (workload.assigned, workload.reachable) or use_is_missing:
        return _text("unknown", _STYLES["unknown"])
    return _text("ok", _STYLES["ok"]) if workload.assigned else _text("no reservation", "dim")


def _finding_list(findings: Sequence[Finding]) -> Table:
    """Findings that share a next step stand together, above that step."""
    rows = []
    for fix in dict.fromkeys(finding.fix for finding in findings):
        rows += [
            (_text(finding.code, _STYLES[finding.severity]), _text(finding.message))
            for finding in findings
            if finding.fix == fix
        ]
        rows += [(_text("  next step", "bold"), _text(fix)), (Text(), Text())]
    return _labelled(rows[:-1])


def _labelled(rows: Iterable[tuple[Text, Text]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def _text(text: str, style: str = "") -> Text:
    """Unlike a plain string, a Text is never read as markup."""
    return Text(printable(text), style)
