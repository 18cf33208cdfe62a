"""The meter and the recorder in the real loop."""

import contextlib
import sqlite3
import time

import pytest

from agent.demo.node import GPUS
from agent.usage import read, write
from agent.usage.recorder import Recorder
from agent.usage.records import Batch, HistoryEntry
from agent.usage.rules import backlog
from rig.wait import wait_for
from tests.usage.metering import EPOCH, hold


@pytest.fixture
def books(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state" / "usage.db"


def events(books):
    return [entry.event for entry in read.history(books, 0).entries]


def test_a_hold_is_logged_and_recorded_once_over_a_restart(running, books):
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start()
    running.wait_for("gpu_assigned", name="train.1", gpu=GPUS[0].uuid)
    running.stop()
    running.start(verify={"interval": "50ms", "resync": "50ms"})
    assert [holder.account.service for holder in running.daemon.activity.holders.values()] == [
        "train"
    ]
    running.node.remove_tasks()
    released = running.wait_for("gpu_released")
    running.stop()
    (found,) = read.history(books, 0).holds
    assert (found.ended, len(running.logged("gpu_assigned"))) == (True, 1)
    assert released["held_hours"] == pytest.approx(found.seconds.held / 3600, abs=1e-6)
    assert read.usage(books, None, "service").rows["train"] == pytest.approx(found.seconds)


def test_idleness_is_a_finding_like_any_other(running, books):
    running.node.pids_on = lambda gpu: ()
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start(usage={"idle_after": "200ms"})
    running.wait_for("finding_opened", code="idle-reservation")
    wait_for(
        lambda: "idle-reservation" in str(running.daemon.assessment.findings), "the assessment"
    )
    assessment, activity = running.daemon.assessment, running.daemon.activity
    wait_for(lambda: running.daemon.activity != activity, "another tick")
    assert running.daemon.assessment.findings == assessment.findings
    running.node.remove_tasks()
    running.wait_for("finding_resolved", code="idle-reservation")
    running.stop()
    told = [e.event for e in read.history(books, 0).entries if e.code == "idle-reservation"]
    assert told == ["finding_opened", "finding_resolved"]


def test_damaged_books_hold_back_no_restart_and_what_waited_is_written_later(running, books):
    books.write_text("damaged" * 999)
    running.drift()
    running.start(respond={"action": "restart", "grace": "500ms"})
    assert "it is damaged" in running.wait_for("finding_opened", code="books-failing")["message"]
    running.wait_for("task_replaced")
    assert (books.read_text(), len(running.logged("books_failed"))) == ("damaged" * 999, 1)
    books.unlink()
    running.wait_for("finding_resolved", code="books-failing")
    wait_for(lambda: "task_replaced" in events(books), "the action to be recorded")


def test_books_that_someone_has_locked_do_not_hold_up_the_loop(running, books):
    running.start()
    wait_for(lambda: events(books), "the first write")
    with contextlib.closing(sqlite3.connect(books, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        running.pile_up()
        running.wait_for("finding_opened", code="wrong-gpu")
        running.node.remove_tasks()
        running.wait_for("finding_resolved", code="wrong-gpu")
    wait_for(lambda: len(read.history(books, 0).holds) == 2, "the holds")


def test_books_that_are_moved_away_start_afresh(running, books):
    running.node.start_task("train.1", GPUS[0].uuid)
    running.start()
    wait_for(lambda: read.open_holds(books), "the hold")
    books.rename(books.with_name("old.db"))
    wait_for(lambda: read.open_holds(books), "the hold, again")
    assert [gpu.number for gpu in read.known_gpus(books)] == ["0", "1"]


def test_the_daemon_prunes(running, books):
    write.write(books, Batch(holds=(hold(1, -EPOCH, 10 - EPOCH),)))
    running.start(usage={"keep": "1s"})
    wait_for(lambda: not read.history(books, 0).holds, "the old hold to go")


def test_a_clock_that_leaps_ahead_prunes_nothing(books, monkeypatch):
    future = time.time() + 86400 - EPOCH
    write.write(books, Batch(holds=(hold(1, -EPOCH, 10 - EPOCH), hold(2, future, future))))
    recorder = Recorder(books, keep=1e-9, on_trouble=lambda: None)
    monkeypatch.setattr(time, "time", lambda: 2 * EPOCH)
    recorder.start()
    recorder.close()
    assert [each.id for each in read.history(books, 0).holds] == [2]


def test_what_waits_is_bounded_and_the_oldest_goes():
    waiting = backlog.WriteBacklog()
    for number in range(backlog.LIMIT + 5):
        waiting.add(Batch(entries=(HistoryEntry(number, "paused"),), holds=(hold(1, 0, number),)))
    batch = waiting.as_batch()
    assert (waiting.dropped, batch.entries[0].at, len(batch.holds)) == (5, 5, 1)
