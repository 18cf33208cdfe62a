"""Joins what Docker and the gate know of containers that failed to start."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from agent.allocation.formats import RUNTIME_NAME, Refusal
from agent.allocation.waiting import UNWANTED
from agent.model.snapshot import FailedStart

_QUIET_AFTER = 30.0


def merged(from_docker: Sequence[FailedStart], refusals: Iterable[Refusal]) -> list[FailedStart]:
    """Returns each failed try once, oldest first.

    Docker has only a container's last try, while the gate has all that it refused.
    """
    failures = [
        FailedStart(r.container, r.name or r.container[:12], r.service, r.at, r.error)
        for r in refusals
    ]
    last_refusals = {failure.container: position for position, failure in enumerate(failures)}
    for failure in from_docker:
        position = last_refusals.get(failure.container)
        if position is not None and is_refusal(failure):
            failures[position] = replace(failure, at=failures[position].at)
        else:
            failures.append(failure)
    # A task that was let go, as its service was removed or changed, has not failed anyone.
    wanted = (failure for failure in failures if UNWANTED not in failure.error)
    return sorted(wanted, key=lambda failure: failure.at)


def current(
    failures: Iterable[FailedStart], in_docker: Collection[str], now: float, resync: float
) -> tuple[FailedStart, ...]:
    """Returns the failures that are recent, or that another try follows.

    `in_docker` are the ids of the failed containers that Docker still has.
    """
    window = max(_QUIET_AFTER, 2 * resync)  # so that the daemon sees each at least once
    return tuple(
        failure
        for failure in failures
        if failure.retried or abs(now - failure.at) < window
        # A task whose container is gone belongs to a service that was removed, or has newer ones.
        if not failure.service or failure.container in in_docker
    )


def is_refusal(failure: FailedStart) -> bool:
    """Tells whether the error came from the gate."""
    return f"{RUNTIME_NAME}: " in failure.error
