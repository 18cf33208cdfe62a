"""Whether a GPU can be had, and by whom."""

from dataclasses import dataclass
from typing import Literal

State = Literal["free", "held", "faulty", "cordoned", "excluded", "unknown"]


@dataclass(frozen=True)
class Standing:
    state: State = "unknown"
    kind: str | None = None  # under which dockerd advertises it; empty if it does not
    for_lease: bool = False  # the gate hands it out, and Swarm does not
