from hypothesis import given
from hypothesis import strategies as st

from agent.host.docker.dockerd import parse_flags
from tests.texts import made_of

SHORT = {"host": "H", "log-level": "l"}
names = st.sampled_from([*SHORT, "config-file", "node-generic-resource", "label"])
values = made_of("fd://", "a=b", "/etc/x y").filter(lambda v: v and not v.startswith(("-", "=")))


@st.composite
def flags(draw):
    name, value = draw(names), draw(values)
    forms = [[f"--{name}={value}"], [f"--{name}", value]]
    if letter := SHORT.get(name):
        forms += [[f"-{letter}", value], [f"-{letter}{value}"], [f"-{letter}={value}"]]
    return name, value, draw(st.sampled_from(forms)) + draw(st.sampled_from([[], ["--debug"]]))


@given(st.lists(flags(), max_size=6))
def test_every_spelling_of_a_flag_gives_its_values_in_order(given_flags):
    parsed = parse_flags([word for *_, words in given_flags for word in words])
    parsed.pop("debug", None)
    assert parsed == {
        name: tuple(v for n, v, _ in given_flags if n == name) for name, *_ in given_flags
    }


@given(st.lists(made_of("-", "--", "H", "host", "=", max_size=4), max_size=6))
def test_any_words_give_values_that_were_in_them(words):
    for found in parse_flags(words).values():
        assert found
        assert all(any(word.endswith(value) for word in words) for value in found)
