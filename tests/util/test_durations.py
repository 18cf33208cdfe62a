import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.util.durations import format_duration, parse_duration
from tests.texts import made_of

UNITS = {"ms": 0.001, "s": 1, "min": 60, "H": 3600, "days": 86400}


@given(made_of("1", "30", ".", ".5", " ", *UNITS, "m", "x"))
def test_any_text_is_a_duration_or_is_shown_how_to_be_one(text):
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        message = str(error)
    else:
        assert 0 <= seconds < math.inf
        assert parse_duration(format_duration(min(seconds, 1e9))) >= 0
        return
    assert "write it like" in message


@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(list(UNITS))), min_size=1))
def test_the_parts_add_up(parts):
    text = " ".join(f"{amount}{unit}" for amount, unit in parts)
    assert parse_duration(text) == pytest.approx(sum(n * UNITS[unit] for n, unit in parts))


@given(st.integers(0, 10**8))
def test_what_is_shown_can_be_typed_back_and_is_near(seconds):
    assert seconds * 0.95 <= parse_duration(format_duration(seconds)) <= seconds


@pytest.mark.parametrize("text", ["9999999d", "36526d", "5000w 5000w"])
def test_a_duration_past_a_hundred_years_is_refused(text):
    with pytest.raises(ValueError, match="longer than 100 years"):
        parse_duration(text)
