"""Crash loops, and GPUs on which different services fail."""

from dataclasses import replace

import pytest

from agent.gate import handover
from agent.model.snapshot import Crash
from agent.observe.crashes import Crashes
from rig.scenes import GPUS, A, B, judge

NOW = 10_000.0


def crashes(service, *gpus, **fields):
    """One crash for each of `gpus`."""
    return tuple(
        Crash(f"{service}{n}", service, NOW - 9 + n, 40 + n, gpus=(gpu,), **fields)
        for n, gpu in enumerate(gpus)
    )


def test_three_crashes_are_one_finding():
    assert judge(crashes=crashes("train", A, B)).findings == ()
    (finding,) = judge(crashes=crashes("train", A, B, A)).findings
    assert (finding.key, finding.service, finding.cause) == ("crash-looping:train", "train", "")
    assert "3 times in ten minutes, last with exit code 42" in finding.message
    assert "`docker service logs train`" in finding.fix


def test_a_kill_for_memory_is_named_and_blames_no_gpu():
    both = crashes("train", A, A, A, is_out_of_memory=True) + crashes("web", A)
    (finding,) = judge(crashes=both).findings
    assert (finding.cause, finding.gpus) == ("out-of-memory", ())
    assert "ran out of memory" in finding.message


@pytest.mark.parametrize(
    ("other", "gpus", "is_suspect"),
    [((A,), GPUS, True), ((A, B), GPUS, False), ((B,), GPUS, False), ((A,), GPUS[:1], False)],
)
def test_different_services_on_one_gpu(other, gpus, is_suspect):
    assessment = judge(crashes=crashes("train", A, A, A) + crashes("web", *other), gpus=gpus)
    (finding,) = (each for each in assessment.findings if each.code == "crash-looping")
    assert ("train and web have failed on GPU 0" in finding.message) == is_suspect
    assert (finding.cause == "one-gpu") == is_suspect


def test_jobs_that_each_fail_once_on_one_gpu_get_a_note():
    jobs = tuple(crashes(name, A, is_service_gone=True)[0] for name in "abc")
    assessment = judge(crashes=jobs)
    assert assessment.findings == ()
    assert any(note.startswith("a, b and c have failed on GPU 0") for note in assessment.notes)
    assert not any("have failed" in note for note in judge(crashes=jobs[:2]).notes)


def test_each_crash_counts_once_for_ten_minutes_or_until_its_service_goes(tmp_path):
    kept, loop = Crashes(), crashes("train", A, A, A)
    for _ in range(2):
        kept.add([*loop, replace(loop[0], container="old", at=NOW - 601)], NOW)
    assert kept.recent(NOW, GPUS, tmp_path) == loop
    kept.keep_to({"web"})
    assert judge(crashes=kept.recent(NOW, GPUS, tmp_path)).findings == ()
    assert len(kept.recent(NOW + 592.5, GPUS, tmp_path)) == 1


def test_the_gates_choice_is_where_it_crashed(tmp_path):
    assert handover.note(str(tmp_path), [B], "/bundles/train0", lambda: True)
    kept = Crashes()
    kept.add(crashes("train", A), NOW)
    assert [crash.gpus for crash in kept.recent(NOW, GPUS, tmp_path)] == [(B,)]
