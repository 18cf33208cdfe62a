"""How `doctor --try` judges the start of CUDA in its container."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.doctor.document import diagnosis_document
from agent.doctor.records import CudaTrial, NotStarted, NotTried, Started, TrialRequest, UvmMajors
from agent.doctor.rules import trial
from agent.model.diagnosis import Diagnosis
from agent.model.health import CudaOutcome
from agent.model.setup import CdiSpecs, Toolkit
from rig.scenes import A, container, snapshot

SPEC = "/etc/cdi/nvidia.yaml"
PLAIN = Toolkit("1.19.0")
CDI = replace(PLAIN, mode="cdi", cdi=CdiSpecs(SPEC, (A,)))
TEGRA = replace(PLAIN, mode="csv")
OK, NO_LIBRARY, HANG, CRASH = map(CudaOutcome, ("ok", "library", "timeout", "crash"))


def init(code):
    return CudaOutcome("init", code)


def tried(inside, on_host=OK, uvm=(509, 509, 509), **fields):
    fields = {"has_libcuda": inside != NO_LIBRARY} | fields
    return CudaTrial(inside, UvmMajors(*uvm), on_host=on_host, **fields)


def judged(*outcomes, toolkit=PLAIN):
    ran = container("trial", (0,), runtime="nvidia")
    asked = {
        TrialRequest(f"KIND_{n}", A): each if isinstance(each, NotStarted) else Started(ran, each)
        for n, each in enumerate(outcomes)
    }
    before = Diagnosis("node-1", (), ())
    return diagnosis_document(trial.with_outcomes(before, asked, snapshot(toolkit=toolkit)))


def cause_in(finding):
    return finding["message"].partition("The cause is ")[2].rstrip(".")


@pytest.mark.parametrize(
    ("cuda", "toolkit", "cause", "cure"),
    [
        (tried(init(999), uvm=(510, 509, 509)), CDI, "cdi-spec-stale", f"--output={SPEC}"),
        (tried(init(999), uvm=(510, 509, None)), CDI, "cdi-spec-stale", f"--output={SPEC}"),
        (tried(init(999), uvm=(510, 509, 509)), PLAIN, "cdi-spec-stale", "--output=FILE"),
        (tried(init(999), uvm=(510, 510, 509)), CDI, "uvm-stale", "Remove /dev/nvidia-uvm"),
        (tried(init(999), uvm=(None, 509, 509)), CDI, "cdi-spec-stale", f"--output={SPEC}"),
        (tried(init(999), uvm=(None, 509, 509)), PLAIN, "uvm-missing", "capabilities"),
        (tried(init(999), uvm=(None, None, None)), PLAIN, "uvm-missing", "nvidia-modprobe -u"),
        (tried(init(999), uvm=(None, None, 509)), CDI, "uvm-missing", f"--output={SPEC}"),
        (tried(init(999), init(999), (None, None, None)), PLAIN, "uvm-missing", "nvidia-modprobe"),
        (tried(init(999), uvm=(None, None, None)), TEGRA, "", "the toolkit's log"),
        (tried(init(999), NO_LIBRARY, (510, 509, 509)), CDI, "cdi-spec-stale", SPEC),
        (tried(NO_LIBRARY), PLAIN, "libcuda-missing", "ldconfig"),
        (tried(NO_LIBRARY), CDI, "cdi-spec-stale", SPEC),
        (tried(init(803)), CDI, "cdi-spec-stale", SPEC),
        (tried(init(803), init(803)), CDI, "driver-mismatch", "eboot"),
        (tried(init(804)), PLAIN, "wrong-libcuda", "cuda-compat"),
        (tried(init(34), init(34)), CDI, "wrong-libcuda", "stub"),
        (tried(init(802), init(802)), CDI, "fabric-not-ready", "nvidia-fabricmanager"),
        (tried(init(999), init(999)), CDI, "cuda-failed", "rmmod nvidia_uvm"),
        (tried(init(3), init(3), (None, 509, 509)), CDI, "cuda-failed", "reboot"),
        (tried(HANG, None), CDI, "cuda-failed", "dmesg"),
        (tried(init(304)), CDI, "", "AppArmor"),
        (tried(init(999), CRASH), PLAIN, "", "the toolkit's log"),
        (tried(init(803)), replace(CDI, managed_by="snap"), "cdi-spec-stale", "snap restart"),
        (tried(init(803)), replace(CDI, managed_by="nixos"), "cdi-spec-stale", "cdi-generator"),
    ],
)
def test_a_failure_has_its_cause_and_cure(cuda, toolkit, cause, cure):
    document = judged(cuda, toolkit=toolkit)
    (finding,) = document["findings"]
    assert (finding["code"], cause_in(finding)) == ("trial-failed", cause)
    assert cure in finding["fix"]
    assert (document["trial"], document["cuda"], document["notes"]) == ("failed", "failed", [])


@pytest.mark.parametrize(
    ("cuda", "words"),
    [
        (tried(init(999), uvm=(510, 509, 509)), "number 510, and the driver's is 509"),
        (tried(init(999)), "(error 999, unknown error). CUDA starts on the host."),
        (tried(init(999), init(3)), "On the host, too, CUDA could not start (error 3"),
        (tried(init(999), HANG, stuck_pid=77), "process 77, is stuck"),
    ],
)
def test_a_failure_gives_its_evidence(cuda, words):
    assert words in judged(cuda)["findings"][0]["message"]


@pytest.mark.parametrize(
    ("cuda", "words"),
    [
        (NotTried("Python is odd."), "Python is odd."),
        (tried(init(2), None), "out of memory"),
        (tried(init(46), None), "other jobs"),
        (tried(init(805), None), "MPS"),
        (tried(NO_LIBRARY, has_libcuda=True), "could not load"),
        (tried(NO_LIBRARY, NO_LIBRARY), "Neither it nor the host has libcuda"),
        (tried(NO_LIBRARY, CRASH), "the host's test gave no answer"),
    ],
)
def test_no_verdict_is_said_once_and_fails_nothing(cuda, words):
    document = judged(cuda, tried(OK, None), cuda)
    assert (document["verdict"], document["trial"], document["cuda"]) == ("ok", "passed", "unknown")
    (note,) = (note for note in document["notes"] if not note.startswith("A trial passed"))
    assert ("unknown whether CUDA starts" in note, words in note) == (True, True), note


def test_a_later_pass_hides_no_failure():
    assert judged(tried(OK, None))["cuda"] == "passed"
    assert judged(tried(init(999)), tried(OK, None), NotTried("Odd."))["cuda"] == "failed"


@pytest.mark.parametrize(
    ("error", "is_stale"),
    [
        ('error mounting "/lib/libcuda.so.550.54.14" to rootfs: no such file or directory', True),
        ("cannot stat `/lib64/libEGL_nvidia.so.550.54.14`: No such file or directory", True),
        ('failed to stat CDI host device "/dev/nvidia1": no such file or directory', True),
        ("error running hook #0: exit status 1, open /x: no such file or directory", False),
        ("stat /usr/bin/nvidia-ctk: no such file or directory", False),
    ],
)
def test_a_file_that_is_gone_means_a_stale_spec_in_cdi_mode_alone(error, is_stale):
    found = [judged(NotStarted(error), toolkit=each)["findings"][0] for each in (CDI, PLAIN)]
    assert [cause_in(each) == "cdi-spec-stale" for each in found] == [is_stale, False]
    assert (found[0]["file"] == SPEC) == is_stale


FAILURES = st.sampled_from([NO_LIBRARY, HANG, *map(init, (2, 3, 34, 46, 100, 802, 803, 806, 999))])
MAJORS = st.sampled_from([None, 509, 510])


@given(
    inside=st.just(OK) | FAILURES,
    on_host=st.sampled_from([None, OK, CRASH]) | FAILURES,
    uvm=st.tuples(MAJORS, MAJORS, MAJORS),
    has_libcuda=st.booleans(),
    toolkit=st.sampled_from([PLAIN, CDI, TEGRA, None]),
)
def test_only_a_start_passes_and_every_failure_has_a_step(
    inside, on_host, uvm, has_libcuda, toolkit
):
    document = judged(tried(inside, on_host, uvm, has_libcuda=has_libcuda), toolkit=toolkit)
    assert (document["cuda"] == "passed") == (inside == OK)
    assert (document["cuda"] == "failed") == any(each["fix"] for each in document["findings"])
    assert (document["cuda"] == "unknown") == ("unknown whether" in str(document["notes"]))
    assert toolkit == CDI or uvm[0] != uvm[1] or "cdi-spec-stale" not in str(document)
    assert "None" not in " ".join(each["message"] for each in document["findings"])
