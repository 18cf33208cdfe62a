"""Observe, judge, act, report: what wakes the loop, and what it makes of it."""

import threading
import time

from agent.advertise import advertiser
from agent.daemon.wakeups import Wake
from agent.demo.node import GPUS
from agent.model.snapshot import FailedStart
from agent.model.stored import Xid
from rig.wait import wait_for


def test_a_finding_is_logged_once_at_its_start_and_once_at_its_end(running):
    running.start()
    running.pile_up()
    running.wait_for("finding_opened", code="wrong-gpu", task="train.2")
    running.node.remove_tasks()
    running.wait_for("finding_resolved", code="wrong-gpu")
    assert len(running.logged("finding_opened", code="wrong-gpu")) == 1


def test_a_stream_of_reloads_does_not_starve_the_tick(running):
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start(verify={"interval": "1h", "resync": "1h"})
    running.node.pids_on = lambda gpu: (4101,) if gpu == GPUS[1] else ()

    def reload_and_look():
        running.daemon.inbox.post(Wake.RELOAD)
        return running.logged("finding_opened", code="wrong-gpu")

    wait_for(reload_and_look, "use to be read")


def test_a_reload_that_waits_for_a_sync_follows_it_at_once(running, monkeypatch):
    has_begun, may_finish, gather = threading.Event(), threading.Event(), advertiser.gather

    def gather_slowly(*given):
        has_begun.set()
        return may_finish.wait(30) and gather(*given)

    monkeypatch.setattr(advertiser, "gather", gather_slowly)
    running.start(verify={"interval": "1h", "resync": "1h"})
    wait_for(has_begun.is_set, "the sync to begin")
    running.daemon.inbox.post(Wake.RELOAD)
    for _ in range(2):  # The second answer comes from a turn that began after the signal.
        running.ask()
    assert not running.logged("config_reloaded")
    may_finish.set()
    running.wait_for("config_reloaded")


def test_a_bad_config_leaves_the_old_one_in_force(running):
    running.start()
    running.sections["typo"] = {}
    running.daemon.inbox.post(Wake.RELOAD)
    running.wait_for("config_rejected")
    running.node.kernel.logged.append(Xid("0000:18:00.0", 79, 1))
    running.wait_for("finding_opened", code="gpu-fault")


def test_a_bug_in_following_events_is_logged(running):
    def events():
        yield {}["Actor"]

    running.node.events = events
    running.start()
    assert "KeyError" in running.wait_for("events_failed")["exception"]
    del running.node.events


def test_a_failed_start_is_logged_once_and_none_from_before_the_daemon(running):
    running.node.failures.append(FailedStart("c0", "old", "", time.time() - 5, "No."))
    running.start(verify={"resync": "50ms"})
    for name in ("first", "second"):
        running.node.failures.append(FailedStart(name, name, "", time.time(), "No."))
        running.wait_for("start_failed", task=name)
    assert [entry["task"] for entry in running.logged("start_failed")] == ["first", "second"]
