"""The short soak: each scene with one round of faults."""

from dataclasses import replace

import pytest

from rig.rootfs import SUITE
from soak.node import run as node_scene
from soak.node import verdict
from soak.node.faults import FAULTS
from soak.node.summary import summary as node_summary
from soak.plan import Plan
from soak.swarm import run as swarm_scene
from soak.swarm.summary import summary as swarm_summary
from soak.swarm.verdict import HELD_GPU, RUN_TWICE

# Other tests share the cores, so the agent gets long.
SHORT = Plan(seed=1, lanes=2, patience=120, slack=60, pace=0.1)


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


@pytest.mark.skipif(SUITE == "bookworm", reason="a leader on Docker 20.10 evicts GPU tasks")
def test_every_kind_of_job_runs_once_on_gpus_of_its_own(require_host):
    require_host(old=False)
    # What Swarm does after an election is a matter of chance, and so is left to the long soak.
    faults = ("cordon-gpu", "kill-agent")
    outcome = swarm_scene.soak(replace(SHORT, lanes=0, faults=faults), print)
    assert not outcome.problems, swarm_summary(outcome)
    assert set(outcome.faults) == set(faults)

    # The same run, had each container run a second time, on the same GPUs.
    outcome.truth.runs *= 2
    assert {check for check, _ in outcome.problems} >= {RUN_TWICE, HELD_GPU}
