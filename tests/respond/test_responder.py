"""Kills on the simulated node: what must be true, and written down, before one."""

from dataclasses import replace

import pytest

from agent.daemon.wakeups import Wake
from agent.host.state_files import Stores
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
