from agent.daemon.wakeups import Inbox, Wake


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
