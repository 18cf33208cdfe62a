"""Parses amounts of GPU memory, as people type them."""

import re

# As in Docker's --memory, a bare G is a GiB.
_BYTES = {"mb": 10**6, "gb": 10**9, "m": 2**20, "g": 2**30, "mi": 2**20, "gi": 2**30}
_BYTES |= {"mib": 2**20, "gib": 2**30}


def parse_size(text: str) -> int:
    """Returns the bytes in a size such as 40GiB. Raises ValueError."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]+)", text.strip().lower())
    if match is None or match[2] not in _BYTES:
        raise ValueError(f"{text[:40]!r} must be a size such as 40GiB")
    return int(float(match[1]) * _BYTES[match[2]])
