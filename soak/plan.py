"""How long and how hard a scene is played."""

import math
import threading
from collections.abc import Collection
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Plan:
    """A scene lasts until it has had its starts and every fault, unless it is cut short."""

    starts: int = 0
    seconds: float = math.inf  # cuts it short
    seed: int = 1
    lanes: int = 0  # episodes at once; 0 leaves it to the scene
    patience: float = 60  # how long the agent has for anything
    slack: float = 10  # how late a busy machine may be with what is due at a certain time
    pace: float = 1  # multiplies the swarm's rests and long lives
    faults: Collection[str] = ()  # by their flags' names; none stands for all
    stop: threading.Event = field(default_factory=threading.Event)  # cuts it short, too

    def includes(self, fault: str) -> bool:
        return not self.faults or fault in self.faults

    def scaled(self, seconds: float) -> float:
        return self.pace * seconds

    def is_cut_short(self, seconds: float) -> bool:
        return self.stop.is_set() or seconds >= self.seconds

    def is_reached(self, seconds: float, starts: int, share: float = 1) -> bool:
        return self.is_cut_short(seconds / share) or starts >= share * self.starts
