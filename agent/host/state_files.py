"""Every file in which the agent keeps state. docs/architecture.md lists them."""

from agent.allocation.formats import CORDONS_FILE
from agent.config import Paths
from agent.host.store import Store
from agent.model.alerts import AlertState, Unsent
from agent.model.seen import SeenGpus
from agent.model.stored import Cordons, KeptXids, KnownCards, Ledger, Pause, Written


class Stores:
    def __init__(self, paths: Paths) -> None:
        self.written = Store(paths.state / "advertise.json", Written())
        self.pause = Store(paths.state / "pause.json", Pause())
        self.ledger = Store(paths.state / "restarts.json", Ledger())
        self.alerts = Store(paths.state / "alerts.json", AlertState())
        self.outbox = Store(paths.state / "outbox.json", Unsent())
        self.xids = Store(paths.state / "xids.json", KeptXids())
        self.cards = Store(paths.state / "cards.json", KnownCards())
        self.cordons = Store(paths.state / CORDONS_FILE, Cordons())
        self.seen_gpus = Store(paths.run / "gpus.json", SeenGpus())
