import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.respond.rules.recheck import Recheck, advance, after_answer

NONE, ASKED, ANSWERED = Recheck(), Recheck("asked", "a"), Recheck("answered", "a")


@pytest.mark.parametrize(
    ("recheck", "due", "may_ask", "expected"),
    [
        (NONE, None, True, (NONE, "wait")),
        (NONE, "a", False, (NONE, "wait")),
        (NONE, "a", True, (ASKED, "ask-nvml")),
        (ASKED, "a", True, (ASKED, "wait")),
        (ASKED, None, False, (NONE, "wait")),
        (ANSWERED, "a", False, (NONE, "act")),
        (ANSWERED, None, True, (NONE, "wait")),
        (ANSWERED, "b", False, (NONE, "wait")),
        (ANSWERED, "b", True, (Recheck("asked", "b"), "ask-nvml")),
    ],
)
def test_each_move(recheck, due, may_ask, expected):
    assert advance(recheck, due, may_ask) == expected


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([None, "a", "b"]), st.booleans())))
def test_a_kill_follows_a_question_about_that_task_and_then_an_answer(turns):
    recheck, asked_about, has_answer = NONE, None, False
    for nvml_answers, due, may_ask in turns:
        if nvml_answers:
            recheck, has_answer = after_answer(recheck), True
        recheck, move = advance(recheck, due, may_ask)
        if move == "act":
            assert (asked_about, has_answer) == (due, True)
        if move == "ask-nvml":
            asked_about, has_answer = due, False
        elif move == "act" or due != asked_about:
            asked_about = None
