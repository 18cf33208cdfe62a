"""A part that fails or hangs is a finding, and the others go on."""

import fcntl
import threading
import time
from dataclasses import replace

import pytest

from agent.advertise import advertiser
from agent.alerts.notifier import open_stores
from agent.alerts.records import Alert, AlertState, from_stored, to_stored
from agent.daemon import guard, loop, worker
from agent.daemon.main import Daemon
from agent.model.events import PauseChanged
from agent.model.findings import new_finding
from agent.observe.observer import Observer
from agent.respond.rules import policy
from agent.usage import write
from rig.wait import wait_for

PARTS = {
    "inventory writer": "agent.advertise.inventory_writer.InventoryWriter",
    "state saver": "agent.daemon.state_saver.StateSaver",
    "responder": "agent.respond.responder.Responder",
    "notifier": "agent.alerts.notifier.Notifier",
    "recorder": "agent.usage.recorder.Recorder",
    "set-up monitor": "agent.doctor.monitor.SetupMonitor",
    "advertiser": "agent.advertise.advertiser.Advertiser",
    "withholder": "agent.cluster.withholder.Withholder",
    "inquirer": "agent.cluster.inquirer.Inquirer",
    "inquirer for the accounts": "agent.cluster.accounts_inquirer.AccountsInquirer",
    "job queue": "agent.jobs.dispatcher.Dispatcher",
    "watch on the swarm": "agent.cluster.swarm_watch.SwarmWatch",
    "list of scrape targets": "agent.cluster.scrape_targets.ScrapeTargets",
    "HTTP server": "agent.daemon.server.HttpServer",
}
RESTART = {"action": "restart", "grace": "0"}


def fail(*_):
    raise KeyError("hunter2")


def test_every_part_is_listed_here(running):
    daemon = Daemon(running.config, running.config(), running.node.connect)
    assert {each.part.name for each in daemon._workers} == {*PARTS, "event log"}


@pytest.mark.parametrize("name", PARTS)
def test_a_bug_in_one_part_is_a_finding_until_it_has_passed(running, monkeypatch, name):
    monkeypatch.setattr(guard, "_FAILURE_STANDS", 0)
    monkeypatch.setattr(worker, "_RETRY_AFTER", 0.05)
    with monkeypatch.context() as broken:
        broken.setattr(f"{PARTS[name]}.update", fail)
        running.start()
        finding = running.wait_for("finding_opened", key=f"part-failing:{name}")
        assert ("KeyError" in finding["message"], "hunter2" in str(finding)) == (True, False)
        running.pile_up()
        running.wait_for("finding_opened", code="wrong-gpu")
    running.wait_for("finding_resolved", key=f"part-failing:{name}")
    assert len(running.logged("part_failed", part=name)) == 1


def test_a_quiet_node_wakes_no_part(running, monkeypatch):
    calls, scans = [], set()
    monkeypatch.setattr(f"{PARTS['state saver']}.update", lambda *_: calls.append(1))
    running.start()
    wait_for(lambda: scans.add(running.daemon.state.scan.at) or len(scans) > 20, "20 scans")
    assert 0 < len(calls) < 10


def test_a_part_that_hangs_is_a_finding(running, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(f"{PARTS['notifier']}.patience", 0.01)
    monkeypatch.setattr(f"{PARTS['notifier']}.update", lambda *_: released.wait(30) and None)
    running.start()
    assert "stuck" in running.wait_for("finding_opened", code="part-failing")["message"]
    released.set()
    running.wait_for("finding_resolved", code="part-failing")


def test_a_lock_on_the_state_folder_holds_up_neither_findings_nor_status(running, tmp_path):
    (tmp_path / "state").mkdir()
    with (tmp_path / "state/.swarm-gpu-agent.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        running.drift()
        running.start(respond=RESTART)
        running.wait_for("finding_opened", code="wrong-gpu")
        assert running.ask()["status"]["verdict"] == "drift"
        assert running.logged("state_failed") + running.logged("task_replaced") == []
    running.wait_for("task_replaced")


@pytest.mark.parametrize(
    ("name", "owner", "function"), [("scanner", Observer, "resync"), ("rules", loop, "assess")]
)
def test_a_scan_that_fails_confirms_no_kill(running, monkeypatch, name, owner, function):
    decide, failures = policy.decide, []

    def decide_and_break(*given):
        decisions = decide(*given)
        if any(decision.step == "replace" for decision in decisions):
            monkeypatch.setattr(owner, function, lambda *_: failures.append(1) or fail())
            running.node.toolkit = replace(running.node.toolkit, version="1.19.1")  # a new snapshot
        return decisions

    monkeypatch.setattr(policy, "decide", decide_and_break)
    running.drift()
    before = running.node.states()
    running.start(respond=RESTART)
    running.wait_for("finding_opened", key=f"part-failing:{name}")
    wait_for(lambda: len(failures) > 10, "more scans")
    assert running.daemon.state.is_stale
    assert before.items() <= running.node.states().items()


def test_a_stored_alert_outlasts_a_daemon_that_cannot_scan(running, monkeypatch):
    alerts = {"webhooks": [{"url": "http://127.0.0.1:9"}], "group_wait": "0", "resolve_after": "0"}
    store, _ = open_stores(running.config().paths)
    finding = new_finding("books-failing", "books", "The disk is full.")
    store.overwrite(to_stored(AlertState((Alert(finding, "books", 1.0, announced=True),))))
    monkeypatch.setattr(Observer, "snapshot", fail)
    running.start(alerts=alerts, await_scan=False)

    def codes():
        return {alert.finding.code for alert in from_stored(store.read()).open}

    wait_for(lambda: "part-failing" in codes(), "the new alert")
    assert codes() == {"books-failing", "part-failing"}


def test_a_sync_that_met_a_bug_is_tried_again(running, monkeypatch):
    tries = []
    monkeypatch.setattr(worker, "_RETRY_AFTER", 0.05)
    monkeypatch.setattr(advertiser, "_RETRY_AFTER_A_BUG", 0)
    monkeypatch.setattr(advertiser, "gather", lambda *_: tries.append(1) or fail())
    running.start()
    wait_for(lambda: len(tries) > 5, "more tries")
    assert running.logged("finding_opened", key="part-failing:advertiser")


def test_history_has_the_time_of_an_event_and_not_of_its_writing(running, monkeypatch):
    released, entries = threading.Event(), []
    monkeypatch.setattr(write, "write", lambda _, batch, __: entries.extend(batch.entries))
    monkeypatch.setattr(f"{PARTS['recorder']}._check", lambda _: released.wait(30))
    running.start()
    running.daemon._loop.emit(PauseChanged(None))
    running.wait_for("resumed")
    before_writing = time.time()
    released.set()
    entry = wait_for(lambda: [e for e in entries if e.event == "resumed"], "the entry")[0]
    assert 0 < before_writing - entry.at < 30
