"""Makes up who held each GPU of the simulated team in the last week."""

import random
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.cluster.records import AgentGpu
from agent.model.documents import Document, timestamp

_HOUR, _WEEK = 3600, 7 * 86400
# The task, its owner, the share of the time that it works, and its longest run in hours.
_HABITS = (
    ("pretrain.1", "ada", 0.97, 30),
    ("finetune.1", "chen", 0.9, 14),
    ("sweep.1", "dara", 0.78, 8),
    ("notebook.1", "bob", 0.12, 12),
    ("render.1", "eli", 0.6, 9),
)


class Hold(NamedTuple):
    """Describes one task's time on one GPU."""

    gpu: AgentGpu
    name: str
    owner: str
    start: float
    end: float | None
    busy: float  # a share of the time


def holds(gpu: AgentGpu, until: float) -> Iterator[Hold]:
    """Yields a GPU's present hold, and then earlier ones, which are the same at every call."""
    for holder in gpu.holders:
        until = holder.held_since or until
        busy = 0.2 if holder.idle_seconds else 0.93
        yield Hold(gpu, holder.name, holder.owner or "", until, None, busy)
    # GPUs that came into use together share their past.
    dice = random.Random(f"{gpu.name} {[holder.name for holder in gpu.holders] or gpu.uuid}")
    while until > time.time() - _WEEK:
        name, owner, busy, longest = dice.choice(_HABITS)
        end = until - dice.uniform(0.3, 6) * _HOUR
        until = end - dice.uniform(2, longest) * _HOUR
        yield Hold(gpu, name, owner, until, end, busy)


def history(held: Sequence[Hold], since: float) -> Document:
    """Returns as much of a node's `/history` as a manager reads."""
    now = time.time()
    rows = [
        {
            "gpu": hold.gpu.uuid,
            "index": hold.gpu.number,
            "name": hold.name,
            "service": hold.name.partition(".")[0],
            "owner": hold.owner,
            "start": timestamp(hold.start),
            "end": timestamp(hold.end) if hold.end else None,
            "last_seen": timestamp(hold.end or now),
            **_hours(hold, hold.start, now),
        }
        for hold in held
        if (hold.end or now) > since
    ]
    return {"holds": rows, "events": [], "truncated": False}


def usage(held: Sequence[Hold], since: float) -> Document:
    """Returns as much of a node's `/usage` by owner as a manager reads, which sums the rows."""
    now = time.time()
    recent = (hold for hold in held if (hold.end or now) > since)
    rows = [{"name": hold.owner, **_hours(hold, since, now)} for hold in recent]
    # One of them also runs a script on each node, outside Swarm.
    unreserved = (now - since) / _HOUR * 0.03
    outside = {"held_hours": 0, "busy_hours": None, "unknown_hours": 0}
    return {"rows": [*rows, {"name": "eli", **outside, "unreserved_hours": unreserved}]}


def _hours(hold: Hold, since: float, now: float) -> Document:
    hours = ((hold.end or now) - max(since, hold.start)) / _HOUR
    return {"held_hours": hours, "busy_hours": hours * hold.busy, "unknown_hours": 0.0}
