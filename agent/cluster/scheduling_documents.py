"""Builds the JSON of `cluster why` and `place`. Keys may be added, never renamed or removed."""

from collections.abc import Sequence
from typing import Any

from agent.cluster.records import Service, Swarm, Task
from agent.cluster.scheduling_records import AwaitTask, Explanation, MoveStep, Pin, Place, Ranking
from agent.model.documents import SCHEMA, timestamp
from agent.model.plan import Refuse
from agent.util.durations import format_duration


def why_document(
    service: Service, swarm: Swarm, explanation: Explanation, waiting: Sequence[Task]
) -> dict[str, Any]:
    """Returns what `cluster why --json` prints: the explanation, and the tasks that wait."""
    return {
        "schema": SCHEMA,
        "time": timestamp(swarm.taken_at),
        "service": service.name,
        **_explanation(explanation),
        "waiting": [{"task": task.name, "since": timestamp(task.created_at)} for task in waiting],
    }


def place_document(
    ranking: Ranking, service: Service | None = None, steps: Sequence[MoveStep] = ()
) -> dict[str, Any]:
    """Returns what `cluster place --json` prints: the ranked nodes, and any move or refusal."""
    refusals = [{"cause": s.cause, "fix": s.fix} for s in steps if isinstance(s, Refuse)]
    return {
        "schema": SCHEMA,
        "service": service.name if service else "",
        "count": ranking.count,
        "nodes": [_place(place) for place in ranking.places],
        "notes": list(ranking.notes),
        "why_none": _explanation(ranking.why_none) if ranking.why_none else {},
        "steps": [describe(step) for step in steps if not isinstance(step, Refuse)],
        "refusal": refusals[0] if refusals else {},
    }


def describe(step: MoveStep) -> str:
    """Says what a step does, in words that follow "Would". Dry and real runs say the same."""
    if isinstance(step, Refuse):
        return f"refuse: {step.cause} {step.fix}"
    if isinstance(step, Pin):
        effect = f", which stops {step.stops}" if step.stops else ""
        return f"add the constraint {step.constraint} to {step.service.name}{effect}"
    if isinstance(step, AwaitTask):
        return f"wait up to {format_duration(step.timeout)} for it to run on {step.node.hostname}"
    return "take the constraint off, which restarts no running task"


def _explanation(explanation: Explanation) -> dict[str, Any]:
    return {"reason": explanation.reason, "message": explanation.message, "fix": explanation.fix}


def _place(place: Place) -> dict[str, Any]:
    return {
        "id": place.node.id,
        "hostname": place.node.hostname,
        "kind": place.kind,
        "gpus": None if place.gpus is None else list(place.gpus),
        "numbers": None if place.numbers is None else list(place.numbers),
        "model": place.model,
        "links": None if place.links is None else ", ".join(place.links),
        "left_free": place.left_free,
        "current": place.is_current,
        "constraint": place.constraint,
    }
