"""Builds the output of `doctor --json`. Keys may be added here, never renamed or removed."""

from typing import Any

from agent.model.diagnosis import Diagnosis, Fault, Remedy

_SCHEMA = 1


def diagnosis_document(diagnosis: Diagnosis) -> dict[str, Any]:
    """Returns the verdict, the faults and the numbered steps, ready for JSON."""
    return {
        "schema": _SCHEMA,
        "verdict": diagnosis.verdict,
        "node": diagnosis.node,
        "trial": diagnosis.trial,
        "cuda": diagnosis.cuda,
        "findings": [fault_document(fault, diagnosis) for fault in diagnosis.faults],
        "steps": [
            {
                "number": number,
                "action": step.kind,
                "text": _in_full(step),
                "needs_restart": step.needs == "restart",
                "automatic": step.is_automatic,
                "wait": step.wait,
            }
            for number, step in enumerate(diagnosis.steps, start=1)
        ],
        "notes": list(diagnosis.notes),
    }


def fault_document(fault: Fault, diagnosis: Diagnosis) -> dict[str, Any]:
    """Returns one fault, with its first location and the steps that fix it, ready for JSON."""
    steps = diagnosis.steps_for(fault)
    return {
        "code": fault.code,
        "severity": fault.severity,
        "message": fault.message,
        "effect": fault.effect,
        "file": fault.places[0].file if fault.places else "",
        "line": fault.places[0].line if fault.places else None,
        "fix": " ".join(map(_in_full, steps.values())),
        "needs_restart": any(step.needs == "restart" for step in steps.values()),
        "steps": list(steps),
    }


def _in_full(step: Remedy) -> str:
    return f"{step.text} {step.otherwise}".rstrip()
