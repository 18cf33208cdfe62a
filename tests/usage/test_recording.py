"""The meter and the recorder in the real loop."""

import contextlib
import os
import pwd
import sqlite3
import time
from dataclasses import replace

import pytest

from agent.demo.kernel import SimulatedKernel
from agent.demo.node import GPUS
from agent.model.activity import ServiceOwner
from agent.model.snapshot import Process
from agent.usage import read, write
from agent.usage.recorder import Recorder
from agent.usage.records import Batch, HistoryEntry
from agent.usage.rules import backlog
from rig.scenes import config
from rig.wait import wait_for
from tests.usage.metering import EPOCH, hold


@pytest.fixture
def usage_db(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state" / "usage.db"


def events(usage_db):
    return [entry.event for entry in read.history(usage_db, 0).entries]


def test_a_hold_is_logged_and_recorded_once_over_a_restart(running, usage_db):
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start()
    running.wait_for("gpu_assigned", name="train.1", gpu=GPUS[0].uuid)
    running.stop()
    running.start(verify={"interval": "50ms", "resync": "50ms"})
    assert [
        holder.account.service for holder in running.daemon.state.activity.holders.values()
    ] == ["train"]
    running.node.remove_tasks()
    released = running.wait_for("gpu_released")
    running.stop()
    (found,) = read.history(usage_db, 0).holds
    assert (found.ended, len(running.logged("gpu_assigned"))) == (True, 1)
    assert released["held_hours"] == pytest.approx(found.seconds.held / 3600, abs=1e-6)
    assert read.usage(usage_db, None, "service").rows["train"] == pytest.approx(found.seconds)


def test_idleness_is_a_finding_like_any_other(running, usage_db):
    running.node.pids_on = lambda gpu: ()
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start(usage={"idle_after": "200ms"})
    running.wait_for("finding_opened", code="idle-reservation")
    wait_for(
        lambda: "idle-reservation" in str(running.daemon.state.assessment.findings),
        "the assessment",
    )
    assessment, activity = running.daemon.state.assessment, running.daemon.state.activity
    wait_for(lambda: running.daemon.state.activity != activity, "another tick")
    assert running.daemon.state.assessment.findings == assessment.findings
    running.node.remove_tasks()
    running.wait_for("finding_resolved", code="idle-reservation")
    running.stop()
    told = [e.event for e in read.history(usage_db, 0).entries if e.code == "idle-reservation"]
    assert told == ["finding_opened", "finding_resolved"]


def test_a_damaged_database_holds_back_no_restart_and_what_waited_is_written_later(
    running, usage_db
):
    usage_db.write_text("damaged" * 999)
    running.drift()
    running.start(respond={"action": "restart", "grace": "500ms"})
    assert "it is damaged" in running.wait_for("finding_opened", code="books-failing")["message"]
    running.wait_for("task_replaced")
    assert (usage_db.read_text(), len(running.logged("books_failed"))) == ("damaged" * 999, 1)
    usage_db.unlink()
    running.wait_for("finding_resolved", code="books-failing")
    wait_for(lambda: "task_replaced" in events(usage_db), "the action to be recorded")


def test_a_locked_database_does_not_hold_up_the_loop(running, usage_db):
    running.start()
    wait_for(lambda: events(usage_db), "the first write")
    with contextlib.closing(sqlite3.connect(usage_db, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        running.pile_up()
        running.wait_for("finding_opened", code="wrong-gpu")
        running.node.remove_tasks()
        running.wait_for("finding_resolved", code="wrong-gpu")
    wait_for(lambda: len(read.history(usage_db, 0).holds) == 2, "the holds")


def test_a_database_that_is_locked_at_the_start_splits_no_hold(running, usage_db):
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start()
    running.wait_for("gpu_assigned")
    running.stop()
    (first,) = read.open_holds(usage_db)
    with contextlib.closing(sqlite3.connect(usage_db, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        running.start()
    running.stop()
    (found,) = read.history(usage_db, 0).holds
    assert (found.id, found.start, found.ended) == (first.id, first.start, False)
    since_then = found.last_seen_uptime - first.last_seen_uptime
    assert found.seconds.held == pytest.approx(first.seconds.held + since_then)
    assert read.usage(usage_db, None, "service").rows["train"] == pytest.approx(found.seconds)


def test_a_services_owner_counts_from_the_start_and_over_a_restart(running, usage_db):
    def owners():
        return {holder.account.owner for holder in running.daemon.state.activity.holders.values()}

    running.node.pids_on = lambda gpu: ()
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start()
    wait_for(lambda: read.usage(usage_db, None, "owner").rows, "hours without an owner")
    (held,) = read.open_holds(usage_db)
    running.daemon._accountant.tell_owners([ServiceOwner(held.container, "ana", time.time())])
    wait_for(lambda: owners() == {"ana"}, "the owner")
    running.stop()
    running.start(usage={"idle_after": "1ms"})
    assert (
        "Its owner is ana."
        in running.wait_for("finding_opened", code="idle-reservation")["message"]
    )
    assert [each["owner"] for each in running.ask()["status"]["containers"]] == ["ana"]
    running.node.remove_tasks()
    running.wait_for("gpu_released", owner="ana")
    running.stop()
    assert list(read.usage(usage_db, None, "owner").rows) == ["ana"]


def test_a_host_process_is_charged_to_its_unix_user(running, usage_db, monkeypatch):
    process, user = Process(7, "python", (), uid=os.getuid()), pwd.getpwuid(os.getuid()).pw_name
    monkeypatch.setattr(SimulatedKernel, "process", lambda _, pid: replace(process, pid=pid))
    running.node.pids_on = lambda gpu: (7,)
    running.node.start_task("train.1", GPUS[0].uuid)  # or NVML is read only every 10 s
    running.start()
    wait_for(lambda: read.usage(usage_db, None, "owner").unreserved, "unreserved hours")
    usage = read.usage(usage_db, None, "owner")
    assert (list(usage.unreserved), usage.rows[user]) == ([user], (0, 0, 0))


def test_a_database_that_is_moved_away_starts_afresh(running, usage_db):
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start()
    wait_for(lambda: read.open_holds(usage_db), "the hold")
    usage_db.rename(usage_db.with_name("old.db"))
    wait_for(lambda: read.open_holds(usage_db), "the hold, again")
    assert [gpu.number for gpu in read.known_gpus(usage_db)] == ["0", "1"]


def test_the_daemon_prunes(running, usage_db):
    write.write(usage_db, Batch(holds=(hold(1, -EPOCH, 10 - EPOCH),)))
    running.start(usage={"keep": "1s"})
    wait_for(lambda: not read.history(usage_db, 0).holds, "the old hold to go")


def test_a_clock_that_leaps_ahead_prunes_nothing(usage_db, monkeypatch):
    future = time.time() + 86400 - EPOCH
    write.write(usage_db, Batch(holds=(hold(1, -EPOCH, 10 - EPOCH), hold(2, future, future))))
    settings = config(paths={"state": usage_db.parent}, usage={"keep": 1e-9})
    recorder = Recorder(settings.paths)
    recorder.configure(settings)
    monkeypatch.setattr(time, "time", lambda: 2 * EPOCH)
    recorder.close(())
    assert [each.id for each in read.history(usage_db, 0).holds] == [2]


def test_what_waits_is_bounded_and_the_oldest_goes():
    waiting = backlog.WriteBacklog()
    for number in range(backlog.LIMIT + 5):
        waiting.add(Batch(entries=(HistoryEntry(number, "paused"),), holds=(hold(1, 0, number),)))
    batch = waiting.as_batch()
    assert (waiting.dropped, batch.entries[0].at, len(batch.holds)) == (5, 5, 1)
