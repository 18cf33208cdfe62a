"""Kills on the simulated node: what must be true, and written down, before one."""

from dataclasses import replace

import pytest

from agent.daemon.wakeups import Wake
from agent.host.state_files import Stores
from agent.host.store import Store
from agent.model.stored import Ledger, Pause
from agent.respond import responder
from agent.respond.rules import ledger
from agent.util.errors import NoAnswerError
from rig.wait import wait_for

RESTART = {"action": "restart", "grace": "0"}


@pytest.fixture
def drifting(running):
    running.drift()
    return running


def outcomes(running):
    return [each.outcome for each in Stores(running.config().paths).ledger.read().actions]


def test_a_kill_is_written_down_before_it_happens_and_then_judged(drifting):
    kill, at_the_kill = drifting.node.kill, []
    drifting.node.kill = lambda key: (at_the_kill.extend(outcomes(drifting)), kill(key))
    drifting.start(respond=RESTART)
    drifting.wait_for("replacement_judged", task="train.2", outcome="healthy")
    assert (at_the_kill, outcomes(drifting)) == (["pending"], ["healthy"])


def test_a_dry_run_kills_nothing_and_stores_nothing(drifting):
    before = drifting.node.states()
    drifting.start(respond=RESTART | {"action": "dry-run"})
    drifting.wait_for("restart_dry_run", task="train.2")
    drifting.stop()
    assert (drifting.node.states(), outcomes(drifting)) == (before, [])


def test_a_kill_that_docker_refuses_counts_and_is_not_repeated(drifting):
    def refuse(_key):
        raise NoAnswerError("Docker refused.", "See its log.")

    drifting.node.kill = refuse
    drifting.start(respond=RESTART)
    drifting.wait_for("restart_failed")
    wait_for(lambda: outcomes(drifting) == ["failed"], "the failure to be stored")


def test_the_recheck_sees_a_stop_whose_event_was_lost(drifting):
    drifting.start()
    drifting.wait_for("finding_opened", code="wrong-gpu")
    inspect = drifting.node.inspect

    def inspect_after_stop(keys):
        return {key: replace(c, told_to_stop=True) for key, c in inspect(keys).items()}

    drifting.node.inspect = inspect_after_stop
    drifting.sections["respond"] = RESTART
    drifting.daemon.inbox.post(Wake.RELOAD)
    assert drifting.wait_for("restart_withheld")["rule"] == "not-running"
    assert outcomes(drifting) == []


def pause(running, _monkeypatch):
    Stores(running.config().paths).pause.overwrite(Pause(since=1.0))
    wait_for(lambda: running.daemon.state.scan.snapshot.pause, "the pause")


def reload_to_alert(running, _monkeypatch):
    running.sections["respond"] = {"action": "alert"}
    running.daemon.inbox.post(Wake.RELOAD)
    wait_for(lambda: running.daemon.state.scan.config.respond.action == "alert", "the reload")


def compute_rightly(running, _monkeypatch):
    pids = sorted(each.pid for each in running.daemon.state.scan.snapshot.containers)
    running.node.pids_on = lambda gpu: (pids[gpu.index],)
    running.wait_for("finding_resolved", code="wrong-gpu")


def scans_grow_old(_running, monkeypatch):
    monkeypatch.setattr(responder, "_MAX_SCAN_AGE", 0)


def pause_and_fail_once(running, monkeypatch):
    withdraw = ledger.withdraw

    def fail(*_):
        monkeypatch.setattr(ledger, "withdraw", withdraw)
        raise NoAnswerError("The disk is full.", "Make room.")

    monkeypatch.setattr(ledger, "withdraw", fail)
    pause(running, monkeypatch)


@pytest.mark.parametrize(
    "meanwhile", [pause, reload_to_alert, compute_rightly, scans_grow_old, pause_and_fail_once]
)
def test_a_kill_is_called_off_if_the_node_moves_on_while_the_ledger_is_written(
    drifting, monkeypatch, meanwhile
):
    update, written = Store.update, []

    def slow_update(store, change):
        after = update(store, change)
        if isinstance(after, Ledger):
            if after.actions:
                meanwhile(drifting, monkeypatch)
            written.append(len(after.actions))
        return after

    monkeypatch.setattr(Store, "update", slow_update)
    before = drifting.node.states()
    drifting.start(respond=RESTART)
    drifting.wait_for("restart_deferred", rule="called-off")
    wait_for(lambda: written[:2] == [1, 0], "the entry to be withdrawn")
    assert drifting.node.states() == before
