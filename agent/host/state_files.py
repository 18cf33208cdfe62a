"""Opens the state files that the features share. docs/architecture.md lists all stored files."""

from pathlib import Path

from agent.allocation.formats import CORDONS_FILE, SPARE_PREFIX
from agent.config.schema import Paths
from agent.host.store import Store
from agent.model.health import Health, Overruled
from agent.model.snapshot import SeenGpus
from agent.model.stored import Cordons, KeptXids, KnownCards, Ledger, Pause, Written


class Stores:
    """Holds a `Store` for each shared state file, under the folders that the config names."""

    def __init__(self, paths: Paths) -> None:
        def spare(name: str) -> Path:
            return paths.run / f"{SPARE_PREFIX}{name}"

        self.written = Store(paths.state / "advertise.json", Written())
        self.pause = Store(paths.state / "pause.json", Pause(), spare=spare("pause.json"))
        self.ledger = Store(paths.state / "restarts.json", Ledger())
        self.xids = Store(paths.state / "xids.json", KeptXids())
        self.cards = Store(paths.state / "cards.json", KnownCards())
        self.cordons = Store(paths.state / CORDONS_FILE, Cordons(), spare=spare(CORDONS_FILE))
        self.seen_gpus = Store(paths.run / "gpus.json", SeenGpus())
        self.health = Store(paths.run / "health.json", Health())
        self.overruled = Store(paths.state / "overruled.json", Overruled())

    def unsaved(self) -> tuple[str, ...]:
        """Lists the files whose records are only in the run folder, which a reboot empties."""
        return tuple(str(store.path) for store in (self.cordons, self.pause) if store.is_unsaved)

    def save_unsaved(self) -> None:
        """Moves those records back to the state folder, if it has room again."""
        if self.cordons.is_unsaved:
            self.cordons.update(lambda same: same)
        if self.pause.is_unsaved:
            self.pause.update(lambda same: same)
