"""Writes the daemon's events and holds to the usage database."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from agent.config.schema import Config, Paths
from agent.host.linux import files, users
from agent.model import events
from agent.model.activity import GpuHold, UnreservedUse
from agent.model.findings import new_finding
from agent.part import NodeState, Part
from agent.usage import database, read, write
from agent.usage.records import STARTED, Batch, HistoryEntry, KnownGpu
from agent.usage.rules.backlog import WriteBacklog
from agent.usage.rules.entries import entry_for
from agent.usage.rules.rejoin import rejoined
from agent.util.errors import AgentError
from agent.util.log import LogOnce, log

_MIN_GAP = 1.0  # between writes, however fast things happen
_PRUNE_EVERY = 3600.0
_LOCK_PATIENCE, _LOCK_PATIENCE_AT_EXIT = 10.0, 4.0


class Recorder(Part):
    """Records what happens. What it cannot write it keeps, and tries again with the next batch."""

    name = "recorder"
    takes_stale_states = True
    stop_timeout = _LOCK_PATIENCE + _LOCK_PATIENCE_AT_EXIT + 1

    def __init__(self, paths: Paths) -> None:
        self._path = database.path_of(paths)
        self._keep = math.inf
        self._gpus: tuple[KnownGpu, ...] = ()
        self._backlog = WriteBacklog()
        self._backlog.add(Batch(entries=(HistoryEntry(time.time(), STARTED),)))
        self._left_open: tuple[GpuHold, ...] | None = None  # by the last daemon, and not taken over
        self._has_news = True
        self._written_at = -math.inf
        self._stamp: files.Stamp = None  # of the file as it was last checked or written
        self._damage: AgentError | None = None
        self._pruned_at = time.monotonic()
        self._clock_offset = time.time() - time.monotonic()
        self._failure_log = LogOnce("books_failed")

    def configure(self, config: Config) -> None:
        """Takes up `usage.keep`, the age past which records are pruned."""
        self._keep = config.usage.keep

    def update(self, state: NodeState, news: Sequence[events.Event]) -> float | None:
        """Queues the events and any change of GPUs, and writes at most once a second."""
        gpus = tuple(KnownGpu(g.uuid, g.number, g.board) for g in state.scan.snapshot.gpus)
        if gpus and gpus != self._gpus:
            self._gpus = gpus
            self._add(Batch(gpus=gpus))
        self._note(news)
        if not self._has_news:
            return None
        if (rest := self._written_at + _MIN_GAP - time.monotonic()) > 0:
            return rest
        self._flush(_LOCK_PATIENCE)
        return None

    def close(self, news: Sequence[events.Event]) -> None:
        """Records the last events and the daemon's stop, and logs how many records were lost."""
        self._note(news)
        self._add(Batch(entries=(HistoryEntry(time.time(), "agent_stopped"),)))
        self._flush(_LOCK_PATIENCE_AT_EXIT)
        if lost := len(self._backlog) + self._backlog.dropped:
            log.warning("books_incomplete", records_lost=lost)

    def _note(self, news: Sequence[events.Event]) -> None:
        for event in news:
            if isinstance(event, events.GpuAssigned):
                self._add(Batch(holds=(event.hold,)))
            elif isinstance(event, events.GpuReleased):
                stretches = (event.last_stretch,) if event.last_stretch else ()
                self._add(Batch(holds=(event.hold,), stretches=stretches))
            elif isinstance(event, events.HoldsCounted):
                self._add(Batch(holds=event.holds, stretches=event.stretches, has_all_open=True))
            elif isinstance(event, events.UnreservedCounted):
                self._add(Batch(unreserved=tuple(map(_with_user_as_owner, event.uses))))
            elif isinstance(event, events.OwnersFound):
                self._add(Batch(owners=event.owners))
            elif entry := entry_for(event):
                self._add(Batch(entries=(entry,)))

    def _add(self, batch: Batch) -> None:
        self._backlog.add(batch)
        self._has_news = True

    def _flush(self, patience: float) -> None:
        self._has_news = False
        with self._failure_log:
            try:
                self._write(self._backlog, patience)
            except AgentError as error:
                message = f"GPU-hours and events are not being recorded. {error.cause}"
                self.findings = (new_finding("books-failing", "books", message, error.fix),)
                raise
            if self._backlog.dropped:
                log.warning("books_incomplete", records_lost=self._backlog.dropped)
            self._backlog, self.findings = WriteBacklog(), ()
        self._written_at = time.monotonic()

    def _write(self, backlog: WriteBacklog, patience: float) -> None:
        self._check()
        try:
            if self._left_open is None:
                self._left_open = read.open_holds(self._path, patience)
            self._prune_if_due()  # before the write, as it makes room
            if backlog:
                backlog.add(Batch(gpus=self._gpus))  # in case the file has been moved away
                batch = backlog.as_batch()
                write.write(self._path, rejoined(batch, self._left_open), patience)
                taken_over = {hold.id for hold in batch.holds}
                self._left_open = tuple(h for h in self._left_open if h.id not in taken_over)
        except database.UnusableDatabaseError as error:
            self._damage = error
            raise
        except (ValueError, OverflowError) as error:  # a value that SQLite cannot store
            raise AgentError(
                f"Cannot write {self._path}: {error}.", "Please report this."
            ) from None
        finally:
            self._stamp = files.stamp(self._path)

    def _check(self) -> None:
        """Checks the whole file before a write, if someone else has touched it."""
        if (stamp := files.stamp(self._path)) != self._stamp:
            self._damage = None
            try:
                database.check(self._path)
            except database.UnusableDatabaseError as error:
                self._damage = error
            self._stamp = stamp
        if self._damage is not None:
            raise self._damage.with_traceback(None)

    def _prune_if_due(self) -> None:
        """Drops the records that are older than `usage.keep`, from time to time.

        It does not prune at the start, when the clock may be wrong, nor by a clock that has leapt
        ahead.
        """
        uptime = time.monotonic()
        if uptime - self._pruned_at >= min(self._keep, _PRUNE_EVERY):
            self._pruned_at = uptime
            write.prune(self._path, min(time.time(), uptime + self._clock_offset) - self._keep)


def _with_user_as_owner(use: UnreservedUse) -> UnreservedUse:
    if use.uid is None:
        return use
    return replace(use, account=use.account._replace(owner=users.name_of(use.uid)))
