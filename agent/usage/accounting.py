"""Runs the meter on each scan, and emits what the recorder is to write."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace

from agent.config.schema import Paths
from agent.host.state_files import Stores
from agent.model import events
from agent.model.assessment import Assessment
from agent.model.snapshot import Snapshot
from agent.model.stored import Cordon
from agent.observe.scan import Scan
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.rules import holders
from agent.usage.rules.hold_counter import Now
from agent.usage.rules.meter import Meter
from agent.util.errors import AgentError
from agent.verify.assess import with_findings

_CHECKPOINT_TICKS, _LONGEST_CHECKPOINT = 30, 60.0


class Accountant:
    """Counts GPU time for the daemon's loop. Only `resume` touches the disk."""

    def __init__(self) -> None:
        self.meter = Meter()
        self._cordons: dict[str, Cordon] = {}
        self._checkpoint_at = -math.inf
        self._added: tuple[Assessment, object, Assessment] | None = None  # to what, why, result

    def resume(self, paths: Paths) -> None:
        """Takes over the holds and cordons that the last daemon knew. Call it before the loop."""
        with contextlib.suppress(AgentError):  # the recorder will meet it too, and report it
            self.meter = Meter(read.open_holds(path_of(paths)))
        with contextlib.suppress(AgentError):  # a card may have been swapped meanwhile
            self._cordons = {each.gpu: each for each in Stores(paths).cordons.read().cordons}

    def advance(self, assessment: Assessment, scan: Scan, emit: events.Emit) -> Assessment:
        """Counts the time since the last scan, and returns the assessment with idle GPUs added."""
        now, config = Now(time.time(), time.monotonic()), scan.config
        load = scan.reading.load if scan.is_reading_new else None
        news = list(
            self.meter.advance(assessment, load, config.usage, now, 2 * scan.reading_period + 1)
        )
        period = min(_CHECKPOINT_TICKS * config.verify.interval, _LONGEST_CHECKPOINT)
        if now.uptime - self._checkpoint_at >= period:
            self._checkpoint_at = now.uptime
            news += self.checkpoint()
        for event in (*news, *self._cordon_changes(scan.snapshot)):
            emit(event)
        return self._with_idleness(assessment, scan)

    def checkpoint(self) -> list[events.Event]:
        """Returns the event that brings every open hold up to date, if any scan was counted."""
        batch = self.meter.checkpoint()
        return [events.HoldsCounted(batch.holds, batch.stretches)] if batch.has_all_open else []

    def _cordon_changes(self, snapshot: Snapshot) -> Iterator[events.Event]:
        """Yields an event for each cordon that was placed or lifted since the last scan.

        The commands record theirs too, but do not wait for a database that is locked.
        """
        if snapshot.knows_outages:
            before, self._cordons = self._cordons, {each.gpu: each for each in snapshot.cordons}
            yield from (events.Cordoned(c) for c in snapshot.cordons if c.gpu not in before)
            yield from (events.Uncordoned(gpu) for gpu in before if gpu not in self._cordons)

    def _with_idleness(self, assessment: Assessment, scan: Scan) -> Assessment:
        """Adds the findings about idle GPUs to the assessment.

        It returns the same object for as long as nothing has changed, which is how others tell.
        """
        idleness = self.meter.idleness
        if self._added is None or self._added[0] is not assessment or self._added[1] != idleness:
            findings = holders.findings(assessment, idleness, scan.config.usage)
            result = with_findings(assessment, findings)
            result = replace(result, may_be_idle=holders.undecided(assessment, idleness))
            self._added = assessment, idleness, result
        return self._added[2]
