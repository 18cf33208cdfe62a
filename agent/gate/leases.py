"""Keeps leases between a container's runs, as Docker gives up at the first refused restart."""

import contextlib
import os
import time
from collections.abc import Callable

from agent.allocation import formats
from agent.allocation.formats import Claim
from agent.gate import bundles

DRIVER_WAIT = 60
_KEPT = 256


def recall(state_folder: str) -> dict[str, Claim]:
    """Returns each container's last lease, by id. Without them, leases are merely chosen afresh."""
    try:
        return formats.load_leases(bundles.read(f"{state_folder}/{formats.LEASES_FILE}"))
    except (OSError, ValueError):
        return {}


def remember(state_folder: str, container: str, claim: Claim) -> None:
    """Stores a container's lease in place of other leases of those GPUs. Call it under the lock.

    Containers that share the same named lease keep their entries.
    """
    earlier = recall(state_folder)
    if earlier.get(container) == claim:
        return
    others = [
        (key, each)
        for key, each in earlier.items()
        if key != container
        if set(each.gpus).isdisjoint(claim.gpus) or (claim.name and each == claim)
    ]
    data = formats.dump_leases(dict([*others, (container, claim)][-_KEPT:]))
    with contextlib.suppress(OSError):  # a full disk is no reason to refuse a container
        os.makedirs(state_folder, 0o755, exist_ok=True)
        bundles.write(f"{state_folder}/{formats.LEASES_FILE}", data, 0o644)


def wait_until(is_ready: Callable[[], bool], seconds: float = DRIVER_WAIT) -> None:
    """Polls until `is_ready`, or for `seconds` at most, as dockerd's start waits for containers."""
    deadline = time.monotonic() + seconds
    while not is_ready() and time.monotonic() < deadline:
        time.sleep(0.1)
