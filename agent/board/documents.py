"""Lists what the board reads, and how often. Each document is that of a `cluster` command."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agent.board.reading import SharedReading
from agent.model.documents import Document

STATUS_REST = 5.0
PAST_REST = 120.0
MOST_HOLDS = 50_000  # in the history of all nodes
_PERIODS = {"day": 86400.0, "week": 7 * 86400.0}
# The daemon passes on only a few requests at once, and the commands need their turn too.
_PAST_AT_ONCE = 2


@dataclass(frozen=True)
class Source:
    """Holds the ways to read a swarm, real or simulated. Each may raise AgentError."""

    status: Callable[[], Document]
    history: Callable[[float], Document]  # since that time
    usage: Callable[[float], Document]  # by owner, since that time


def readings(source: Source, clock: Callable[[], float]) -> dict[str, SharedReading]:
    """Returns the readings by their path. Only a history is split, and has a part for each node."""
    turn = threading.Semaphore(_PAST_AT_ONCE)

    def history(seconds: float) -> dict[str, Document]:
        with turn:
            return _by_node(source.history(time.time() - seconds))

    def usage(seconds: float) -> dict[str, Document]:
        with turn:
            return {"": source.usage(time.time() - seconds)}

    found = {"/status": SharedReading(lambda: {"": source.status()}, STATUS_REST, clock)}
    for period, seconds in _PERIODS.items():
        found[f"/{period}/history"] = SharedReading(partial(history, seconds), PAST_REST, clock)
        found[f"/{period}/usage"] = SharedReading(partial(usage, seconds), PAST_REST, clock)
    return found


def _by_node(history: Document) -> dict[str, Document]:
    """Splits a history by host name, so that a browser fetches only the nodes that it shows."""
    parts: dict[str, Document] = {
        node["hostname"]: {**history, "nodes": [], "holds": [], "events": [], "missing": []}
        for node in history["nodes"]
    }
    for key, hostname in (("nodes", "hostname"), ("holds", "node"), ("events", "node")):
        for row in history[key]:
            parts[row[hostname]][key].append(row)
    for hostname in history["missing"]:
        parts[hostname]["missing"].append(hostname)
    return parts
