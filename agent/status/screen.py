"""Draws the `status` screen from the document alone, so that it is the same from any source."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from agent.model.phrases import counted
from agent.model.verdict import verdict_word
from agent.status.tables import Trends, container_table, count_states, faint, gpu_table
from agent.util.screen import STYLES, console_for, labelled, render, text

if TYPE_CHECKING:
    from agent.model.documents import FindingJson
    from agent.status.records import Status

_BRIEF_FINDINGS = 4


def draw_status(status: Status, stream: TextIO | None = None) -> None:
    """Prints the screen, and repeats the verdict below it if it is too high for the terminal."""
    stream = stream or sys.stdout
    console = console_for(stream)
    lines = render(status_blocks(status, console.width), console)
    if stream.isatty() and len(lines) >= console.height:  # the verdict has scrolled out of sight
        lines += ["", *render([_headline(status)], console)]
    print("\n".join(lines), file=stream, flush=True)


def status_blocks(
    status: Status, width: int, trends: Trends | None = None, *, brief: bool = False
) -> Iterator[RenderableType]:
    """Yields the screen's blocks, with what is wrong first.

    `brief` gives a finding one line, to leave room for the rest.
    """
    yield _headline(status)
    if findings := status["findings"]:
        yield _brief_findings(findings) if brief else _findings(findings)
    if status["gpus"]:
        yield gpu_table(status, width, trends)
    if containers := container_table(status, width):
        yield containers
    if remarks := status["remarks"]:
        yield labelled((text(each["label"], "bold"), text(each["text"])) for each in remarks)


def _headline(status: Status) -> Text:
    verdict = status["verdict"]
    severities = Counter(finding["severity"] for finding in status["findings"])
    summary = {
        "ok": "no drift",
        "unknown": "some evidence is missing",
        "drift": ", ".join(
            counted(count, severity) if severity == "warning" else f"{count} {severity}"
            for severity, count in severities.items()
        ),
    }[verdict]
    word = verdict_word(verdict, status["findings"])
    return Text.assemble(
        text(f"{status['node']}: ", "bold"),
        text(word.upper(), STYLES[word]),
        f" ({summary})",
        text(f"   {count_states(status)}" if status["gpus"] else ""),
    )


def _findings(findings: Sequence[FindingJson]) -> Table:
    """Lists the findings, with those that share a next step together above that step."""
    rows = []
    for fix in dict.fromkeys(finding["fix"] for finding in findings):
        rows += [(_code(each), text(each["message"])) for each in findings if each["fix"] == fix]
        rows += [(text("  next step", "bold"), text(fix)), (Text(), Text())]
    return labelled(rows[:-1])


def _brief_findings(findings: Sequence[FindingJson]) -> Group:
    lines = [
        Text.assemble(_code(each), "  ", text(each["message"]), no_wrap=True, overflow="ellipsis")
        for each in findings[:_BRIEF_FINDINGS]
    ]
    if more := len(findings) - len(lines):
        lines.append(faint(f"and {more} more"))
    return Group(*lines)


def _code(finding: FindingJson) -> Text:
    return text(finding["code"], STYLES[finding["severity"]])
