"""Draws the `doctor` screen."""

from collections.abc import Collection, Iterator
from typing import TextIO

from rich.console import Group, RenderableType
from rich.text import Text

from agent.model.diagnosis import Diagnosis, Remedy
from agent.model.phrases import counted, listing
from agent.util.screen import STYLES, labelled, show, text

_RESTART_NEEDS = {
    "restart": "Needs a dockerd restart.",
    "reload": "Needs no dockerd restart, only a reload.",
    "": "Needs no dockerd restart.",
}


def print_diagnosis(diagnosis: Diagnosis, stream: TextIO | None = None) -> None:
    """Prints the verdict, each fault, the numbered steps that fix them, and any notes."""
    show(_blocks(diagnosis), stream)


def _blocks(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    verdict = diagnosis.verdict
    headline = {
        "ok": "OK (nothing is wrong with its set-up)",
        "unknown": "UNKNOWN (some evidence is missing)",
        "faults": counted(len(diagnosis.faults), "FAULT").upper(),
    }[verdict]
    yield Text.assemble(text(f"{diagnosis.node}: ", "bold"), text(headline, STYLES[verdict]))
    for fault in diagnosis.faults:
        rows = [("what", fault.message), ("effect", fault.effect)]
        if fault.places:
            rows.insert(0, ("where", listing(fault.places, most=3)))
        if numbers := diagnosis.steps_for(fault):
            rows.append(("fix", f"{_name_steps(numbers).capitalize()}."))
        details = labelled((text(f"  {label}", "dim"), text(words)) for label, words in rows)
        yield Group(text(fault.code, STYLES[fault.severity]), details)
    if diagnosis.steps:
        numbered = enumerate(diagnosis.steps, start=1)
        steps = labelled((text(f"  {number}.", "bold"), _step(step)) for number, step in numbered)
        yield Group(text("Fix it in this order", "bold"), steps)
    notes = list(diagnosis.notes)
    if automatic := [n for n, step in enumerate(diagnosis.steps, start=1) if step.is_automatic]:
        notes.insert(0, f"`swarm-gpu-agent doctor --fix` does {_name_steps(automatic)}.")
    if notes:
        yield labelled((text("note", "bold"), text(note)) for note in notes)


def _name_steps(numbers: Collection[int]) -> str:
    return f"{'steps' if len(numbers) > 1 else 'step'} {listing(numbers)}"


def _step(step: Remedy) -> Text:
    needs = _RESTART_NEEDS[step.needs]
    if step.kind == "apply":
        needs = "" if step.needs == "restart" else "That restarts nothing."
    wait = step.wait
    if step.by_hand and not wait:
        wait = "--fix leaves this to you."
    lines = (text(step.text), text(wait, "yellow"), text(needs, "dim"), text(step.otherwise))
    return Text("\n").join(line for line in lines if line)
