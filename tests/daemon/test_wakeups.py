from contextlib import closing
from datetime import datetime, timedelta

import pytest

from agent.daemon.wakeups import Inbox, Timers, Wake
from rig.wait import wait_for


def test_repeats_merge():
    inbox = Inbox()
    for reason in (Wake.TICK, "a", Wake.TICK, "a"):
        inbox.post(reason)
    assert (inbox.wait(0), inbox.wait(0)) == ({Wake.TICK, "a"}, set())


def test_a_flood_of_events_becomes_one_listing():
    inbox = Inbox()
    for number in range(100_000):
        inbox.post(str(number))
    inbox.post(Wake.STOP)
    reasons = inbox.wait(0)
    assert len(reasons) < 300
    assert {Wake.RESYNC, Wake.STOP} <= reasons


@pytest.mark.parametrize("days", [-20_000, 1, 20_000])
def test_timers_go_on_after_a_step_of_the_clock(monkeypatch, days):
    class Stepped(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days)

    inbox = Inbox()

    def ticks():
        timers.follow_clock()
        return inbox.wait(timers.longest_silence)

    with closing(Timers(inbox, {Wake.TICK: 0.05})) as timers:
        for module in ("agent.daemon.wakeups", "apscheduler.schedulers.base"):
            monkeypatch.setattr(f"{module}.datetime", Stepped)
        for _ in range(3):
            assert wait_for(ticks, "a tick") == {Wake.TICK}
