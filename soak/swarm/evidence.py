"""Gathers what is needed to find the cause of a violation, while the nodes are still there."""

import time
from collections.abc import Iterator

from rig.agent import UNIT
from rig.tables import table
from soak.swarm import verdict
from soak.swarm.stage import Stage
from soak.swarm.truth import Facts, Order

_MOST_LINES, _LONGEST_LINE = 20, 500


def clock(moment: float | None) -> str:
    if moment is None or moment == float("inf"):
        return "-"
    return time.strftime("%H:%M:%S", time.gmtime(moment)) + f"{moment % 1:.2f}"[1:]


def about(order: Order, facts: Facts, stage: Stage) -> Iterator[str]:
    """Of a large service, the tasks that completed are left out."""
    times = f"from {clock(order.since)} to {clock(order.closed)}"
    yield f"{order.name}: {order.kind}, {order.parts} x {order.gpus} GPUs, {times} {order.label}"
    tasks = facts.tasks_of[order.name]
    tasks = [task for task in tasks if task.state != "complete" or len(tasks) < 4]
    names = [rf"{order.name}\b", *(t.id for t in tasks), *(t.container for t in tasks)]
    for task in [each for each in tasks if each.was_evicted]:
        on_its_node = (each for each in facts.tasks_on[task.node] if each is not task)
        near = [each for each in on_its_node if each.created <= task.changed <= each.end + 5]
        tasks += verdict.rivals(task, facts) or near
    yield table(
        ("Task", "Slot", "Try", "Node", "GPUs", "Created", "Booked", "Since", "State", "Error"),
        (
            (
                *(f"{t.service} {t.id[:8]}", t.slot, t.attempt, t.node),
                " ".join(value[4:8] for value in sorted(t.values)),
                *(*map(clock, (t.created, t.booked, t.changed)), t.state, t.error),
            )
            for t in tasks[:_MOST_LINES]
        ),
    )
    runs = facts.runs_of[order.name]
    yield table(
        ("Run", "Part", "Node", "GPUs", "Created", "Began", "Ended", "SIGTERM"),
        (
            (
                *(run.container[:12], run.part, run.node, sorted(run.gpus)),
                *map(clock, (facts.created.get(run.container), run.began, run.ended)),
                run.was_stopped,
            )
            for run in runs
        ),
    )
    for span in stage.truth.spans[:]:
        if span.overlaps(order.since - 30, order.closed):
            gpu = "" if span.gpu is None else f" GPU {span.gpu}"
            yield f"{clock(span.since)} to {clock(span.until)}: {span.node}{gpu} {span.what}"
    yield from _journals(stage, order.since, "|".join(filter(None, names)))


def _journals(stage: Stage, since: float, pattern: str) -> Iterator[str]:
    """What each agent and dockerd said, but for the comings and goings of holders."""
    units = (f"--unit={UNIT}", "--unit=docker.service")
    options = ("--quiet", "--output=short-precise", f"--since=@{since:.0f}", f"--grep={pattern}")
    for node in stage.nodes:
        lines = node.run("journalctl", *units, *options, check=False).stdout.splitlines()
        lines = [line for line in lines if "gpu_assigned" not in line]
        lines = [line for line in lines if "gpu_released" not in line]
        yield from (line[7:_LONGEST_LINE] for line in lines[-_MOST_LINES:])
