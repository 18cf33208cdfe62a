"""Remembers the GPU tasks that have crashed lately, since Swarm soon removes their containers."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from agent.gate import handover
from agent.model.snapshot import CRASH_WINDOW, Crash, Gpu

_MOST = 500


class Crashes:
    """Collects crashes from Docker's events and listings, and finds the GPUs that each had."""

    def __init__(self) -> None:
        self._by_container: dict[str, Crash] = {}
        self._unplaced: set[str] = set()

    def add(self, crashes: Iterable[Crash], now: float) -> None:
        """Takes in the recent ones of these crashes. Each counts once, however often it is seen."""
        for crash in crashes:
            if crash.container not in self._by_container and abs(now - crash.at) < CRASH_WINDOW:
                self._by_container[crash.container] = crash
                self._unplaced.add(crash.container)

    def keep_to(self, services: Collection[str]) -> None:
        """Marks the crashes of each service that has no container left here."""
        for key, crash in self._by_container.items():
            if crash.service not in services:
                self._by_container[key] = replace(crash, is_service_gone=True)

    def recent(self, now: float, gpus: Sequence[Gpu], run_folder: Path) -> tuple[Crash, ...]:
        """Returns the crashes of the last ten minutes, oldest first."""
        if self._unplaced and gpus:
            self._place(gpus, run_folder)
        young = (c for c in self._by_container.values() if abs(now - c.at) < CRASH_WINDOW)
        kept = sorted(young, key=lambda crash: crash.at)[-_MOST:]
        self._by_container = {crash.container: crash for crash in kept}
        self._unplaced &= self._by_container.keys()
        return tuple(kept)

    def _place(self, gpus: Sequence[Gpu], run_folder: Path) -> None:
        """Puts the gate's choice in the place of Swarm's, from the notes that outlast a claim."""
        given: dict[str, dict[str, None]] = {}
        for gpu in gpus:
            for bundle in handover.latest_bundles(str(run_folder), gpu.uuid):
                given.setdefault(os.path.basename(bundle), {})[gpu.uuid] = None
        for key in self._unplaced & given.keys():
            self._by_container[key] = replace(self._by_container[key], gpus=tuple(given[key]))
        self._unplaced.clear()
