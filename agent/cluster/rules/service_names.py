"""Finds the service that a name on the command line means."""

import difflib

from agent.cluster.records import Service, Swarm
from agent.model.phrases import listing
from agent.util.errors import AgentError


def service_named(name: str, swarm: Swarm) -> Service:
    """Finds a service by its name or, as Docker allows, by the start of its id.

    Raises AgentError, with any similar names, unless exactly one matches.
    """
    found = [service for service in swarm.services if service.name.lower() == name.lower()]
    found = found or [service for service in swarm.services if name and service.id.startswith(name)]
    if len(found) == 1:
        return found[0]
    names = [service.name for service in swarm.services]
    in_stacks = [each for each in names if each.endswith(f"_{name}")]
    close = [each.name for each in found] or in_stacks or difflib.get_close_matches(name, names, 1)
    hint = f"Similar: {listing(close, 4)}. " if close else ""
    raise AgentError(f"No service is named {name!r}.", f"{hint}See `docker service ls`.")
