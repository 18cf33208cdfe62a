"""Judges what became of each order. Pure, so that tests can show that it objects.

Whatever went wrong gets a remark, which is a violation unless it is one of the allowances.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from soak.swarm import truth
from soak.swarm.truth import BATCH, JOB, SERVER, Facts, Order, Run, Span, Task, time_outside

REFUSED = "Refused for good"
STUCK = "Never finished"
RUN_TWICE = "Run twice"
KILLED = "Stopped or killed unasked"
BAD_GPU = "Given a bad GPU"
HELD_GPU = "Given a held GPU"
WRONG_COUNT = "Given too few or too many GPUs"
MISREPORTED = "Jobs with a false ending"
UNWARNED = "Evicted without a warning"
FOR_PLACEHOLDER = "Evicted for the sake of a placeholder"
FALSE_FINDING = "False findings"
CRASH = "Crashes"
NO_RECOVERY = "Faults not recovered from"
HARNESS = "Steps that the harness could not take"
VIOLATIONS = (
    *(REFUSED, STUCK, RUN_TWICE, KILLED, BAD_GPU, HELD_GPU, WRONG_COUNT, MISREPORTED, UNWARNED),
    *(FOR_PLACEHOLDER, FALSE_FINDING, CRASH, NO_RECOVERY, HARNESS),
)

WARNED = "Evicted by Swarm, after the warning"
SUDDEN = "Evicted by Swarm, before the leader's next look"
NODE_DOWN = "Lost as Swarm called its node down"
DOCKERD_AWAY = "Lost as its dockerd restarted, or froze in mid-start"
MIXED_UP = "Lost as Swarm took one node for another"
RERUN = "A replicated-job that Swarm ran again"
UNREAD = "Given a bad GPU before the agent's next reading"
UNDER_WAY = "Starting already when its GPU went bad"
ALLOWANCES = (WARNED, SUDDEN, NODE_DOWN, DOCKERD_AWAY, MIXED_UP, RERUN, UNREAD, UNDER_WAY)

# How long a running agent has to learn of it: `health.interval`, and `verify.resync` for a risk.
# The gate reads cordons itself, and has the agent look for the others before each start.
_NOTICE = {truth.SICK: 30, truth.CORDONED: 0, truth.LOST: 0, truth.SQUATTED: 0}
_RISK_NOTICE = 15
_MISHAPS = {truth.RESTARTED: DOCKERD_AWAY, truth.CALLED_DOWN: NODE_DOWN}
_SHIM_GAVE_UP = "failed to start io pipe copy"  # containerd's waits 30 s for dockerd


class Remark(NamedTuple):
    kind: str
    order: str
    text: str


def judge(facts: Facts, slack: float, closed_before: float = math.inf) -> list[Remark]:
    """`slack` is how late a busy machine may be with what is due at a certain time."""
    orders = {name: each for name, each in facts.orders.items() if each.closed < closed_before}
    remarks = [each for each in _held_gpus(facts) if each.order in orders]
    outages = facts.spans(*_NOTICE)
    for order in orders.values():
        runs, tasks = facts.runs_of[order.name], facts.tasks_of[order.name]
        found = [
            *(each for run in runs for each in _judge_gpus(run, order, outages, facts, slack)),
            *(_judge_eviction(task, facts, slack) for task in tasks if _is_evicted(task, facts)),
            *_judge_course(order, runs, tasks, facts, slack),
        ]
        remarks += (Remark(kind, order.name, text) for kind, text in found)
    return remarks


def _name(run: Run) -> str:
    return f"part {run.part} ({run.container[:12]} on {run.node})"


def _held_gpus(facts: Facts) -> Iterator[Remark]:
    def last_sign_of_life(run: Run) -> float:
        if run.ended is not None:
            return run.ended
        is_over = facts.orders[run.order].closed < math.inf
        tasks = [task for task in facts.tasks_of[run.order] if task.container == run.container]
        is_alive = not is_over and all(task.end == math.inf for task in tasks)
        until = facts.killed.get(run.container, math.inf if is_alive else run.began)
        restarts = facts.spans(truth.RESTARTED, node=run.node)
        return min([until, *(each.since for each in restarts if each.until > run.began)])

    for runs in facts.runs_on.values():
        holders: list[tuple[Run, float]] = []
        for run in runs:
            holders = [(holder, until) for holder, until in holders if until > run.began]
            for holder, _ in holders:
                if both := sorted(holder.gpus & run.gpus):
                    text = f"{_name(run)} got {both}, which {holder.order}'s {_name(holder)} had"
                    yield Remark(HELD_GPU, run.order, text)
            holders.append((run, last_sign_of_life(run)))


def _judge_gpus(
    run: Run, order: Order, outages: list[Span], facts: Facts, slack: float
) -> Iterator[tuple[str, str]]:
    if len(run.gpus) != order.gpus:
        yield WRONG_COUNT, f"{_name(run)} asked for {order.gpus}, and got {sorted(run.gpus)}"
    for outage in outages:
        if outage.gpu in run.gpus and outage.node == run.node and outage.overlaps(*[run.began] * 2):
            age = run.began - outage.since
            text = f"{_name(run)} began on GPU {outage.gpu}, {outage.what} for {age:.1f} s"
            yield _weigh_outage(run, outage, facts, slack), text


def _weigh_outage(run: Run, outage: Span, facts: Facts, slack: float) -> str:
    """The gate chooses after Docker has created the container, and shortly before that begins."""
    stalls = facts.spans(truth.FROZEN, truth.RESTARTED, node=run.node)
    is_just_after = time_outside(stalls, outage.since, run.began) <= slack
    created = facts.created.get(run.container, -math.inf)
    if created <= outage.since and is_just_after:
        return UNDER_WAY
    if outage.what != truth.CORDONED:
        blind = stalls + facts.spans(truth.AGENT_DEAD, node=run.node)
        is_due_at_once = not _NOTICE[outage.what]
        could_not_look = any(span.overlaps(outage.since, run.began) for span in blind)
        watched = time_outside(blind, outage.since, run.began)
        if watched <= _NOTICE[outage.what] + slack and (could_not_look or not is_due_at_once):
            return UNREAD
    return HELD_GPU if outage.what == truth.SQUATTED else BAD_GPU


def rivals(task: Task, facts: Facts) -> list[Task]:
    """The tasks that Swarm counted against one of the same GPUs when it evicted this one."""
    return [
        other
        for other in facts.tasks_on[task.node]
        if other is not task and other.values & task.values
        if other.created <= task.changed <= other.counted_until
    ]


def _is_evicted(task: Task, facts: Facts) -> bool:
    """The queue stops a job by a constraint that no node meets, which can look like an eviction.

    That is the agent's act, and is judged as any other stop.
    """
    if not task.was_evicted:
        return False
    is_job = facts.orders[task.service].kind == JOB
    return not is_job or bool(rivals(task, facts)) or _is_on_a_mistaken_node(task, facts)


def _is_on_a_mistaken_node(task: Task, facts: Facts) -> bool:
    spans = facts.spans(truth.MISTAKEN, node=task.node)
    return any(span.overlaps(task.changed, task.changed) for span in spans)


def _judge_eviction(task: Task, facts: Facts, slack: float) -> tuple[str, str]:
    others, at = rivals(task, facts), task.changed
    text = f"slot {task.slot} ({task.id} on {task.node})"
    if _is_on_a_mistaken_node(task, facts):
        return MIXED_UP, text
    if not others:
        return UNWARNED, f"{text} shared its GPUs with no other task"
    text += f" shared a GPU with {', '.join(sorted({other.service for other in others}))}"
    if all(other.is_placeholder for other in others) and _has_cost_work(task, facts):
        return FOR_PLACEHOLDER, text
    # A warning goes with its agent's death or lead, and the next one needs time to look.
    gaps = facts.spans(truth.ELECTION, truth.LEADER_DEAD)
    services = {task.service, *(other.service for other in others)}
    for warning in facts.warnings:
        if warning.what in services and warning.since <= at:
            has_lapsed = any(gap.overlaps(warning.until, warning.until) for gap in gaps)
            lapse = time_outside(gaps, warning.until, at)
            if at <= warning.until or (has_lapsed and lapse <= _RISK_NOTICE + slack):
                return WARNED, text
    since = max(task.booked, min(other.booked for other in others))
    kind = SUDDEN if _longest_look(gaps, since, at) <= _RISK_NOTICE + slack else UNWARNED
    return kind, f"{text} for {max(0, at - since):.0f} s"


def _has_cost_work(evicted: Task, facts: Facts) -> bool:
    """Not if the task had done its work, or if the queue gave its job another try."""
    runs, tasks = facts.runs_of[evicted.service], facts.tasks_of[evicted.service]
    was_done = any(run.is_done for run in runs if run.container == evicted.container)
    return not was_done and all(task.attempt <= evicted.attempt for task in tasks)


def _longest_look(gaps: list[Span], since: float, until: float) -> float:
    """The longest stretch of that time in which one agent led throughout."""
    longest = 0.0
    for gap in sorted(gaps, key=lambda each: each.since):
        if gap.overlaps(since, until):
            longest, since = max(longest, gap.since - since), gap.until
    return max(longest, until - since)


def _mishap(task: Task, facts: Facts) -> str:
    """Names what Swarm or Docker did to a task, if anything."""
    if _is_evicted(task, facts):
        return WARNED  # or not; that has a remark of its own
    mishaps = _MISHAPS | ({truth.FROZEN: DOCKERD_AWAY} if _SHIM_GAVE_UP in task.error else {})
    spans = facts.spans(*mishaps, node=task.node)
    return next((mishaps[s.what] for s in spans if s.overlaps(task.created, task.end)), "")


def _judge_course(
    order: Order, runs: list[Run], tasks: list[Task], facts: Facts, slack: float
) -> Iterator[tuple[str, str]]:
    if order.is_stuck:
        yield STUCK, f"{sum(run.is_done for run in runs)} of {order.parts} parts were done"
        return
    of_part: dict[int, list[Run]] = defaultdict(list)
    for run in runs:
        of_part[run.part].append(run)
    for part, own in of_part.items():
        if len(own) > 1 and order.kind != SERVER:
            # Swarm makes new tasks for a replicated-job as it sees fit, whatever its policy.
            is_swarms = order.kind == BATCH and len(tasks) > order.parts
            yield RERUN if is_swarms else RUN_TWICE, f"part {part} began {len(own)} times"
    if order.kind == JOB:
        last = max((task.attempt for task in tasks), default=0)
        tasks = [task for task in tasks if task.attempt == last]
    for kind, text, affected in _losses(order, runs, tasks, slack):
        mishaps = [_mishap(task, facts) for task in affected]
        if not any(mishaps):
            errors = sorted({task.error for task in affected} - {""})
            yield kind, "; ".join([text, *errors])
        elif WARNED not in mishaps:
            yield max(mishaps), text


def _losses(
    order: Order, runs: list[Run], tasks: list[Task], slack: float
) -> Iterator[tuple[str, str, list[Task]]]:
    """Yields each violation that it would be, but for a mishap to one of the tasks given."""
    first = min((run.began for run in runs), default=math.inf)
    may_stop = min(order.stop_asked, first + order.time_limit - slack)
    for run in runs:
        own = [task for task in tasks if task.container == run.container]
        ended = run.ended or min((task.end for task in own), default=math.inf)
        if not run.is_done and (ended < may_stop or may_stop == math.inf):
            how = "SIGTERM" if run.was_stopped else "SIGKILL"
            affected = own if own and order.kind != JOB else _of_part(order, tasks, run.part)
            yield KILLED, f"{_name(run)} got {how}", affected
    if order.stop_asked < math.inf and order.kind != BATCH:
        return
    begun = {run.part for run in runs}
    parts = range(order.parts) if order.kind in (JOB, BATCH) else range(1, order.parts + 1)
    for part in (each for each in parts if each not in begun):
        yield REFUSED, f"part {part} never began", _of_part(order, tasks, part)
    if order.kind == JOB and len(begun) == order.parts:
        are_done = all(run.is_done for run in runs)
        due = "done" if are_done else "timed-out" if order.time_limit < math.inf else "failed"
        if order.ending != due:
            text = f"it is {order.ending}, and should be {due}"
            yield MISREPORTED, text, [] if order.ending == "done" else tasks


def _of_part(order: Order, tasks: list[Task], part: int) -> list[Task]:
    """A queued job's parts stand and fall together."""
    return tasks if order.kind == JOB else [task for task in tasks if task.slot == part]
