"""Knows which releases of Docker have which of Swarm's scheduling bugs. Any manager may lead."""

import re


def evicts_counts(version: str) -> bool:
    """Tells whether a leader with this Docker evicts tasks that hold part of a count."""
    number = _parse(version)
    return number is not None and (23, 0, 2) <= number <= (25, 0, 2)


def counts_finished_jobs(version: str) -> bool:
    """Tells whether a leader with this Docker still counts a finished job against its node."""
    number = _parse(version)
    return number is not None and number < (29, 6, 0)


def _parse(version: str) -> tuple[int, int, int] | None:
    found = re.match(r"(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", version)
    return (int(found[1]), int(found[2]), int(found[3] or 0)) if found else None
