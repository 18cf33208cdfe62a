"""How a hold is divided, so that its hours since any moment can be told truthfully.

A query takes the share of a stretch that lies in its period. So a stretch may grow only for as
long as it is nearly all one thing: a week of training is one row, and so is a week of sleep.
"""

from dataclasses import replace

from agent.model.activity import Stretch

TOLERANCE = 30.0  # the seconds by which a cut may be off


def extended(last: Stretch | None, piece: Stretch) -> Stretch:
    """`last` with the piece that follows it, or else that piece as a new stretch."""
    if last is None or last.account != piece.account:
        return piece
    joined = replace(last, end=piece.end, seconds=last.seconds.plus(piece.seconds))
    return joined if _is_even(joined) else piece


def _is_even(stretch: Stretch) -> bool:
    held, known, busy = stretch.seconds
    clock_step = abs(stretch.end - stretch.start - held)
    return clock_step <= 1 and all(min(part, held - part) <= TOLERANCE for part in (known, busy))
