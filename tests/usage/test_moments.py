"""T, as people type it. The clocks in Berlin changed on 29 March and 25 October 2026."""

import time

import pytest

from agent.usage.rules.moments import parse_moment
from agent.util.durations import parse_timestamp

NOW = "2026-07-10T10:00:00Z"


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("now", NOW),
        ("7d", "2026-07-03T10:00:00Z"),
        ("2w", "2026-06-26T10:00:00Z"),
        (" 1 Hour 30 min ago", "2026-07-10T08:30:00Z"),
        ("36500d", "1970-01-01T00:00:00Z"),
        ("03:00", "2026-07-10T01:00:00Z"),
        ("3:00:15", "2026-07-10T01:00:15Z"),
        ("12:00", NOW),
        ("12:01", "2026-07-09T10:01:00Z"),
        ("3 PM", "2026-07-09T13:00:00Z"),
        ("12am", "2026-07-09T22:00:00Z"),
        ("03:00 UTC", "2026-07-10T03:00:00Z"),
        ("today", "2026-07-09T22:00:00Z"),
        ("yesterday 03:00", "2026-07-09T01:00:00Z"),
        ("2026-03", "2026-02-28T23:00:00Z"),
        ("2026/7", "2026-06-30T22:00:00Z"),
        ("1m", "2026-07-10T09:59:00Z"),
        ("1H30M", "2026-07-10T08:30:00Z"),
        ("2026-01-05", "2026-01-04T23:00:00Z"),
        ("2026/1/5", "2026-01-04T23:00:00Z"),
        ("2026-01-05 03:00", "2026-01-05T02:00:00Z"),
        ("2026-01-05T03:00:00.250000000Z", "2026-01-05T03:00:00.25Z"),
        ("2026-01-05T03:00:00-05:30", "2026-01-05T08:30:00Z"),
        ("2026-01-05 03:00:00 +0200", "2026-01-05T01:00:00Z"),
        ("20260105T030000Z", "2026-01-05T03:00:00Z"),
    ],
)
def test_forms(typed, meant):
    assert parse_moment(typed, parse_timestamp(NOW)) == parse_timestamp(meant)


@pytest.mark.parametrize(
    ("now", "meant"),
    [
        ("2026-03-29T10:00:00Z", "2026-03-28T01:30:00Z"),
        ("2026-10-25T10:00:00Z", "2026-10-25T01:30:00Z"),
        ("2026-10-25T01:00:00Z", "2026-10-25T00:30:00Z"),
    ],
)
def test_a_time_that_summer_time_skips_or_repeats(now, meant):
    assert parse_moment("02:30", parse_timestamp(now)) == parse_timestamp(meant)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("3", "could be a duration, an hour or a year"),
        ("2026", "could be"),
        *((text, "could be minutes or months") for text in ("1M", " 6 M ago")),
        ("11-03", "a date without a year"),
        ("2026-11", "in the future"),
        ("2025-13", "is not a time"),
        ("999999999d", "longer than 100 years"),
        ("2027-01-01", "in the future"),
        *((text, "is not a time; write it like") for text in ("", "25:00", "13pm", "05/01/2026")),
        *((text, "is not a time") for text in ("2026-02-30", "0000-01-01", "1783677600", "-7d")),
    ],
)
def test_what_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_moment(typed, parse_timestamp(NOW))
