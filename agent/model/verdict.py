"""Chooses the word by which a screen sums up a node or a swarm."""

from collections.abc import Iterable, Mapping
from typing import Any

# The findings in which assignment, reach and use disagree.
_DRIFT = (
    "wrong-gpu",
    "over-exposed",
    "unreachable",
    "double-booked",
    "unreserved-use",
    "invalid-assignment",
)


def verdict_word(verdict: str, findings: Iterable[Mapping[str, Any]]) -> str:
    """Returns `ok`, `unknown`, `drift`, or else the worst severity, from a document's two keys.

    For programs, the verdict `drift` stands for any kind of trouble. People get the exact word.
    """
    if verdict != "drift":
        return verdict
    counting = [finding for finding in findings if finding["severity"] != "info"]
    if any(finding["code"] in _DRIFT for finding in counting):
        return "drift"
    is_critical = any(finding["severity"] == "critical" for finding in counting)
    return "critical" if is_critical else "warning"
