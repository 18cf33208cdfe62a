"""Every file in which the agent keeps state. docs/architecture.md lists them."""

from dataclasses import dataclass

from agent.config import Paths
from agent.host.store import Store
from agent.memory import Ledger, Pause, XidHistory
from agent.model import AlertState, Gpu


@dataclass(frozen=True)
class Written:
    """What the agent must remember about its own edits to daemon.json."""

    kind: str | None = None  # stack files name it, so it must survive another tool's rewrite
    default_runtime: str | None = None  # the one that the gate took the place of
    others_digest: str | None = None  # of everyone else's keys, as dockerd started with them


@dataclass(frozen=True)
class SeenGpus:
    """A lost GPU no longer tells its UUID."""

    gpus: tuple[Gpu, ...] = ()


class Stores:
    def __init__(self, paths: Paths) -> None:
        self.written = Store(paths.state / "advertise.json", Written())
        self.pause = Store(paths.state / "pause.json", Pause())
        self.ledger = Store(paths.state / "restarts.json", Ledger())
        self.alerts = Store(paths.state / "alerts.json", AlertState())
        self.xids = Store(paths.state / "xids.json", XidHistory())
        self.seen_gpus = Store(paths.run / "gpus.json", SeenGpus())
