"""What another agent's documents must look like before any of them is believed.

Keys that are not named here pass unchecked, since a later release may add some.
"""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from agent.allocation.formats import Fate
from agent.model.assessment import GpuState, Severity, Verdict

_MAX_GPUS = 256  # their links grow by the square


def _time(stamp: str) -> str:
    """As `timestamp` writes it. The screens would fail on any other."""
    if not re.fullmatch(r"(19|2\d)\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", stamp):
        raise ValueError("not a time")
    datetime.fromisoformat(stamp.removesuffix("Z"))  # there is no 31 February
    return stamp


Time = Annotated[str, AfterValidator(_time)]
Count = Annotated[int, Field(ge=0, le=2**63)]
Figure = Annotated[float, Field(ge=0, le=1e12)]


class _Shape(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class Document(_Shape):
    version: Literal[1] = Field(alias="schema")
    node: str


class Gpu(_Shape):
    uuid: str
    number: Annotated[str, Field(pattern=r"^[0-9]{1,4}(:[0-9]{1,4})?$")]
    name: str
    state: GpuState
    kind: str | None
    for_lease: bool
    memory_bytes: Count | None
    memory_used_bytes: Count | None
    utilization: Figure | None
    link_scores: dict[str, Count]
    mig: dict[str, str | int] = {}


class Container(_Shape):
    id: str
    name: str
    service: str
    task: str
    assigned: list[str] | None
    used: list[str] | None
    exempt: bool
    stack: str | None
    owner: str | None
    gpu_memory_bytes: Count | None
    held_since: Time | None
    idle_seconds: Figure | None


class Finding(_Shape):
    code: str
    severity: Severity
    container: str
    service: str
    task: str
    gpus: list[str]
    message: str
    fix: str
    key: str


class Cordon(_Shape):
    gpu: str


class WaitingTask(_Shape):
    task_id: str
    reason: str


class Tasks(Document):
    tasks: dict[str, Fate]


class Status(Document):
    verdict: Verdict
    age_seconds: Figure
    interval_seconds: Figure
    gpus: Annotated[list[Gpu], Field(max_length=_MAX_GPUS)]
    containers: list[Container]
    findings: list[Finding]
    paused: bool
    gate: bool
    by_topology: bool
    replicas: Annotated[int, Field(ge=1)] = 1
    cordons: Annotated[list[Cordon], Field(max_length=_MAX_GPUS)] = []
    waiting: list[WaitingTask] = []
    outages_known: bool | None = None

    @model_validator(mode="after")
    def _gpus_differ(self) -> "Status":
        if len({gpu.uuid for gpu in self.gpus}) != len(self.gpus):
            raise ValueError("a GPU is listed twice")
        return self


class _Hours(_Shape):
    held_hours: Figure
    busy_hours: Figure | None
    unknown_hours: Figure


class _Row(_Hours):
    name: str
    index: str | None = None


class Usage(Document):
    rows: list[_Row]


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


class History(Document):
    holds: list[_Hold]
    events: list[_Event]
    truncated: bool
    knows_gpu: bool
