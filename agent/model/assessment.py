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


class Terms(NamedTuple):
    """Holds all that decides with whom a container shares a GPU."""

    replicas: bool
    lease_name: str


@dataclass(frozen=True)
class Workload:
    """Holds the UUIDs of the GPUs that one container was assigned, can reach, and uses."""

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
        """Returns the GPUs that the container uses, or None if its use is not fully known."""
        return self.seen_on if self.use_known else None

    @property
    def is_monitor(self) -> bool:
        """Tells whether the gate admitted it as a monitor, which sees every GPU and holds none."""
        return self.container.claim is not None and self.container.claim.kind == "monitor"

    @property
    def would_be_denied(self) -> bool:
        """Tells whether `unreserved: deny` takes its GPUs away at its next start."""
        unreserved = self.assigned == () and self.container.claim is None
        return unreserved and bool(self.reachable) and not self.bypasses_gate

    @cached_property
    def terms(self) -> Terms:
        """Returns the terms on which it shares GPUs: as replicas, or under a lease's name."""
        claim = self.container.claim
        return Terms(self.shares, claim.name if claim else "")

    def shares_with(self, other: "Workload") -> bool:
        """Tells whether the two containers have asked to be on one GPU."""
        mine, theirs = self.terms, other.terms
        same_lease = bool(mine.lease_name) and mine.lease_name == theirs.lease_name
        return same_lease or (mine.replicas and theirs.replicas)


@dataclass(frozen=True)
class Finding:
    """Describes something wrong, with its code, its severity and the next step."""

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
        """Returns an identifier that stays the same for as long as the finding lasts."""
        return f"{self.code}:{self.subject}"


@dataclass(frozen=True)
class Assessment:
    """Holds what the rules make of a snapshot. Every output receives this record."""

    snapshot: Snapshot
    workloads: tuple[Workload, ...]
    findings: tuple[Finding, ...]  # worst first
    victims: frozenset[str]  # container ids
    verdict: Verdict
    notes: tuple[str, ...] = ()  # worth knowing, but not drift
    # The containers whose idleness is not disproved. Only the daemon's meter can tell.
    may_be_idle: frozenset[str] = frozenset()

    def workload(self, container_id: str) -> Workload | None:
        """Returns a container's workload, or None if the assessment has none for it."""
        return self._by_id.get(container_id)

    def uses_by(self, container_id: str) -> Sequence[GpuUse]:
        """Returns a container's GPU uses. The empty id gives those of host processes."""
        return self._uses_by_container.get(container_id, ())

    def is_on(self, gpu: str, process: str) -> bool:
        """Tells whether a process of that name was seen on that GPU."""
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
class GpuStatus:
    """Describes one GPU's state, and whether Swarm or the gate hands it out."""

    state: GpuState = "unknown"
    kind: str | None = None  # under which dockerd advertises it; empty if it does not
    for_lease: bool = False  # the gate hands it out, and Swarm does not


@dataclass(frozen=True)
class Cause:
    """Describes a fault of the node that explains drift."""

    code: str
    fix: str


@dataclass(frozen=True)
class Decision:
    """Describes what the restart policy does about one container, and why.

    `wait` ends by itself with time, and is logged as `restart_deferred`. `hold` lasts until
    something changes; it is logged as `restart_withheld`, counted, and explained by `status`.
    """

    finding: Finding
    step: Literal["replace", "wait", "hold"]
    rule: str  # its name in the log and in docs/responding.md
    reason: str
    fix: str = ""
    until_fixed: bool = False  # only a fault of the node holds it back


def by_container(uses: Iterable[GpuUse]) -> dict[str, list[GpuUse]]:
    """Groups GPU uses by container id. Those of host processes are under the empty id."""
    grouped: dict[str, list[GpuUse]] = {}
    for use in uses:
        grouped.setdefault(use.container, []).append(use)
    return grouped
