"""Describes what the rules make of a snapshot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from agent.model.snapshot import Container, GpuUse, Snapshot

GpuState = Literal["free", "held", "faulty", "cordoned", "excluded", "unknown"]
Severity = Literal["info", "warning", "critical"]
Verdict = Literal["ok", "drift", "unknown"]
SEVERITY_RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


@dataclass(frozen=True)
class GpuStatus:
    state: GpuState = "unknown"
    kind: str | None = None  # under which dockerd advertises it; empty if it does not
    for_lease: bool = False  # the gate hands it out, and Swarm does not


def by_container(uses: Iterable[GpuUse]) -> dict[str, list[GpuUse]]:
    """The host's are under the empty id."""
    grouped: dict[str, list[GpuUse]] = {}
    for use in uses:
        grouped.setdefault(use.container, []).append(use)
    return grouped


class Terms(NamedTuple):
    """All that decides with whom a container shares a GPU."""

    replicas: bool
    lease_name: str


@dataclass(frozen=True)
class Workload:
    """One container's three answers, as GPU UUIDs."""

    container: Container
    assigned: tuple[str, ...] | None
    reachable: tuple[str, ...] | None
    seen_on: tuple[str, ...]  # where it was seen computing; all of its use only if `use_known`
    use_known: bool
    invalid: tuple[str, ...] = ()  # values in its assignment that the toolkit cannot honour
    exempt: bool = False
    shares: bool = False  # it holds replicas, not whole GPUs
    bypasses_gate: bool = False

    @property
    def used(self) -> tuple[str, ...] | None:
        return self.seen_on if self.use_known else None

    @property
    def is_monitor(self) -> bool:
        return self.container.claim is not None and self.container.claim.kind == "monitor"

    @property
    def would_be_denied(self) -> bool:
        """Whether `unreserved: deny` takes its GPUs away at its next start."""
        unreserved = self.assigned == () and self.container.claim is None
        return unreserved and bool(self.reachable) and not self.bypasses_gate

    @property
    def terms(self) -> Terms:
        claim = self.container.claim
        return Terms(self.shares, claim.name if claim else "")

    def shares_with(self, other: "Workload") -> bool:
        """Whether the two have asked to be on one GPU."""
        mine, theirs = self.terms, other.terms
        same_lease = bool(mine.lease_name) and mine.lease_name == theirs.lease_name
        return same_lease or (mine.replicas and theirs.replicas)


@dataclass(frozen=True)
class Cause:
    """A fault of the node that explains drift."""

    code: str
    fix: str


@dataclass(frozen=True)
class Finding:
    code: str  # a `Code`, unless a later release stored it
    severity: Severity
    subject: str  # what it is about: a container id, a GPU, a process name, a source
    message: str
    fix: str
    container: str = ""
    service: str = ""
    task: str = ""  # or, outside Swarm, the container's name
    gpus: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    victims: tuple[str, ...] = ()  # container ids
    cause: str = ""

    @property
    def key(self) -> str:
        """Stays the same for as long as the finding lasts."""
        return f"{self.code}:{self.subject}"


@dataclass(frozen=True)
class Assessment:
    """What the rules make of a snapshot. Every output receives this record."""

    snapshot: Snapshot
    workloads: tuple[Workload, ...]
    findings: tuple[Finding, ...]  # worst first
    victims: frozenset[str]  # container ids
    verdict: Verdict
    notes: tuple[str, ...] = ()  # worth knowing, but not drift
    # The containers whose idleness is not disproved. Only the daemon's meter can tell.
    may_be_idle: frozenset[str] = frozenset()

    def workload(self, container_id: str) -> Workload | None:
        return self._by_id.get(container_id)

    def uses_by(self, container_id: str) -> Sequence[GpuUse]:
        return self._uses_by_container.get(container_id, ())

    def is_on(self, gpu: str, process: str) -> bool:
        """Whether a process of that name is."""
        return (gpu, process) in self._processes

    @cached_property
    def _uses_by_container(self) -> dict[str, list[GpuUse]]:
        return by_container(self.snapshot.uses)

    @cached_property
    def _processes(self) -> set[tuple[str, str]]:
        return {(use.gpu, use.process) for use in self.snapshot.uses}

    @cached_property
    def _by_id(self) -> dict[str, Workload]:
        return {workload.container.id: workload for workload in self.workloads}


@dataclass(frozen=True)
class Decision:
    """What the restart policy does about one container, and why."""

    finding: Finding
    step: Literal["replace", "wait", "hold"]
    rule: str
    reason: str
    fix: str = ""
    until_fixed: bool = False  # only a fault of the node holds it back
