"""The steps of withholding, for the daemon's log and for an operator."""

from agent.cluster.withholding_records import (
    AddImage,
    AddPlaceholder,
    Obstacle,
    RemoveImage,
    RemovePlaceholder,
    WithholdingStep,
)
from agent.util.log import log


def describe(step: WithholdingStep) -> str:
    """What it does, to follow "Would"."""
    match step:
        case AddPlaceholder(name, hostname=node):
            return f"add the placeholder {name} on {node}"
        case RemovePlaceholder(name):
            return f"remove the placeholder {name}"
        case AddImage():
            return "add the placeholders' image"
        case RemoveImage():
            return "remove the placeholders' image"


def log_step(step: WithholdingStep) -> None:
    match step:
        case AddPlaceholder(name, hostname=node, kind=kind, reason=reason):
            log.warning("placeholder_added", service=name, node=node, kind=kind, reason=reason)
        case RemovePlaceholder(name, hostname=node, reason=reason):
            log.info("placeholder_removed", service=name, node=node, reason=reason)
        case AddImage():
            log.info("placeholder_image_added")
        case RemoveImage():
            log.info("placeholder_image_removed")


def log_obstacle(obstacle: Obstacle) -> None:
    log.warning(
        "withholding_hindered", node=obstacle.hostname, message=obstacle.message, fix=obstacle.fix
    )
