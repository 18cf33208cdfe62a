"""Arbitrary nodes, for property tests."""

from hypothesis import strategies as st

from rig.scenes import BAD_TOOLKIT, GOOD_TOOLKIT, UUIDS, container, snapshot, use

NAMES = ("a.1", "a.2", "b.1", "b.2", "plain")
indexes = st.lists(st.integers(0, 3), unique=True, max_size=2)


@st.composite
def snapshots(draw, generations=1):
    """With several generations, one task name can stand for different containers over time."""
    things = []
    for name in draw(st.lists(st.sampled_from(NAMES), unique=True)):
        instance = name + "'" * draw(st.integers(0, generations - 1))
        state = draw(st.sampled_from(["running"] * 6 + ["paused", "stopping"]))
        reach = draw(st.one_of(indexes, indexes, st.none()))
        task = name if "." in name else ""
        things.append(container(instance, draw(indexes), reach, state=state, task=task))
        things += [use(instance, gpu) for gpu in draw(indexes)]
    things += [use(None, gpu) for gpu in draw(st.lists(st.integers(0, 3), max_size=1))]
    known = draw(st.sampled_from([UUIDS] * 4 + [UUIDS[:2], ()]))
    things = [thing for thing in things if getattr(thing, "gpu", None) in (None, *known)]
    toolkit = draw(st.sampled_from([GOOD_TOOLKIT] * 4 + [BAD_TOOLKIT, None]))
    return snapshot(*things, use_known=known, toolkit=toolkit)
