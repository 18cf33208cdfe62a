"""How long and how hard a scene is played."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    """A scene lasts until it has had its time and its starts, and every fault at least once."""

    seconds: float = 0
    starts: int = 0
    seed: int = 1
    lanes: int = 4
    patience: float = 60  # how long the agent has for anything
    tolerance: float = 3  # how far a time in the history may be from the truth
    faults: Collection[str] = ()  # by their flags' names; none stands for all

    def includes(self, fault: str) -> bool:
        return not self.faults or fault in self.faults

    def is_reached(self, seconds: float, starts: int, share: float = 1) -> bool:
        return seconds >= share * self.seconds and starts >= share * self.starts
