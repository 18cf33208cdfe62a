"""Input for parsers. Random text seldom gets past a first check, so most is made of real pieces."""

from hypothesis import strategies as st

# Each has caught some parser out: digits that int() takes or refuses, breaks that only Python
# sees, letters whose case changes their length.
ODDITIES = (
    *("", " ", "\t", "\n", "\r\n", "\0", "\\", '"', "'", "=", ":", ",", "-", "#", "$", "%"),
    *("\x1b", "\x85", "\xa0", "\u2028", "\ufeff", "\xb2", "\u0663", "\u0130", "\xdf", "\U0001f600"),
    *("0", "1", "-1", "1e999", "nan", "9" * 40, "9" * 5000),
)


def made_of(*pieces, max_size=8):
    piece = st.one_of(st.sampled_from(pieces), st.sampled_from(pieces), st.sampled_from(ODDITIES))
    return st.one_of(*[st.lists(piece, max_size=max_size).map("".join)] * 3, st.text())


@st.composite
def damaged(draw, wholes):
    """A valid text with a few slips in it."""
    text = draw(wholes)
    for _ in range(draw(st.integers(1, 3))):
        at, lost = draw(st.integers(0, len(text))), draw(st.integers(0, 3))
        text = text[:at] + draw(st.sampled_from(ODDITIES)) + text[at + lost :]
    return text


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
hex_ids = st.binary(min_size=32, max_size=32).map(bytes.hex)
uuids = st.uuids().map("GPU-{}".format)
