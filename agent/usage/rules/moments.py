"""Parses a moment, as people type it. Without a zone it is in local time."""

import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo

from agent.util.durations import parse_span

_FORMS = "write it like 7d, 03:00, 2026-03, 2026-03-14 or 2026-03-14T03:00:00Z"
_DAY_SECONDS = 86400.0
_LAST_MOMENT = 10.0**10 - 1  # in the year 2286; the agents take no more digits
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY = r"(?P<day>today|yesterday|\d{4}[-/]\d\d?[-/]\d\d?|\d{8})"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?)?"
    r" ?(?P<half>am|pm)? ?(?P<zone>z|utc|[+-]\d\d(?::?[0-5]\d)?)?"
)


def start_of_history(since: float | None, until: float | None, now: float) -> float:
    """Returns where a history begins, which by default is a day before it ends."""
    if since is not None:
        return since
    return max((now if until is None else min(until, now)) - _DAY_SECONDS, 0.0)


def parse_moment(text: str, now: float, *, may_lie_ahead: bool = False) -> float:
    """Returns the moment in seconds since 1970. Raises ValueError, with the cause."""
    typed = " ".join(text.lower().split())
    if re.fullmatch(r"[\d.]{1,7}", typed):
        raise ValueError(f"{text!r} could be a duration, an hour or a year; {_FORMS}")
    if re.fullmatch(r"\d\d?-\d\d?", typed):  # or it would be an hour, and its zone
        raise ValueError(f"{text!r} is a date without a year; {_FORMS}")
    if re.fullmatch(r"[\d.]+ ?[dhmw]( ago)?", typed):  # its error is the more exact
        return max(now - parse_span(re.sub(r"(?i)\s+ago\s*$", "", text)), 0.0)
    try:
        moment = _parse(typed, now)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time; {_FORMS}") from None
    if moment > now and not may_lie_ahead:
        raise ValueError(f"{text!r} is in the future")
    return min(max(moment, 0.0), _LAST_MOMENT)


def _parse(typed: str, now: float) -> float:
    if typed == "now":
        return now
    if match := re.fullmatch(r"(\d{4})[-/](\d\d?)", typed):
        return datetime.combine(date(int(match[1]), int(match[2]), 1), time()).timestamp()
    if match := re.fullmatch(f"{_DAY}(?:[t ]{_CLOCK})?", typed):
        return datetime.combine(_day(match["day"], now), _clock(match)).timestamp()
    if typed.isdigit():
        raise ValueError(typed)
    if match := re.fullmatch(_CLOCK, typed):
        return _latest(_clock(match), now)
    return now - parse_span(typed.removesuffix(" ago"))


def _day(text: str, now: float) -> date:
    if text in _DAYS_AGO:
        return date.fromtimestamp(now) - timedelta(days=_DAYS_AGO[text])
    parts = (text[:4], text[4:6], text[6:]) if text.isdigit() else re.split("[-/]", text)
    return date(*map(int, parts))


def _clock(match: re.Match[str]) -> time:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    microsecond = int((match["fraction"] or ".")[1:7].ljust(6, "0"))
    return time(hour, minute, second, microsecond, _zone(match["zone"]))


def _zone(text: str | None) -> tzinfo | None:
    if text is None:
        return None
    if text in ("z", "utc"):
        return timezone.utc
    digits = text[1:].replace(":", "")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(-offset if text.startswith("-") else offset)


def _latest(clock: time, now: float) -> float:
    """Returns when a clock last showed this time. Summer time skips some, and repeats others."""
    today = datetime.fromtimestamp(now, clock.tzinfo).date()
    moments = (
        datetime.combine(today - timedelta(days=days), clock.replace(fold=fold)).timestamp()
        for days in range(3)
        for fold in (0, 1)
    )
    return max(
        moment
        for moment in moments
        if moment <= now
        and datetime.fromtimestamp(moment, clock.tzinfo).time() == clock.replace(tzinfo=None)
    )
