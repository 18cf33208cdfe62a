from dataclasses import replace

import pytest

from agent.model.findings import new_finding
from agent.model.snapshot import SourceFailure
from agent.verify.open_findings import advance, has_ended
from rig.scenes import PILE_UP, container, judge, use


def codes(findings):
    return sorted(finding.code for finding in findings)


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("restart-pending", {"engine": None}),
        ("restart-pending", {"configured": None}),
        ("breaker-open", {"ledger": None}),
    ],
)
def test_a_finding_about_the_node_ends_only_on_evidence(code, missing):
    finding = new_finding(code, "node", "It is so.")
    assert (has_ended(finding, judge(**missing)), has_ended(finding, judge())) == (False, True)


def test_drift_does_not_end_while_the_gates_claim_cannot_be_read():
    (finding,) = judge(container("t.1", [0], reach=[0, 1])).findings
    assert not has_ended(finding, judge(container("t.1", [0], claim_known=False)))


def test_a_finding_opens_once_and_resolves_once():
    first = advance({}, judge(*PILE_UP), 10)
    assert codes(first.opened) == ["over-exposed", "over-exposed", "wrong-gpu"]
    second = advance(first.open, judge(*PILE_UP), 20)
    assert second.opened == second.resolved == ()
    assert {entry.confirmed_since for entry in second.open.values()} == {10}
    third = advance(second.open, judge(), 30)
    assert (codes(third.resolved), third.open) == (codes(first.opened), {})


@pytest.mark.parametrize(
    "blind",
    [
        judge(*PILE_UP[:2], use_known=()),
        judge(containers=None, engine=None),
        judge(*(replace(each, access=None) for each in PILE_UP[:2]), use_known=()),
    ],
    ids=["nvml", "docker", "access"],
)
def test_going_blind_resolves_nothing_but_restarts_the_clock(blind):
    during = advance(advance({}, judge(*PILE_UP), 10).open, blind, 20)
    assert (during.resolved, len(during.open)) == ((), 3)
    after = advance(during.open, judge(*PILE_UP), 30)
    wrong_gpu = next(entry for entry in after.open.values() if entry.finding.code == "wrong-gpu")
    assert (after.opened, wrong_gpu.confirmed_since) == ((), 30)


def test_a_change_of_severity_is_no_new_finding():
    before = advance({}, judge(use(None, 0)), 0)
    after = advance(before.open, judge(use(None, 0), container("t.1", [0])), 1)
    assert after.opened == after.resolved == ()
    assert [finding.severity for finding in after.regraded] == ["critical"]


def test_nvml_is_not_back_until_it_has_answered():
    (failure,) = judge(gaps=(SourceFailure("nvml", "Hung.", "Fix."),)).findings
    assert not has_ended(failure, judge(gpus=(), gpus_complete=False, use_known=()))
    assert has_ended(failure, judge())
