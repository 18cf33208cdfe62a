"""Where the holds of `history --json` disagree with the truth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from soak.swarm.truth import Hold, Run, SiteTruth, Span
from soak.verdict import Problem

MISSING = "Holds missing from the history"
INVENTED = "Holds invented, or booked twice"
WRONG = "Holds with a wrong time or service"
CHECKS = (MISSING, INVENTED, WRONG)
_ROUNDING = 0.01


def judge(truth: SiteTruth, holds: Iterable[Hold], tolerance: float) -> Iterator[Problem]:
    booked: dict[tuple[str, str], list[Hold]] = defaultdict(list)
    for hold in holds:
        booked[hold.container, hold.gpu].append(hold)
    for run in truth.runs:
        is_recorded = any((run.id, gpu) in booked for gpu in run.assigned)
        lived = watched(run.since, run.until, truth.blackouts)
        for gpu in sorted(run.assigned):
            own = booked.pop((run.id, gpu), [])
            if len(own) > 1:
                yield INVENTED, f"{run.name} holds {gpu} {len(own)} times"
            elif own:
                yield from (
                    (WRONG, f"{run.name}: {f}") for f in _flaws(own[0], run, truth, tolerance)
                )
            elif is_recorded or run.was_awaited or lived > tolerance:
                yield MISSING, f"{run.name} held {gpu} for {run.until - run.since:.1f} s"
    for container, gpu in booked:
        yield INVENTED, f"{container[:12]} never held {gpu}"


def watched(since: float, until: float, blackouts: Sequence[Span]) -> float:
    """The seconds of that time in which the agent could see the node."""
    dark = sum(max(0, min(until, each.until) - max(since, each.since)) for each in blackouts)
    return max(0, until - since - dark)


def end_error(hold: Hold, run: Run, blackouts: Sequence[Span]) -> float:
    """How far its end lies outside the time from the job's last act to Docker's `die`."""
    assert hold.end is not None
    return max(watched(hold.end, run.until, blackouts), watched(run.died, hold.end, blackouts))


def _flaws(hold: Hold, run: Run, truth: SiteTruth, tolerance: float) -> Iterator[str]:
    if hold.service != (run.order.name if run.is_task else ""):
        yield f"it is charged to {hold.service!r}"
    if not run.created - _ROUNDING <= hold.start <= run.started + _ROUNDING:
        yield f"its start is {hold.start - run.started:+.2f} s from Docker's"
    if hold.end is None:
        yield "it has no end"
        return
    if end_error(hold, run, truth.blackouts) > tolerance:
        yield f"its end is {hold.end - run.until:+.2f} s from the job's"
    # Hours count from the agent's first sight of it.
    least = watched(run.started, hold.end, truth.blackouts) - tolerance
    if not least <= hold.held <= hold.end - hold.start + _ROUNDING:
        yield f"it counts {hold.held:.2f} s of {hold.end - hold.start:.2f} s"
