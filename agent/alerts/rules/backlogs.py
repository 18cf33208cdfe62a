"""Decides whose the unsent messages are, after the list of webhooks has been edited."""

from collections.abc import Callable, Sequence

from agent.alerts.records import Backlog

# The surest sign first. The URL comes before the name, as an unnamed webhook's name is its place.
_SIGNS: tuple[Callable[[Backlog], object], ...] = (
    lambda backlog: (backlog.format, backlog.digest, backlog.name),
    lambda backlog: (backlog.format, backlog.digest),  # renamed, or moved in the list
    lambda backlog: (backlog.format, backlog.name),  # given another URL
)


def match(old: Sequence[Backlog], new: Sequence[Backlog]) -> dict[int, int]:
    """Maps each place in `new` whose webhook was there before to its place in `old`."""
    places: dict[int, int] = {}
    for sign in _SIGNS:
        for new_place, backlog in enumerate(new):
            for old_place, known in enumerate(old):
                is_free = new_place not in places and old_place not in places.values()
                if is_free and sign(known) == sign(backlog):
                    places[new_place] = old_place
    return places
