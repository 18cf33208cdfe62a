"""Who may ask an agent for what."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.cluster.rules.permissions import Caller, refusal
from agent.model.snapshot import Membership

OWN = Membership("own", managers=(("boss", "10.0.0.1"),))


@pytest.mark.parametrize(
    ("caller", "reads", "asks_about_itself", "changes"),
    [
        (Caller("boss", True), True, True, True),
        (Caller("demoted", True), False, True, False),
        (Caller("boss", False), False, True, False),
        (Caller("worker"), False, True, False),
        (Caller("worker", has_token=True), True, True, False),
        (Caller(has_token=True), True, True, False),
        (Caller(), False, False, False),
    ],
)
def test_what_each_caller_may_do(caller, reads, asks_about_itself, changes):
    questions = ("read", OWN), ("read", OWN, caller.node_id), ("change", OWN)
    assert [not refusal(caller, *each) for each in questions] == [reads, asks_about_itself, changes]


def test_where_the_managers_are_unknown_the_certificate_decides():
    unknown = replace(OWN, managers=())
    assert [not refusal(Caller("x", role), "read", unknown) for role in (True, False)] == [
        True,
        False,
    ]


NAMES = st.sampled_from(["", "boss", "worker"])


@given(NAMES, st.none() | NAMES)
def test_without_a_managers_certificate_or_the_token_only_own_tasks(name, about):
    caller = Caller(name)
    assert refusal(caller, "change", OWN, about)
    assert (not refusal(caller, "read", OWN, about)) == (bool(name) and name == about)
