"""Guesses which deployed stack the files describe, since they do not carry its name."""

from collections.abc import Sequence

from agent.cluster.records import Service, Swarm
from agent.stack.records import StackService

_IMAGE_LABEL = "com.docker.stack.image"


def deployed_as(services: Sequence[StackService], swarm: Swarm) -> str:
    """Returns the name of the most similar deployed stack, or an empty string if none is alike."""
    stacks: dict[str, dict[str, Service]] = {}
    for service in swarm.services:
        if service.stack:
            short_name = service.name.removeprefix(f"{service.stack}_")
            stacks.setdefault(service.stack, {})[short_name] = service
    likeness = {name: _likeness(services, deployed) for name, deployed in stacks.items()}
    alike = [name for name in stacks if likeness[name]]
    return max(alike, key=likeness.__getitem__, default="")


def _likeness(services: Sequence[StackService], deployed: dict[str, Service]) -> tuple[int, ...]:
    """Scores how well a deployed stack matches.

    The score is empty if it is another stack. Many stacks have a `redis`, so a service in common
    counts only if it reserves something, or if the files merely add services.
    """
    shared = [(each, deployed[each.name]) for each in services if each.name in deployed]
    reserving = sum(bool(old.needs.resources) for _, old in shared)
    if not reserving and len(shared) < len(deployed):
        return ()
    same_images = sum(new.image.text == old.labels.get(_IMAGE_LABEL) for new, old in shared)
    same_needs = sum(new.needs.resources == old.needs.resources for new, old in shared)
    return reserving, len(shared), same_images, same_needs, -len(deployed)
