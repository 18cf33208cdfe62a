"""Keeps the gate's inventory current while the daemon runs."""

from collections.abc import Sequence

from agent.advertise.rules import inventory
from agent.allocation.formats import Inventory
from agent.host import gate
from agent.model.events import Event
from agent.part import NodeState, Part
from agent.setup import gate_choice
from agent.util.log import LogOnce


class InventoryWriter(Part):
    """Writes the inventory whenever the node has changed, and checks it at each listing."""

    name = "inventory writer"

    def __init__(self) -> None:
        self._trouble = LogOnce("setup_suspended")

    def update(self, state: NodeState, _events: Sequence[Event]) -> float | None:
        """Brings the inventory up to date, and asks to try again soon if that fails."""
        with self._trouble:
            _write(state)
        return state.scan.config.verify.interval if self._trouble.cause else None


def _write(state: NodeState) -> None:
    config = state.scan.config
    wrapper_exists = config.gate.path.exists()

    def change(published: Inventory | None) -> Inventory | None:
        fresh = inventory.due(state.assessment, config, published, wrapper_exists)
        # The old config would undo a `sync` that used the new one, but a fault cannot wait.
        if fresh and published and state.scan.awaits_reload:
            return inventory.health_only(fresh, published)
        return fresh

    if wrapper_exists or gate_choice.is_wanted(state.scan.snapshot, config):
        gate.update_inventory(config.paths.run, change)
