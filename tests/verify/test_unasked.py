"""A container whose cgroup was not asked, and what a pause of the agent does not end."""

import pytest

from agent.model.snapshot import Access, SourceFailure
from agent.model.stored import Pause
from agent.verify.open_findings import has_ended
from rig.scenes import GPUS, container, id_of, judge

RIGHT, WRONG = (Access((GPUS[index].minor,), None) for index in (0, 1))
AT_ITS_LIMIT = SourceFailure("access", "It is at its pids limit.", "Raise it.", id_of("a.1"))


@pytest.mark.parametrize(
    ("state", "access", "failures", "fixes", "is_noted"),
    [
        ("paused", RIGHT, (), [], False),
        ("paused", WRONG, (), ["Unpause it, so that it can be checked."], False),
        ("running", RIGHT, (), [], True),
        ("running", WRONG, (), ["Raise that limit, so that it can be checked."], False),
        ("running", RIGHT, (AT_ITS_LIMIT,), ["Raise it."], False),
        ("running", WRONG, (AT_ITS_LIMIT,), ["Raise it."], False),
    ],
)
def test_what_is_said(state, access, failures, fixes, is_noted):
    judged = judge(container("a.1", [0], state=state, access=access), gaps=failures)
    assert [finding.fix for finding in judged.findings] == fixes
    assert any("The reach of a.1 is not checked" in note for note in judged.notes) == is_noted


@pytest.mark.parametrize("mismatch", [False, True])
def test_a_pause_ends_nvmls_silence_but_not_a_driver_mismatch(mismatch):
    failures = (SourceFailure("nvml", "It failed.", "Look."),)
    (finding,) = judge(gaps=failures, gpus_complete=False, driver_mismatch=mismatch).findings
    assert has_ended(finding, judge(gpus_complete=False, pause=Pause(1))) != mismatch
    assert has_ended(finding, judge())
