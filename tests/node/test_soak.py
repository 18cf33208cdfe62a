"""The short soak: each scene with one round of faults."""

from dataclasses import replace

import pytest

from rig.rootfs import SUITE
from soak import verdict
from soak.node import run as node_scene
from soak.node.faults import FAULTS
from soak.node.summary import summary as node_summary
from soak.plan import Plan
from soak.swarm import holds
from soak.swarm import run as swarm_scene
from soak.swarm.summary import summary as swarm_summary
from soak.swarm.verdict import FAILURE_MISSED

# Other tests share the cores, so the agent gets long.
SHORT = Plan(seed=1, lanes=2, patience=120, tolerance=15)


def test_through_every_fault_the_log_agrees_with_the_truth(require_host):
    require_host(old=False)
    outcome = node_scene.soak(SHORT, print)
    assert not outcome.problems, node_summary(outcome)
    assert {window.fault for window in outcome.truth.windows} == {fault.name for fault in FAULTS}

    # The same run, against a log that finds nothing and a truth in which nobody is guilty.
    silent = [entry for entry in outcome.log if entry.event != "finding_opened"]
    for subject in outcome.truth.subjects.values():
        subject.may_be_killed_from = float("inf")
    objections = {check for check, _ in replace(outcome, log=silent).problems}
    assert objections == {verdict.MISSED, verdict.WRONG_KILL}


@pytest.mark.skipif(SUITE == "bookworm", reason="a new leader on Docker 20.10 evicts GPU tasks")
def test_through_an_election_the_gate_and_the_history_agree_with_the_truth(require_host):
    require_host(old=False)
    require_host(old=True)
    # The other elections wait out raft's timeout, and each election has a cordon of a free GPU.
    faults = ("demote-leader", "cordon-held-gpu", "restart-agent")
    outcome = swarm_scene.soak(replace(SHORT, lanes=3, faults=faults), print)
    assert not outcome.problems, swarm_summary(outcome)
    assert all(outcome.ingredients.values()), swarm_summary(outcome)

    # The same run, had the agents found nothing and kept no history.
    for _, log, kept in outcome.records.values():
        log[:] = [entry for entry in log if entry.event != "finding_opened"]
        kept.holds.clear()
    objections = {check for check, _ in outcome.problems}
    assert objections == {verdict.MISSED, FAILURE_MISSED, holds.MISSING}
