"""Episodes that are played side by side, from a shuffled deck."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")


class Deck(Generic[T]):
    """Endless, and for any thread. It deals each episode once, and then rounds of their turns."""

    def __init__(self, turns: Mapping[T, int], seed: int) -> None:
        self._cards = [episode for episode, count in turns.items() for _ in range(count)]
        self._chance = random.Random(seed)
        self._left = self._chance.sample(list(turns), len(turns))
        self._lock = threading.Lock()
        self.has_gone_round = False

    def has(self, episode: T) -> bool:
        return episode in self._cards

    def draw(self) -> T:
        with self._lock:
            self._left = self._left or self._chance.sample(self._cards, len(self._cards))
            self.has_gone_round |= len(self._left) == 1
            return self._left.pop(0)


@contextlib.contextmanager
def churning(
    count: int, play: Callable[[random.Random], None], chance: random.Random
) -> Iterator[None]:
    """Each lane calls `play` over and over. At the end, what has begun is played out."""
    done = threading.Event()

    def churn(own: random.Random) -> None:
        while not done.is_set():
            play(own)

    chances = (random.Random(chance.random()) for _ in range(count))
    lanes = [threading.Thread(target=churn, args=(each,), daemon=True) for each in chances]
    for lane in lanes:
        lane.start()
    try:
        yield
    finally:
        done.set()
    for lane in lanes:
        lane.join()


def title(script: Callable[..., object]) -> str:
    """An episode's or a fault's name in services and flags."""
    return script.__name__.strip("_").replace("_", "-")
