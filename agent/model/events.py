"""Defines the daemon's events. The log, the notifier and the recorder each take what they need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from agent.allocation.formats import Claim
from agent.model.activity import GpuHold, ServiceOwner, Stretch, UnreservedUse
from agent.model.assessment import Decision, Finding
from agent.model.snapshot import Container, FailedStart
from agent.model.stored import Cordon, Pause, Replacement


@dataclass(frozen=True)
class Timed:
    """Gives an event its time, as a busy part may get to it much later."""

    at: float = field(default=0.0, kw_only=True)  # the loop sets it


@dataclass(frozen=True)
class FindingChanged(Timed):
    """Tells that a finding has opened, changed in severity, or been resolved."""

    name: Literal["finding_opened", "finding_regraded", "finding_resolved"]
    finding: Finding


@dataclass(frozen=True)
class GpuAssigned:
    """Tells that a container's hold on a GPU has begun."""

    hold: GpuHold
    task_id: str = ""


@dataclass(frozen=True)
class HoldsCounted:
    """Brings every open hold up to date, with the time that it has added."""

    holds: tuple[GpuHold, ...]
    stretches: tuple[Stretch, ...]


@dataclass(frozen=True)
class UnreservedCounted:
    """Brings the records of use without a reservation up to date."""

    uses: tuple[UnreservedUse, ...]


@dataclass(frozen=True)
class OwnersFound:
    """Tells whose the time is that some containers have so far spent without an owner."""

    owners: tuple[ServiceOwner, ...]


@dataclass(frozen=True)
class GpuReleased:
    """Tells that a container's hold on a GPU has ended, with its last stretch, if it has one."""

    hold: GpuHold
    last_stretch: Stretch | None


@dataclass(frozen=True)
class GateChose:
    """Tells that the gate gave a container something other than what Swarm said."""

    container: Container
    claim: Claim


@dataclass(frozen=True)
class StartFailed(Timed):
    """Tells that the gate or the runtime would not start a container that asked for a GPU."""

    failure: FailedStart
    by: str  # gate or runtime
    message: str
    fix: str


@dataclass(frozen=True)
class RestartDecided(Timed):
    """Tells that a task was replaced, or that this was a dry run, withheld or deferred."""

    name: Literal["task_replaced", "restart_dry_run", "restart_withheld", "restart_deferred"]
    decision: Decision


@dataclass(frozen=True)
class RestartFailed(Timed):
    """Tells that the agent could not carry out a decision to replace a task."""

    decision: Decision
    cause: str
    fix: str


@dataclass(frozen=True)
class ReplacementJudged(Timed):
    """Tells that the outcome of an earlier replacement is now known."""

    replacement: Replacement


@dataclass(frozen=True)
class PauseChanged(Timed):
    """Tells that the agent was paused or resumed."""

    pause: Pause | None  # None: resumed


@dataclass(frozen=True)
class Cordoned:
    """Tells that a cordon has come into force."""

    cordon: Cordon


@dataclass(frozen=True)
class Uncordoned(Timed):
    """Tells that a cordon was lifted, or that its card was swapped."""

    gpu: str


@dataclass(frozen=True)
class JobChanged(Timed):
    """Tells that the queue has let a job go, put it back in line, or seen it end."""

    name: Literal["job_placed", "job_requeued", "job_ended"]
    job: str
    owner: str
    message: str


@dataclass(frozen=True)
class ConfigReloaded:
    """Tells that every part of the daemon has taken up the new config."""

    needs_restart: tuple[str, ...]  # the sections whose changes are not yet in force


Event = (
    GateChose
    | Cordoned
    | Uncordoned
    | HoldsCounted
    | UnreservedCounted
    | OwnersFound
    | ConfigReloaded
    | FindingChanged
    | GpuAssigned
    | GpuReleased
    | RestartDecided
    | RestartFailed
    | ReplacementJudged
    | StartFailed
    | PauseChanged
    | JobChanged
)
Emit = Callable[[Event], None]  # from any thread
