"""Parses what a container asks of the gate. Its environment is all that a runtime sees of that."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from agent.allocation import assignment
from agent.allocation.formats import Claim
from agent.allocation.sizes import parse_size

LEASE, LEASE_NAME, LEASE_MIN_MEMORY = "GPU_LEASE", "GPU_LEASE_NAME", "GPU_LEASE_MIN_MEMORY"


class RefusedError(Exception):
    """Says that the container must not start. The message reaches whoever tried to start it."""


class ShortageError(RefusedError):
    """Says that the container cannot have its GPUs now, but may later."""

    def __init__(self, message: str, partial: Claim | None = None) -> None:
        super().__init__(message)
        self.partial = partial or Claim("swarm")  # what it could have had, which is too little


class Reservation(NamedTuple):
    """Holds what Swarm promised a task, as read from its DOCKER_RESOURCE_* variables."""

    variables: tuple[str, ...]
    values: tuple[str, ...]  # the devices that Swarm named
    counts: tuple[tuple[str, int], ...] = ()  # by variable, where it said only how many


class Lease(NamedTuple):
    """Holds a request for GPUs without Swarm, as read from the GPU_LEASE* variables."""

    size: int
    name: str = ""
    min_memory: int = 0
    earlier: tuple[str, ...] = ()  # the GPUs that this container had when it last ran


class Monitor(NamedTuple):
    """Stands for a request to see every GPU and hold none."""


Request = Reservation | Lease | Monitor


def parse_request(
    environment: Mapping[str, str], variable: str = "", counted: Collection[str] = ()
) -> Request | None:
    """Returns what a container asks for, or None. Raises RefusedError if the request is invalid.

    `variable` is Swarm's for the node's own kind of GPU. The `counted` variables hold numbers of
    GPUs.
    """
    # Empty is unset, as a Compose file's ${GPU_LEASE:-} makes it.
    size, name, memory = (
        environment.get(key, "").strip() for key in (LEASE, LEASE_NAME, LEASE_MIN_MEMORY)
    )
    reservation = parse_reservation(environment, variable, counted)
    if reservation and size:
        raise RefusedError(f"this task reserves GPUs from Swarm and also sets {LEASE}; drop one")
    if (name or memory) and size.lower() in ("", "monitor"):
        needy = LEASE_NAME if name else LEASE_MIN_MEMORY
        raise RefusedError(f"{needy} needs {LEASE} to be a number of GPUs")
    if not size:
        return reservation
    if size.lower() == "monitor":
        return Monitor()
    if not re.fullmatch(r"[1-9][0-9]{0,2}", size):
        raise RefusedError(f"{LEASE}={size[:40]!r} must be a number of GPUs from 1, or monitor")
    if not re.fullmatch(r"[\w.-]{0,128}", name, re.ASCII):
        raise RefusedError(f"{LEASE_NAME} takes up to 128 letters, digits, '.', '_' and '-'")
    return Lease(int(size), name, _bytes(memory) if memory else 0)


def parse_reservation(
    environment: Mapping[str, str], variable: str = "", counted: Collection[str] = ()
) -> Reservation | None:
    """Returns what Swarm reserved for a task, or None if that is no GPU.

    It goes by the values where they tell, so that it works without an inventory.
    """
    found = {
        name: assignment.split_values(text)
        for name, text in assignment.gpu_variables(environment, variable).items()
        if assignment.names_device(text) or assignment.may_name_device(text)  # not a count
    }
    values = [value for each in found.values() for value in each]
    if len(found) > 1:  # two kinds may list one GPU
        values = list(dict.fromkeys(values))
    counts = {
        name: int(environment[name])
        for name in counted
        if re.fullmatch(r"[0-9]{1,9}", environment.get(name, ""))
    }
    if not (found or counts):
        return None
    return Reservation((*found, *counts), tuple(values), tuple(counts.items()))


def _bytes(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise RefusedError(f"{LEASE_MIN_MEMORY}={error}") from None
