"""Writes the books on a thread of its own, so that no disk can hold up the loop."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from agent.host.linux import files
from agent.model import events
from agent.usage import database, write
from agent.usage.records import Batch, KnownGpu
from agent.usage.rules.backlog import WriteBacklog
from agent.usage.rules.entries import entry_for
from agent.util.errors import AgentError
from agent.util.log import LogOnce, log

_MIN_GAP = 1.0  # between writes, however fast things happen
_PRUNE_EVERY = 3600.0
_FLUSH_TIMEOUT = 5.0


class Recorder:
    """What it cannot write it keeps, and tries again with the next batch."""

    def __init__(self, path: Path, keep: float, on_trouble: Callable[[], None]) -> None:
        self.keep = keep
        self.trouble: AgentError | None = None
        self._path = path
        self._on_trouble = on_trouble
        self._gpus: tuple[KnownGpu, ...] = ()
        self._backlog = WriteBacklog()
        self._lock = threading.Lock()  # of the backlog
        self._has_work, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._stamp: files.Stamp = None  # of the file as it was last checked or written
        self._damage: AgentError | None = None
        self._pruned_at = time.monotonic()
        self._clock_offset = time.time() - time.monotonic()
        self._failure_log = LogOnce("books_failed")

    def start(self) -> None:
        self._thread.start()

    def note(self, event: events.Event) -> None:
        if isinstance(event, events.GpuAssigned):
            self.add(Batch(holds=(event.hold,)))
        elif isinstance(event, events.GpuReleased):
            stretches = (event.last_stretch,) if event.last_stretch else ()
            self.add(Batch(holds=(event.hold,), stretches=stretches))
        elif entry := entry_for(event, time.time()):
            self.add(Batch(entries=(entry,)))

    def add(self, batch: Batch) -> None:
        with self._lock:
            self._backlog.add(batch)
            self._gpus = batch.gpus or self._gpus
        self._has_work.set()

    def close(self) -> None:
        self._closing.set()
        self._has_work.set()
        self._thread.join(_FLUSH_TIMEOUT)
        with self._lock:
            lost = len(self._backlog) + self._backlog.dropped
        if lost or self._thread.is_alive():
            log.warning("books_incomplete", records_lost=lost)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            self._has_work.wait()
            self._has_work.clear()
            is_last = self._closing.is_set()
            self._flush()
            self._closing.wait(_MIN_GAP)

    def _flush(self) -> None:
        with self._lock:
            taken, self._backlog = self._backlog, WriteBacklog()
        trouble = None
        with self._failure_log:
            try:
                self._write(taken)
            except AgentError as error:
                trouble = error
                raise
        if trouble:
            with self._lock:
                self._backlog = taken.followed_by(self._backlog)
        elif taken.dropped:
            log.warning("books_incomplete", records_lost=taken.dropped)
        changed = str(trouble) != str(self.trouble)
        self.trouble = trouble
        if changed:
            self._on_trouble()

    def _write(self, backlog: WriteBacklog) -> None:
        self._check()
        try:
            self._prune_if_due()  # first, as it makes room
            if backlog:
                backlog.add(Batch(gpus=self._gpus))  # in case the file has been moved away
                write.write(self._path, backlog.as_batch())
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
        """A file that someone else has touched is read whole before it is written to."""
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
        """Not at the start, when the clock may be wrong, nor by a clock that has leapt ahead."""
        uptime = time.monotonic()
        if uptime - self._pruned_at >= min(self.keep, _PRUNE_EVERY):
            self._pruned_at = uptime
            write.prune(self._path, min(time.time(), uptime + self._clock_offset) - self.keep)
