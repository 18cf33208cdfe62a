"""Prints the result of `stack check`, from its document.

The lines are plain and never wrapped, so that editors can follow them and YAML can be copied.
"""

from collections import Counter

from agent.model.documents import Document
from agent.model.phrases import counted, listing
from agent.util.say import say


def print_stack(document: Document) -> None:
    """Prints each finding, then a summary and what was not checked."""
    findings = [*document["findings"], *document["other_findings"]]
    for finding in findings:
        _print_finding(finding)
    say(_summary(document, findings))
    if (swarm := document["swarm"]) and swarm["stack"]:
        say(f"Taken for the deployed stack {swarm['stack']}, whose tasks are not counted.")
    say("Not checked:")
    for entry in document["not_checked"]:
        say(f"  - {entry}")


def _print_finding(finding: Document) -> None:
    service = f" in {finding['service']}" if finding["service"] else ""
    say(f"{finding['file']}:{finding['line']}: {finding['severity']}: {finding['code']}{service}")
    say(f"  {finding['message']}")
    say(f"  Fix: {finding['fix'].removesuffix(finding['lines']).rstrip()}")
    for line in finding["lines"].splitlines():
        say(f"    {line}")  # as deep as a service's keys stand in most files
    say("")


def _summary(document: Document, findings: list[Document]) -> str:
    checked = f"Checked {counted(len(document['services']), 'service')}"
    if swarm := document["swarm"]:
        checked += f" against a swarm of {counted(swarm['nodes'], 'node')}"
    counter = Counter("note" if each["severity"] == "info" else "fault" for each in findings)
    counts = [counted(counter[noun], noun) for noun in ("fault", "note") if counter[noun]]
    return f"{checked}: {listing(counts) or 'nothing found'}."
