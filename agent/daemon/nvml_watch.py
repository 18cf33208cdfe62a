"""Decides when the daemon has NVML open. An open client blocks GPU resets and driver upgrades."""

import math
import time
from collections.abc import Callable

from agent.daemon.wakeups import Wake, WakeReason
from agent.host.instance import NvmlMarker
from agent.host.machine import Nvml
from agent.model.assessment import Assessment, Workload
from agent.model.snapshot import NvmlReading
from agent.util.log import log
from agent.verify.assess import USE_NOT_OBSERVABLE

# For how long one NVML process is asked, before a new one shows whether the driver has changed.
_MIN_AGE, _MAX_AGE = 30.0, 300.0
_FRESH_HEALTH = 5.0


class NvmlWatch:
    """Paces the scanner's NVML readings, and keeps NVML open only while GPUs may be in use."""

    def __init__(self, nvml: Nvml, marker: NvmlMarker, is_paused: Callable[[], bool]) -> None:
        self._nvml = nvml
        self._marker = marker
        self._is_paused = is_paused
        self._in_use = False
        self._wants_health = False
        self._health_asked_at = -math.inf
        self._judged: Assessment | None = None
        self._told_of_wsl = False
        self._renewed_at = time.monotonic()
        self._renew_at = self._renewed_at + _MAX_AGE

    @property
    def pace(self) -> Wake:
        """Returns the timer on which NVML is read: the tick while in use, else the idle poll."""
        return Wake.TICK if self._in_use else Wake.IDLE_POLL

    def ask_if_due(self, reading: NvmlReading, reasons: set[WakeReason]) -> bool:
        """Requests a reading if its timer is among `reasons`, and tells whether it was."""
        # A failure costs a process, so it is retried slowly.
        due = self.pace if reading.gpus else Wake.RESYNC
        self._wants_health |= Wake.HEALTH in reasons
        # On a busy node the health can wait for the next tick.
        is_health_due = self._wants_health and due is Wake.IDLE_POLL
        if due not in reasons and not is_health_due:
            return False
        if time.monotonic() >= self._renew_at and not self._nvml.is_asked:
            self.request_from_new_process()
        else:
            self.request()
        return True

    def renew_soon(self) -> None:
        """Brings forward the change to a new NVML process, to when this one is 30 s old."""
        self._renew_at = min(self._renew_at, self._renewed_at + _MIN_AGE)

    def open_or_close(self, assessment: Assessment, reading: NvmlReading, is_testing: bool) -> None:
        """Closes NVML for a pause, releases it on an idle node, and reads it as work begins."""
        wsl = assessment.snapshot.wsl
        if wsl and not self._told_of_wsl:
            self._told_of_wsl = True
            log.info("use_not_observable", message=USE_NOT_OBSERVABLE)
        was_in_use = self._in_use
        if assessment is not self._judged:
            self._judged = assessment
            is_awaited = bool(assessment.snapshot.waiting)
            self._in_use = not wsl and (is_awaited or any(map(_may_compute, assessment.workloads)))
        if assessment.snapshot.pause is not None:
            self._nvml.close()
            if not (self._nvml.is_open or is_testing):
                self._marker.drop()
        elif reading == NvmlReading():  # a pause has ended
            self.request(with_health=not self._nvml.is_asked)
        elif self._in_use and not was_in_use:
            self.request()
        elif not (self._in_use or is_testing):
            self._nvml.release()

    def request(self, *, with_health: bool = False) -> None:
        """Asks NVML for a reading without waiting for it, unless the agent is paused."""
        # In this order, `pause` either waits for the marker or has already been seen.
        self._marker.hold()
        self._wants_health |= with_health
        if self._is_paused() or self._nvml.is_asked:
            return
        self._nvml.request(with_health=self._wants_health)
        if self._wants_health:
            self._wants_health, self._health_asked_at = False, time.monotonic()

    def request_for_status(self) -> None:
        """Asks for a reading, with the health unless that is fresh. The gate goes by it too."""
        self.request(with_health=time.monotonic() - self._health_asked_at > _FRESH_HEALTH)

    def request_from_new_process(self) -> None:
        """Replaces the NVML process, and asks the new one for a reading.

        An open client keeps its old library, and so cannot see a driver mismatch.
        """
        self._renewed_at = time.monotonic()
        self._renew_at = self._renewed_at + _MAX_AGE
        self._nvml.close()
        self.request()


def _may_compute(workload: Workload) -> bool:
    """Tells whether a container may be computing on a GPU.

    Access that was revoked, or cannot be checked, may still be in use.
    """
    access = workload.container.access
    has_nodes = workload.assigned != () if access is None else bool(access.visible)
    only_monitors = workload.exempt or workload.is_monitor
    return has_nodes and not only_monitors and workload.container.state != "stopping"
