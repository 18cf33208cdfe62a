"""The quick ways agree with comparing every pair."""

from hypothesis import given
from hypothesis import strategies as st

from agent.allocation.formats import Claim
from agent.model.assessment import Workload
from agent.verify.drift import intruded_upon, latest_clash
from rig.scenes import A, container


@st.composite
def holders(draw):
    terms = draw(st.lists(st.tuples(st.booleans(), st.sampled_from(["", "x", "y"])), max_size=6))
    made = []
    for number, (shares, name) in enumerate(terms):
        holder = container("c", id=str(number), claim=Claim("lease", name=name))
        made.append(Workload(holder, (A,), (A,), (), use_known=True, shares=shares))
    return made


@given(holders(), st.sets(st.sampled_from(["", *"012345"])))
def test_a_holder_is_intruded_upon_by_any_user_that_it_did_not_invite(everyone, users):
    def invited_by(holder):
        return {h.container.id for h in everyone if h is holder or h.shares_with(holder)}

    assert list(intruded_upon(everyone, users)) == [h for h in everyone if users - invited_by(h)]


@given(holders())
def test_the_latest_clash_is_that_of_the_last_holder_to_have_one(everyone):
    expected = None
    for position, holder in enumerate(everyone):
        if earlier := [each for each in everyone[:position] if not each.shares_with(holder)]:
            expected = earlier, holder
    assert latest_clash(everyone) == expected
