"""Checks the shape of another agent's documents before any of them is believed.

Keys that are not named here pass unchecked, since a later release may add some.
"""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

import msgspec

from agent.allocation.formats import Fate
from agent.status.records import Count, Figure, ServedStatus, Time


class _Answer(msgspec.Struct):
    format: Literal[1] = msgspec.field(name="schema")
    node: str


class _Tasks(_Answer):
    tasks: dict[str, Fate]


class _Owners(_Answer):
    owners: dict[str, str]


class _Hours(msgspec.Struct):
    held_hours: Figure
    busy_hours: Figure | None
    unknown_hours: Figure


class _Row(_Hours):
    name: str
    index: str | None = None
    unreserved_hours: Figure = 0


class _Records(_Answer, kw_only=True):
    lessors: list[str] = msgspec.field(default_factory=list)


class _Usage(_Records):
    rows: list[_Row]
    next: str = ""


class _Hold(_Hours):
    gpu: str
    index: str | None
    name: str
    owner: str
    start: Time
    end: Time | None
    last_seen: Time
    peak_memory_bytes: Count | None

    def __post_init__(self) -> None:
        _check_times(self.start, self.end, self.last_seen)


class _Event(msgspec.Struct):
    time: Time
    event: str
    code: str
    severity: str
    gpus: list[str]
    indexes: list[str | None]
    message: str

    def __post_init__(self) -> None:
        _check_times(self.time)
        if len(self.gpus) != len(self.indexes):
            raise ValueError("its GPUs and their indexes differ in number")


class _History(_Records):
    holds: list[_Hold]
    events: list[_Event]
    truncated: bool
    knows_gpu: bool


class _Fault(msgspec.Struct):
    code: str
    severity: Literal["warning", "critical"]
    message: str
    effect: str
    fix: str


class _Doctor(_Answer):
    verdict: Literal["ok", "faults", "unknown"]
    findings: list[_Fault]
    notes: list[str]
    version: str
    gate: bool
    toolkit: str | None


class _Change(_Answer):
    lines: list[str]


class _Error(msgspec.Struct):
    error: str


def _check_times(*stamps: str | None) -> None:
    """Raises ValueError for a time that has the right form and does not exist, like 31 February."""
    for stamp in filter(None, stamps):
        datetime.fromisoformat(stamp.removesuffix("Z"))


def _check_status(document: Any) -> None:
    """Raises ValueError unless it is what the `/status` route serves."""
    status = msgspec.convert(document, ServedStatus)
    _check_times(*(container["held_since"] for container in status["containers"]))
    uuids = [gpu["uuid"] for gpu in status["gpus"]]
    if len(set(uuids)) != len(uuids):
        raise ValueError("a GPU is listed twice")


def _shaped_as(shape: type[msgspec.Struct]) -> Callable[[Any], object]:
    return functools.partial(msgspec.convert, type=shape)


# By route. Each raises ValueError for a document that is not that route's.
CHECKS: dict[str, Callable[[Any], object]] = {
    "/status": _check_status,
    "/tasks": _shaped_as(_Tasks),
    "/owners": _shaped_as(_Owners),
    "/lessor": _shaped_as(_Answer),
    "/usage": _shaped_as(_Usage),
    "/history": _shaped_as(_History),
    "/doctor": _shaped_as(_Doctor),
    "/cordon": _shaped_as(_Change),
    "/uncordon": _shaped_as(_Change),
    "error": _shaped_as(_Error),
}
