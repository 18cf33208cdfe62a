from types import SimpleNamespace

from agent.daemon import wakeups
from agent.daemon.wakeups import Inbox, Timers, Wake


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


def test_a_timer_keeps_its_pace_and_skips_the_periods_that_it_has_missed(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(wakeups, "time", SimpleNamespace(monotonic=lambda: clock.now))
    timers = Timers({Wake.TICK: 1, Wake.RESYNC: 15})
    assert (timers.due(), timers.rest()) == (set(), 1)
    clock.now = 107.25
    assert (timers.due(), timers.due(), timers.rest()) == ({Wake.TICK}, set(), 0.75)
