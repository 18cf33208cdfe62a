"""The part of a snapshot that comes from stored state and the kernel log."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

from agent.config import Config
from agent.errors import NoAnswerError
from agent.host.kernel import Kernel
from agent.host.machine import Docker
from agent.host.state_files import Stores
from agent.host.store import Store
from agent.model.seen import Gap, Gpu, SeenGpus, Snapshot
from agent.model.stored import KeptXids, Ledger, Pause
from agent.rules.verify import health

T = TypeVar("T")


class Recall:
    def __init__(self, stores: Stores, kernel: Kernel) -> None:
        self._stores = stores
        self._kernel = kernel
        self._config = Config()
        self._gaps: dict[object, Gap] = {}
        self.xids_watched = False

    @property
    def gaps(self) -> list[Gap]:
        return list(self._gaps.values())

    def refresh(self, docker: Docker, config: Config) -> None:
        """Reads what is too slow for every snapshot. Call it after each listing of containers."""
        self._config = config

    def complete(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot, with what is known of the past."""
        pause, ledger = self.pause(), self.ledger()
        xids = self.xids(self._config.health.xids).xids
        return replace(
            snapshot,
            pause=pause,
            ledger=ledger,
            xids=xids,
            xids_watched=self.xids_watched,
            gaps=(*snapshot.gaps, *self.gaps),
        )

    def pause(self) -> Pause | None:
        pause = self._read(self._stores.pause)
        return pause if pause is not None and pause.is_active(time.time()) else None

    def ledger(self) -> Ledger | None:
        return self._read(self._stores.ledger)

    def gpus(self) -> tuple[Gpu, ...]:
        return (self._read(self._stores.seen_gpus) or SeenGpus()).gpus

    def xids(self, codes: Collection[int]) -> KeptXids:
        try:
            logged = self._kernel.xids()
        except NoAnswerError as error:
            logged = None
            self._gaps["kernel-log"] = Gap("kernel-log", error.cause, error.fix)
        else:
            self._gaps.pop("kernel-log", None)
        self.xids_watched = logged is not None
        stored = self._read(self._stores.xids) or KeptXids()
        return health.remember(stored, logged or (), self._kernel.boot_id, codes)

    def keep(self, gpus: tuple[Gpu, ...], codes: Collection[int]) -> None:
        """Stores what a later run could no longer find out."""
        if gpus and gpus != self.gpus():
            self._stores.seen_gpus.update(lambda _: SeenGpus(gpus))
        kept = self.xids(codes)
        if kept.xids and kept != self._read(self._stores.xids):
            boot_id = kept.boot_id
            self._stores.xids.update(lambda old: health.remember(old, kept.xids, boot_id, codes))

    def _read(self, store: Store[T]) -> T | None:
        try:
            record = store.read()
        except NoAnswerError as error:
            self._gaps[store] = Gap("state", error.cause, error.fix)
            return None
        self._gaps.pop(store, None)
        return record
