"""What the daemon does for the node's set-up at each turn of its loop."""

import contextlib
from collections.abc import Callable

from agent.advertise.advertiser import Advertiser
from agent.advertise.rules import inventory
from agent.allocation.formats import Inventory
from agent.cluster.withholder import Withholder
from agent.config.schema import Config
from agent.doctor.monitor import SetupMonitor
from agent.host import gate
from agent.model.assessment import Assessment
from agent.observe.observer import Observer
from agent.util.errors import AgentError, ConfigError
from agent.util.log import LogOnce


class Upkeep:
    """Keeps the gate's inventory and the placeholders current, notices faults, and starts syncs."""

    def __init__(self, observer: Observer, load_config: Callable[[], Config]) -> None:
        self._observer = observer
        self._load_config = load_config
        self.checkup = SetupMonitor()
        self._withholder = Withholder()
        self._state_trouble = LogOnce("state_failed")
        self._inventory_trouble = LogOnce("setup_suspended")
        self._suspension = LogOnce("setup_suspended")

    def turn(self, assessment: Assessment, advertiser: Advertiser, may_have_changed: bool) -> None:
        observer, snapshot, config = self._observer, assessment.snapshot, self._observer.config
        awaits_reload = self._awaits_reload()
        if may_have_changed:
            with self._state_trouble:
                observer.stored.keep(snapshot.gpus)
        if may_have_changed or self._inventory_trouble.cause:
            with self._inventory_trouble:
                self._publish_inventory(assessment, awaits_reload)
        self._withholder.consider(assessment, config)
        with self._suspension:
            if awaits_reload:
                raise AgentError(
                    "The config file has changed, so daemon.json and the gate are left alone.",
                    "Run `swarm-gpu-agent sync`, or reload the agent.",
                )
            if may_have_changed or self._suspension.cause:
                self.checkup.review(snapshot, observer.setup, config)
            advertiser.consider(snapshot, observer.reading, observer.daemon_json)

    def _awaits_reload(self) -> bool:
        """By the old config, it would find fault with a `sync` that used the new, and undo it."""
        with contextlib.suppress(ConfigError):
            return self._load_config().node_setup != self._observer.config.node_setup
        return False

    def _publish_inventory(self, assessment: Assessment, awaits_reload: bool) -> None:
        config = self._observer.config
        wrapper_exists = config.gate.path.exists()

        def change(published: Inventory | None) -> Inventory | None:
            fresh = inventory.due(assessment, config, published, wrapper_exists)
            if fresh and published and awaits_reload:  # a fault cannot wait for that
                return inventory.health_only(fresh, published)
            return fresh

        if config.gate.enabled or wrapper_exists:
            gate.update_inventory(config.paths.run, change)
