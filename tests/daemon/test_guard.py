"""A part that fails or hangs is a finding, and the others go on."""

import fcntl
import threading
from dataclasses import replace

import pytest

from agent.daemon import guard, loop
from agent.daemon.main import Daemon
from agent.model.events import Uncordoned
from agent.observe.observer import Observer
from agent.respond.rules import policy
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
    "watch on finished jobs": "agent.cluster.job_watch.JobWatch",
    "HTTP server": "agent.daemon.server.HttpServer",
}
RESTART = {"action": "restart", "grace": "0"}


def fail(*_):
    raise KeyError("hunter2")


def test_every_part_is_listed_here(running):
    daemon = Daemon(running.config, running.config(), running.node.connect)
    assert {worker.part.name for worker in daemon._workers} == {*PARTS, "event log"}


@pytest.mark.parametrize("name", PARTS)
def test_a_bug_in_one_part_is_a_finding_until_it_has_passed(running, monkeypatch, name):
    monkeypatch.setattr(guard, "_FAILURE_STANDS", 0)
    with monkeypatch.context() as broken:
        broken.setattr(f"{PARTS[name]}.update", fail)
        running.start()
        finding = running.wait_for("finding_opened", key=f"part-failing:{name}")
        assert ("KeyError" in finding["message"], "hunter2" in str(finding)) == (True, False)
        running.pile_up()
        running.wait_for("finding_opened", code="wrong-gpu")
    running.wait_for("finding_resolved", key=f"part-failing:{name}")
    assert len(running.logged("part_failed", part=name)) == 1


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
    decide, rounds = policy.decide, []

    def decide_and_break(*given):
        decisions = decide(*given)
        if rounds or any(decision.step == "replace" for decision in decisions):
            monkeypatch.setattr(owner, function, fail)
            running.node.toolkit = replace(running.node.toolkit, version="1.19.1")  # a new snapshot
            rounds.append(decisions)
        return decisions

    monkeypatch.setattr(policy, "decide", decide_and_break)
    running.drift()
    before = running.node.states()
    running.start(respond=RESTART)
    running.wait_for("finding_opened", key=f"part-failing:{name}")
    wait_for(
        lambda: running.daemon._loop.emit(Uncordoned("", 0)) or len(rounds) > 5, "more decisions"
    )
    assert before.items() <= running.node.states().items()
