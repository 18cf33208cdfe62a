"""Checks the shape of another agent's documents before any of them is believed.

Keys that are not named here pass unchecked, since a later release may add some.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from agent.allocation.formats import Fate
from agent.status.records import Count, Figure, ServedStatus, Time


class _Shape(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Answer(_Shape):
    format: Literal[1] = Field(alias="schema")
    node: str


class _Tasks(_Answer):
    tasks: dict[str, Fate]


class _Owners(_Answer):
    owners: dict[str, str]


class _Hours(_Shape):
    held_hours: Figure
    busy_hours: Figure | None
    unknown_hours: Figure


class _Row(_Hours):
    name: str
    index: str | None = None
    unreserved_hours: Figure = 0


class _Records(_Answer):
    lessors: list[str] = Field(default_factory=list)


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


class _Event(_Shape):
    time: Time
    event: str
    code: str
    severity: str
    gpus: list[str]
    indexes: list[str | None]
    message: str

    @model_validator(mode="after")
    def _each_gpu_has_an_index(self) -> "_Event":
        if len(self.gpus) != len(self.indexes):
            raise ValueError("its GPUs and their indexes differ in number")
        return self


class _History(_Records):
    holds: list[_Hold]
    events: list[_Event]
    truncated: bool
    knows_gpu: bool


class _Fault(_Shape):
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


class _Error(_Shape):
    error: str


def _check_status(document: Any) -> None:
    """Raises ValueError unless it is what the `/status` route serves."""
    uuids = [
        gpu["uuid"] for gpu in _status_adapter().validate_python(document, strict=True)["gpus"]
    ]
    if len(set(uuids)) != len(uuids):
        raise ValueError("a GPU is listed twice")


@functools.cache
def _status_adapter() -> TypeAdapter[ServedStatus]:
    return TypeAdapter(ServedStatus)


# By route. Each raises ValueError for a document that is not that route's.
CHECKS: dict[str, Callable[[Any], object]] = {
    "/status": _check_status,
    "/tasks": _Tasks.model_validate,
    "/owners": _Owners.model_validate,
    "/lessor": _Answer.model_validate,
    "/usage": _Usage.model_validate,
    "/history": _History.model_validate,
    "/doctor": _Doctor.model_validate,
    "/cordon": _Change.model_validate,
    "/uncordon": _Change.model_validate,
    "error": _Error.model_validate,
}
