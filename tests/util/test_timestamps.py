"""Times as Docker writes them."""

import pytest

from agent.util.durations import parse_timestamp


@pytest.mark.parametrize(
    ("stamp", "seconds"),
    [
        ("2027-01-15T08:00:00Z", 1_800_000_000),
        ("2027-01-15T08:00:00.250000000Z", 1_800_000_000.25),
        ("2027-01-15T10:00:00.25+02:00", 1_800_000_000.25),
        ("2027-01-15T02:30:00-05:30", 1_800_000_000),
        ("", 0),
        ("soon", 0),
    ],
)
def test_parse_timestamp(stamp, seconds):
    assert parse_timestamp(stamp) == seconds
