"""Tells the new messages of a task's log from those that an earlier reading has given."""

from dataclasses import dataclass, field
from typing import NamedTuple

from agent.util.durations import parse_timestamp

_OUT_OF_ORDER = 5.0  # the two streams' messages can be so by a moment


class Message(NamedTuple):
    """Holds a line, or a piece of a long one. All of a line's pieces have the first one's time."""

    stream: int
    stamp: bytes  # of a fixed width, so that it sorts
    data: bytes


class _Place(NamedTuple):
    stamp: bytes = b""
    nth: int = 0  # of the messages with that time


@dataclass
class Reading:
    """Holds how far one request for the log has come, by stream."""

    first: dict[int, Message] = field(default_factory=dict)
    places: dict[int, _Place] = field(default_factory=dict)

    def place_of(self, message: Message) -> _Place:
        """Returns the place in its stream of the message that has come next."""
        last = self.places.get(message.stream, _Place())
        is_first_again = self.first.setdefault(message.stream, message) == message and (
            message.data.endswith(b"\n") or last.stamp > message.stamp
        )
        # A node whose dockerd is back after a crash answers the same request from its start.
        if message.stamp > last.stamp or is_first_again:
            place = _Place(message.stamp, 1)
        else:  # also from a clock that was set back
            place = _Place(last.stamp, last.nth + 1)
        self.places[message.stream] = place
        return place


@dataclass
class Printed:
    """Holds how far a log has been printed, by stream."""

    places: dict[int, _Place] = field(default_factory=dict)
    mid_line: set[int] = field(default_factory=set)

    def take(self, message: Message, reading: Reading) -> bool:
        """Tells whether a reading's next message is new, and if so counts it as printed."""
        place = reading.place_of(message)
        if place <= self.places.get(message.stream, _Place()):
            return False
        self.places[message.stream] = place
        if message.data.endswith(b"\n"):
            self.mid_line.discard(message.stream)
        else:
            self.mid_line.add(message.stream)
        return True

    def since(self) -> int:
        """Returns the time from which another reading must start, to miss nothing."""
        if not self.places:
            return 0
        # An open line, such as a progress bar, is read from its start, to count its pieces.
        stamps = [self.places[stream].stamp for stream in self.mid_line]
        stamp = min(stamps, default=max(self.places.values()).stamp)
        return max(0, int(parse_timestamp(stamp.decode()) - _OUT_OF_ORDER))
