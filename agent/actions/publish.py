"""Keeps the gate's inventory current."""

from agent.allocation.formats import INVENTORY_FILE
from agent.config import Config
from agent.host.gate import publish_inventory
from agent.model.judged import Assessment
from agent.rules.advertise.inventory import inventory


def keep_inventory(assessment: Assessment, config: Config, dockerd_is_down: bool = False) -> None:
    """A good inventory is never replaced by one made on less evidence."""
    snapshot, path = assessment.snapshot, config.paths.run / INVENTORY_FILE
    # Containers made under the gate go on using it after it is turned off.
    if not (config.gate.enabled or config.gate.path.exists()) or not snapshot.gpus:
        return
    knows_gpus = snapshot.gpus_complete or bool(snapshot.lost or snapshot.pause)
    knows_offer = snapshot.engine is not None or dockerd_is_down
    if (knows_gpus and knows_offer) or not path.exists():
        publish_inventory(path, inventory(assessment, config))
