"""Runs the meter on each scan, and emits what the recorder is to write."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from agent.config.schema import Config, Paths
from agent.host.state_files import Stores
from agent.model import events
from agent.model.activity import ServiceOwner
from agent.model.assessment import Assessment
from agent.model.snapshot import Snapshot
from agent.model.stored import Cordon
from agent.observe.scan import Scan
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.rules import holders
from agent.usage.rules.hold_counter import Now
from agent.usage.rules.meter import Meter
from agent.usage.rules.unreserved import Guest, UnreservedMeter, guests_in
from agent.util.errors import AgentError
from agent.verify.assess import with_findings

_CHECKPOINT_TICKS, _LONGEST_CHECKPOINT = 30, 60.0


class Accountant:
    """Counts GPU time for the daemon's loop. Only `resume` touches the disk."""

    def __init__(self) -> None:
        self.meter = Meter()
        self._unreserved = UnreservedMeter()
        self._guests: tuple[Assessment, Config, set[Guest]] | None = None  # in what, by what, who
        self._owners_told: deque[ServiceOwner] = deque()
        self._cordons: dict[str, Cordon] = {}
        self._checkpoint_at = -math.inf
        self._added: tuple[Assessment, object, Assessment] | None = None  # to what, why, result

    def resume(self, paths: Paths) -> None:
        """Takes over the holds and cordons that the last daemon knew. Call it before the loop."""
        with contextlib.suppress(AgentError):  # the recorder reports it, and later joins the holds
            self.meter = Meter(read.open_holds(path_of(paths)))
        with contextlib.suppress(AgentError):  # a card may have been swapped meanwhile
            self._cordons = {each.gpu: each for each in Stores(paths).cordons.read().cordons}

    def tell_owners(self, owners: Iterable[ServiceOwner]) -> None:
        """Takes a manager's word on some tasks' owners, from any thread, for the next scan."""
        self._owners_told.extend(owners)

    def advance(self, assessment: Assessment, scan: Scan, emit: events.Emit) -> Assessment:
        """Counts the time since the last scan, and returns the assessment with idle GPUs added."""
        now, config = Now(time.time(), time.monotonic()), scan.config
        load = scan.reading.load if scan.is_reading_new else None
        patience, owners = 2 * scan.reading_period + 1, self._take_owners()
        news = self.meter.advance(assessment, load, config.usage, now, patience)
        if load is not None:
            self._unreserved.read(self._guests_in(assessment, config), now, patience)
        news += self._owner_news(owners)
        period = min(_CHECKPOINT_TICKS * config.verify.interval, _LONGEST_CHECKPOINT)
        if now.uptime - self._checkpoint_at >= period:
            self._checkpoint_at = now.uptime
            news += self._bring_up_to_date()
        for event in (*news, *self._cordon_changes(scan.snapshot)):
            emit(event)
        return self._with_idleness(assessment, scan)

    def finish(self) -> list[events.Event]:
        """Returns the events that are still to be recorded as the daemon stops."""
        return self._bring_up_to_date() + self._owner_news(self._take_owners())

    def _bring_up_to_date(self) -> list[events.Event]:
        """Returns the events for every open hold, if any scan was counted, and for other use."""
        batch, news = self.meter.checkpoint(), self._unreserved_news()
        if batch.has_all_open:
            news.append(events.HoldsCounted(batch.holds, batch.stretches))
        return news

    def _unreserved_news(self) -> list[events.Event]:
        uses = self._unreserved.take_changed()
        return [events.UnreservedCounted(uses)] if uses else []

    def _take_owners(self) -> list[ServiceOwner]:
        """Gives the meter the owners that are news to it, and returns those."""
        told = (self._owners_told.popleft() for _ in range(len(self._owners_told)))
        fresh = [each for each in told if each.owner != self.meter.owners.get(each.container, "")]
        if fresh:
            self.meter.take_owners({each.container: each.owner for each in fresh})
            self._guests = None
        return fresh

    def _owner_news(self, owners: Iterable[ServiceOwner]) -> list[events.Event]:
        """Returns the event that fills in these owners, after the records that still lack them."""
        named = tuple(each for each in owners if each.owner)
        return [*self._unreserved_news(), events.OwnersFound(named)] if named else []

    def _guests_in(self, assessment: Assessment, config: Config) -> set[Guest]:
        known = self._guests
        if known is None or known[0] is not assessment or known[1] is not config:
            guests = guests_in(assessment, config, self.meter.owners)
            known = self._guests = assessment, config, guests
        return known[2]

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
        idleness, owners = reasons = self.meter.idleness, self.meter.owners
        if self._added is None or self._added[0] is not assessment or self._added[1] != reasons:
            findings = holders.findings(assessment, idleness, scan.config.usage, owners)
            result = with_findings(assessment, findings)
            result = replace(result, may_be_idle=holders.undecided(assessment, idleness))
            self._added = assessment, reasons, result
        return self._added[2]
