"""The short soak: every fault once, while tasks churn."""

from dataclasses import replace

from benchmarks.soak import verdict
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.run import Plan, soak
from benchmarks.soak.summary import summary


def test_through_every_fault_the_log_agrees_with_the_truth(require_host):
    require_host(old=False)
    outcome = soak(Plan(seed=1, lanes=2, patience=120), print)
    assert not outcome.problems, summary(outcome)
    assert {window.fault for window in outcome.truth.windows} == {fault.name for fault in FAULTS}

    # The same run, against a log that finds nothing and a truth in which nobody is guilty.
    silent = [entry for entry in outcome.log if entry.event != "finding_opened"]
    for subject in outcome.truth.subjects.values():
        subject.may_be_killed_from = float("inf")
    objections = {check for check, _ in replace(outcome, log=silent).problems}
    assert objections == {verdict.MISSED, verdict.WRONG_KILL}
