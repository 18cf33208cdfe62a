"""Stores what a later run of the agent could no longer find out."""

from collections.abc import Callable, Sequence

from agent.config.schema import Config, Paths
from agent.gpus import condition, health
from agent.host.state_files import Stores
from agent.model.events import Event
from agent.model.snapshot import SeenGpus
from agent.observe.scan import Scan
from agent.part import NodeState, Part
from agent.util.log import LogOnce


class StateSaver(Part):
    """Saves the config, the GPUs and their faults, and ends the cordons of swapped cards."""

    name = "state saver"

    def __init__(self, paths: Paths, remember: Callable[[Config], None]) -> None:
        self._stores = Stores(paths)
        self._remember = remember
        # One file that is damaged must not keep the others from being written.
        saves = (
            self._save_unsaved,
            self._follow_cordons,
            self._save_gpus,
            self._save_xids,
            self._save_cards,
            self._save_health,
            self._follow_overruled,
        )
        self._saves = [(save, LogOnce("state_failed")) for save in saves]

    def configure(self, config: Config) -> None:
        """Keeps the config as the last good one."""
        with LogOnce("state_failed"):
            self._remember(config)

    def update(self, state: NodeState, _events: Sequence[Event]) -> None:
        """Brings each file up to date."""
        for save, trouble in self._saves:
            with trouble:
                save(state.scan)

    def _save_unsaved(self, _scan: Scan) -> None:
        self._stores.save_unsaved()

    def _follow_cordons(self, scan: Scan) -> None:
        store, gpus = self._stores.cordons, scan.snapshot.gpus
        if health.in_force(store.read(), gpus) != store.read():
            store.update(lambda old: health.in_force(old, gpus))

    def _save_gpus(self, scan: Scan) -> None:
        if scan.snapshot.gpus:
            self._stores.seen_gpus.overwrite(SeenGpus(scan.snapshot.gpus))

    def _save_xids(self, scan: Scan) -> None:
        store, seen, codes = self._stores.xids, scan.xids, scan.config.health.xids
        if seen.xids and seen != store.read():
            store.update(lambda old: health.remember(old, seen.xids, seen.boot_id, codes))

    def _save_cards(self, scan: Scan) -> None:
        store, gpus = self._stores.cards, scan.snapshot.gpus
        if health.with_cards(store.read(), gpus) != store.read():
            store.update(lambda old: health.with_cards(old, gpus))

    def _save_health(self, scan: Scan) -> None:
        if scan.snapshot.gpus:
            self._stores.health.overwrite(scan.snapshot.health)

    def _follow_overruled(self, scan: Scan) -> None:
        # Only what this scan went by, since `reset faults` may have seen a newer reading.
        known, snapshot = scan.snapshot.overruled, scan.snapshot
        if (left := condition.still_overruled(known, snapshot)) != known:
            self._stores.overruled.update(lambda stored: left if stored == known else stored)
