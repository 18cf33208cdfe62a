"""Queues records for the usage database, up to a limit, as a disk may stay full for weeks."""

from typing import TypeVar

from agent.model.activity import GpuHold, ServiceOwner, Stretch, UnreservedUse
from agent.usage.records import Batch, HistoryEntry, KnownGpu

LIMIT = 2000  # of each kind of record

K = TypeVar("K")
V = TypeVar("V")


class WriteBacklog:
    """Holds the records that wait to be written.

    A newer state of a record takes the place of the older. Past the limit, the oldest go.
    """

    def __init__(self) -> None:
        self.dropped = 0
        self._entries: dict[HistoryEntry, HistoryEntry] = {}
        self._gpus: dict[str, KnownGpu] = {}
        self._holds: dict[int, GpuHold] = {}
        self._stretches: dict[int, Stretch] = {}
        self._unreserved: dict[int, UnreservedUse] = {}
        self._owners: dict[str, ServiceOwner] = {}
        self._has_all_open = False

    def __len__(self) -> int:
        """Counts the waiting records of all kinds."""
        times = len(self._holds) + len(self._stretches) + len(self._unreserved)
        return len(self._entries) + len(self._gpus) + times + len(self._owners)

    def add(self, batch: Batch) -> None:
        """Queues a batch, and counts in `dropped` the records that it pushes out."""
        self._put(self._entries, {entry: entry for entry in batch.entries})
        self._put(self._gpus, {gpu.uuid: gpu for gpu in batch.gpus})
        self._put(self._holds, {hold.id: hold for hold in batch.holds})
        self._put(self._stretches, {stretch.id: stretch for stretch in batch.stretches})
        self._put(self._unreserved, {use.id: use for use in batch.unreserved})
        self._put(self._owners, {found.container: found for found in batch.owners})
        self._has_all_open |= batch.has_all_open

    def as_batch(self) -> Batch:
        """Returns all that waits as one batch, without emptying the backlog."""
        return Batch(
            entries=tuple(self._entries.values()),
            gpus=tuple(self._gpus.values()),
            holds=tuple(self._holds.values()),
            stretches=tuple(self._stretches.values()),
            has_all_open=self._has_all_open,
            unreserved=tuple(self._unreserved.values()),
            owners=tuple(self._owners.values()),
        )

    def _put(self, waiting: dict[K, V], fresh: dict[K, V]) -> None:
        for key in fresh:
            waiting.pop(key, None)  # so that it counts as the newest
        waiting |= fresh
        while len(waiting) > max(LIMIT, len(fresh)):
            del waiting[next(iter(waiting))]
            self.dropped += 1
