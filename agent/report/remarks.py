"""The lines under the findings in `status`: the pause, what restarts will do, what they did."""

from collections.abc import Iterator, Sequence

from agent.durations import format_duration
from agent.model import Assessment, Decision

_RECENT_ACTIONS = 5
_OUTCOMES = {
    "pending": "its replacement is not yet verified",
    "healthy": "its replacement is healthy",
    "drifted": "its replacement drifted again",
    "not-seen": "no replacement came to this node",
    "failed": "Docker failed to do it",
}


def remarks_on(assessment: Assessment, decisions: Sequence[Decision]) -> Iterator[tuple[str, str]]:
    """Each is a label and a sentence."""
    snapshot = assessment.snapshot
    now = snapshot.taken_at
    if pause := snapshot.pause:
        end = f"for another {format_duration(pause.until - now)}" if pause.until else "until resume"
        yield "paused", f"The daemon restarts nothing and keeps NVML closed, {end}."
    for decision in decisions:
        yield "restart", f"{decision.finding.task} {_prospect(decision)}"
    for action in snapshot.ledger.actions[-_RECENT_ACTIONS:] if snapshot.ledger else ():
        done = f"{'killed' if action.service else 'restarted'} {action.task} for {action.code}"
        ago = format_duration(max(1, now - action.at))
        yield "action", f"{ago} ago, {done}; {_OUTCOMES[action.outcome]}."
    for note in assessment.notes:
        yield "note", note


def _prospect(decision: Decision) -> str:
    if decision.until_fixed:
        return "is due to be replaced as soon as the node is fixed."
    if decision.step == "hold":
        return f"is left alone. {decision.reason}"
    return "is due to be replaced if this lasts."
