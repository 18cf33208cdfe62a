"""Defines the steps of withholding, which keeps Swarm from booking GPUs that are out of service."""

from dataclasses import dataclass, field

NAME_PREFIX = "gpu-withheld-"
TRIES_LABEL = "swarm-gpu-agent.tries"


@dataclass(frozen=True)
class AddPlaceholder:
    """Creates a placeholder service, which takes one of `kind` off a node's count."""

    name: str
    node_id: str
    hostname: str
    kind: str
    reason: str
    tries: int = 1  # how many of this name there have been in a row
    is_parked: bool = False  # it gets no task, and only remembers the tries


@dataclass(frozen=True)
class RemovePlaceholder:
    """Removes a placeholder service, which gives whatever it reserved back to Swarm."""

    name: str
    service_id: str
    hostname: str
    reason: str


@dataclass(frozen=True)
class AddImage:
    """Gives this node the empty image without which a placeholder holds nothing there."""


@dataclass(frozen=True)
class RemoveImage:
    """Removes the placeholders' image from this node."""

    even_if_used: bool = False


WithholdingStep = AddPlaceholder | RemovePlaceholder | AddImage | RemoveImage


@dataclass(frozen=True)
class Obstacle:
    """Says why a node's placeholders may not be what they should, and what to do about it."""

    hostname: str
    message: str = field(compare=False)  # its figures may change while it lasts
    fix: str


@dataclass(frozen=True)
class Withholding:
    """Holds a plan for the placeholders: the steps to take, and the obstacles to report."""

    steps: tuple[WithholdingStep, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()
    # The ids of the nodes on which a placeholder and a task could be given the same UUID.
    at_risk: frozenset[str] = field(default=frozenset(), compare=False)
