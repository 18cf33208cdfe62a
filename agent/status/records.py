"""Defines the `status` document, once: for its builder, its screens and other nodes' checks.

docs/scripting.md explains the keys. They may be added to, but never renamed or removed, and a new
one is `NotRequired`, since an older agent does not send it. The screens import this only for type
checking, as `status` has no time to spare.
"""

from typing import Annotated, Literal

from msgspec import Meta
from typing_extensions import NotRequired, TypedDict

from agent.model.assessment import GpuState, Verdict
from agent.model.documents import ClaimJson, DecisionJson, FindingJson

_MAX_GPUS = 256  # their links grow by the square

# Only what `timestamp` writes. The screens would fail on anything else.
Time = Annotated[str, Meta(pattern=r"^(19|2\d)\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z\Z")]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Figure = Annotated[float, Meta(ge=0, le=1e12)]


class ProcessJson(TypedDict):
    """Describes a process on a GPU."""

    pid: int
    name: str
    container: str | None
    memory_bytes: Count | None


class MigJson(TypedDict, total=False):
    """Says where a MIG instance sits. It is empty for a whole GPU."""

    parent: str
    index: int
    gpu_instance: int
    compute_instance: int


class HealthJson(TypedDict):
    """Holds the health of a GPU's card."""

    state: str  # ok, degraded, faulty or unknown
    cause: str
    cuda: str  # passed, failed or untested
    temperature_celsius: Count | None
    power_watts: Count | None


class GpuJson(TypedDict):
    """Describes a GPU or a MIG instance."""

    uuid: str
    index: int
    number: Annotated[str, Meta(pattern=r"^[0-9]{1,4}(:[0-9]{1,4})?\Z")]
    minor: int | None
    name: str
    mig: MigJson
    awaits_instances: bool
    state: GpuState
    kind: str | None
    for_lease: bool
    link_scores: dict[str, Count]
    memory_bytes: Count | None
    memory_used_bytes: Count | None
    utilization: Count | None
    processes: list[ProcessJson] | None
    health: NotRequired[HealthJson]


class ContainerJson(TypedDict):
    """Describes a live container, and the GPUs that it was assigned, can reach and uses."""

    id: str
    name: str
    service: str
    task: str
    state: str
    assigned: list[str] | None
    reachable: list[str] | None
    used: list[str] | None
    exempt: bool
    victim: bool
    runtime: str
    claim: ClaimJson
    bypasses_gate: bool
    would_be_denied: bool
    stack: str | None
    owner: str | None
    gpu_memory_bytes: Count | None
    held_since: Time | None
    idle_seconds: Figure | None


class RemarkJson(TypedDict):
    """Holds one of the screen's last lines."""

    label: str
    text: str


class CordonJson(TypedDict):
    """Describes a cordon."""

    gpu: str
    reason: str
    since: str
    by: NotRequired[str]


class WaitingJson(TypedDict):
    """Describes a task that waits at the gate."""

    container: str
    task_id: str
    task: str
    service: str
    since: str
    reason: str


class ActionJson(TypedDict):
    """Describes a recent replacement."""

    time: str
    service: str
    task: str
    container: str
    code: str
    outcome: str


class ProspectJson(DecisionJson):
    """Says what the restart policy would do about a container."""

    step: str
    until_fixed: bool


class Status(TypedDict):
    """Holds all of `status --json`. None is unknown."""

    schema: Literal[1]
    verdict: Verdict
    node: str
    time: str
    resource_kind: str
    platform: str
    gpus: Annotated[list[GpuJson], Meta(max_length=_MAX_GPUS)]
    containers_known: bool
    containers: list[ContainerJson]
    evidence: str
    findings: list[FindingJson]
    notes: list[str]
    remarks: list[RemarkJson]
    cordons: Annotated[list[CordonJson], Meta(max_length=_MAX_GPUS)]
    outages_known: NotRequired[bool]
    waiting: NotRequired[list[WaitingJson]]
    paused: bool
    paused_until: str
    breaker: str | None
    actions: list[ActionJson] | None
    decisions: list[ProspectJson]


class ServedStatus(Status):
    """Adds what the `/status` route tells other nodes."""

    age_seconds: Figure
    interval_seconds: Figure
    replicas: NotRequired[Annotated[int, Meta(ge=1)]]
    gate: bool
    by_topology: bool
    version: NotRequired[str]
