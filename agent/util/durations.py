"""Parses and formats durations as people type them, and parses times as Docker writes them."""

import re
from datetime import datetime

_UNITS = {
    0.001: "ms msec millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_NUMBER = r"(?:\d{1,9}(?:\.\d+)?|\.\d+)"
LONGEST = 36525 * 86400.0  # a hundred years: any such time from now can still be written down
_PART = rf"({_NUMBER})\s*([a-z]+)\s*"


def parse_duration(text: str) -> float:
    """Converts text such as 1h30m, or a bare number of seconds, to seconds.

    Raises ValueError, with the cause.
    """
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        return float(typed)
    parts = re.findall(_PART, typed)
    if not re.fullmatch(f"(?:{_PART})+", typed) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 30s, 5m or 1h30m")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if seconds > LONGEST:
        raise ValueError(f"{text!r} is longer than 100 years; write it like 90d")
    return seconds


def parse_span(text: str) -> float:
    """Parses a duration that could well be months, where 6M must not pass for six minutes."""
    if re.fullmatch(rf"\s*{_NUMBER}\s*M\s*", text):
        raise ValueError(
            f"{text!r} could be minutes or months; write m for minutes, or days as 30d"
        )
    return parse_duration(text)


def format_duration(seconds: float) -> str:
    """Formats seconds in their two largest units: 45s, 5m, 1h30m."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    left = round(seconds)
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts[:2]) or "0s"


def parse_timestamp(stamp: str) -> float:
    """Returns a timestamp as seconds since 1970, or 0 if the text is not one.

    Python 3.10 cannot read Docker's nanoseconds by itself.
    """
    match = re.fullmatch(r"(.*?)(\.\d+)?(?:Z|([+-]\d\d:\d\d))?", stamp, re.DOTALL)
    assert match is not None  # every part but the first is optional
    whole, fraction, offset = match.groups()
    try:
        moment = datetime.fromisoformat(whole + (offset or "+00:00"))
    except ValueError:
        return 0.0
    return moment.timestamp() + float(fraction or 0)
