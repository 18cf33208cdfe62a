"""Decides, for tasks that find no GPU, who goes first and when waiting ends."""

from collections.abc import Collection, Mapping

from agent.allocation.allocate import allocate
from agent.allocation.formats import Fate, Inventory
from agent.allocation.pool import Holders
from agent.allocation.request import RefusedError, Request, ShortageError

UNWANTED = "Swarm no longer wants this task"
AWAITS_CLEARANCE = "it has its GPUs, and starts once all of its job can"


def with_waiters(
    holders: Holders, ahead: Mapping[str, Request], inventory: Inventory, cordoned: Collection[str]
) -> Holders:
    """Adds to the holders what is due to the tasks that came earlier, which are given in order.

    One that needs more GPUs than are free keeps those that are, or small tasks would starve it.
    One that even an empty node could not serve keeps nothing, and so holds nobody up.
    """
    everyone = dict(holders)
    for container, request in ahead.items():
        try:
            everyone[container] = allocate(request, inventory, everyone, cordoned=cordoned)
        except ShortageError as shortage:
            if can_be_served(request, inventory, {}, cordoned):
                everyone[container] = shortage.partial
        except RefusedError:  # its own gate is about to refuse it
            continue
    return everyone


def can_be_served(
    request: Request, inventory: Inventory | None, holders: Holders, cordoned: Collection[str]
) -> bool:
    """Tells whether `allocate` would succeed."""
    try:
        allocate(request, inventory, holders, cordoned=cordoned)
    except RefusedError:
        return False
    return True


def reason_to_give_up(
    fate: Fate, silence: float, patience: float, *, holder_is_leaving: bool
) -> str:
    """Says why a waiting task is to be refused now, or returns "" if it goes on waiting.

    `silence` is the seconds since a manager last told its fate, or else since it came.
    """
    if fate == "unwanted":
        return UNWANTED
    if holder_is_leaving:
        return ""
    if fate == "retried":
        return "Swarm will try again"
    if fate in ("held", "cleared"):
        return "The queue will try again"
    if silence > patience:
        return f"No manager's agent has said within {patience:g}s that the task should wait"
    return ""
