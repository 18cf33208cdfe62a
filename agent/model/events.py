"""What the loop tells of. The log, the notifier and the recorder each take what concerns them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from agent.model.activity import GpuHold, Stretch
from agent.model.assessment import Decision, Finding
from agent.model.snapshot import FailedStart
from agent.model.stored import Pause, Replacement


@dataclass(frozen=True)
class FindingChanged:
    name: Literal["finding_opened", "finding_regraded", "finding_resolved"]
    finding: Finding


@dataclass(frozen=True)
class GpuAssigned:
    hold: GpuHold


@dataclass(frozen=True)
class GpuReleased:
    hold: GpuHold
    last_stretch: Stretch | None


@dataclass(frozen=True)
class RestartDecided:
    name: Literal["task_replaced", "restart_dry_run", "restart_withheld", "restart_deferred"]
    decision: Decision


@dataclass(frozen=True)
class RestartFailed:
    decision: Decision
    cause: str
    fix: str


@dataclass(frozen=True)
class ReplacementJudged:
    replacement: Replacement


@dataclass(frozen=True)
class StartFailed:
    failure: FailedStart
    by: str  # gate or runtime
    message: str
    fix: str


@dataclass(frozen=True)
class PauseChanged:
    pause: Pause | None  # None: resumed


Event = (
    FindingChanged
    | GpuAssigned
    | GpuReleased
    | RestartDecided
    | RestartFailed
    | ReplacementJudged
    | StartFailed
    | PauseChanged
)
Emit = Callable[[Event], None]  # from any thread
