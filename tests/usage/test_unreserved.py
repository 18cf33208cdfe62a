"""Use without a reservation: whose it is, and how it is counted."""

from dataclasses import replace

import pytest

from agent.allocation.formats import Claim
from agent.model.activity import Account
from agent.usage.rules.hold_counter import Now
from agent.usage.rules.unreserved import Guest, UnreservedMeter, guests_in
from rig.scenes import A, B, config, container, id_of, judge, use

NOBODY = Account("", "", "")
STRAY = container("x", reach=[0], labels={"owner": "ana"}), use("x", 0)
GUEST = Guest(A, Account("", "", "ana"), id_of("x"), None)


def on_host(gpu, process, uid):
    return replace(use(None, gpu, process), uid=uid)


@pytest.mark.parametrize(
    ("things", "guests"),
    [
        (STRAY, {GUEST}),
        ((container("t.1", [0]), use("t.1", 0)), set()),
        ((container("x", reach=[0], claim=Claim("lease", (A,))), use("x", 0)), set()),
        (
            (container("t.1", [0], reach=[0, 1]), use("t.1", 0), use("t.1", 1)),
            {Guest(B, Account("", "t", "bo"), id_of("t.1"), None)},
        ),
        ((container("x", reach=[0], claim_known=False), use("x", 0)), set()),
        ((container("x", reach=[0], image="nvidia/dcgm"), use("x", 0)), set()),
        ((on_host(0, "Xorg", 0),), set()),
        (
            (on_host(0, "a", 7), on_host(0, "b", 7), on_host(0, "c", 8)),
            {Guest(A, NOBODY, "", 7), Guest(A, NOBODY, "", 8)},
        ),
    ],
    ids=["stray", "assigned", "leased", "another GPU", "unknown", "DCGM", "display", "users"],
)
def test_who_is_charged(things, guests):
    assert guests_in(judge(*things), config(), {id_of("t.1"): "bo"}) == guests


def test_use_that_is_allowed_is_charged_all_the_same():
    allowed = {"verify": {"unreserved": "allow"}}
    assert guests_in(judge(*STRAY, settings=allowed), config(**allowed), {}) == {GUEST}


def test_nobody_is_charged_while_docker_is_silent():
    assert guests_in(judge(on_host(0, "a", 7), containers=None), config(), {}) == set()


@pytest.mark.parametrize(
    ("readings", "spans"),
    [
        ([(0, 0), (2, 2), (4, 4)], [(0, 4)]),
        ([(0, 0), (2, 2), (50, 50), (51, 51)], [(0, 2), (50, 51)]),
        ([(0, 0), (2, 2), (904, 4), (906, 6)], [(0, 2), (902, 906)]),
        ([(0, 0)], []),
    ],
    ids=["steady", "a silence", "the clock steps", "seen once"],
)
def test_only_time_between_two_readings_counts(readings, spans):
    meter = UnreservedMeter()
    for now in readings:
        meter.read({GUEST}, Now(*now), patience=3)
    meter.read(set(), Now(now[0] + 1, now[1] + 1), patience=3)
    counted = [(use.start, use.end, use.seconds) for use in meter.take_changed()]
    assert counted == [(start, end, end - start) for start, end in spans]
    assert meter.take_changed() == ()
