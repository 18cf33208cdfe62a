from dataclasses import replace

import pytest

from agent.alerts.records import AlertState
from agent.alerts.rules.alerting import advance
from agent.allocation.formats import Refusal
from agent.model.snapshot import FailedStart, SourceFailure
from agent.observe import failed_starts
from agent.verify import starts
from agent.verify.open_findings import has_ended
from rig.scenes import config, container, judge

WRAPPED = "failed to create shim task: OCI runtime create failed: {}: unknown"
NO_CTK = "error running hook #0: fork/exec /usr/bin/nvidia-ctk: no such file or directory"
SHORTAGE = "swarm-gpu-gate: GPU_LEASE asks for 1 GPU, but 0 of 1 are free"
TASK = FailedStart("c1", "train.1", "train", 100, WRAPPED.format(NO_CTK))
PLAIN = FailedStart("c2", "job", "", 100, WRAPPED.format(SHORTAGE))


@pytest.mark.parametrize(
    ("failures", "keys"),
    [
        ([TASK], ["start-failing:train"]),
        ([TASK, replace(TASK, container="c9", name="train.2")], ["start-failing:train"]),
        ([PLAIN], []),
        ([PLAIN] * 2, []),
        ([PLAIN] * 3, ["start-failing:job"]),
        ([replace(PLAIN, retried=True)], ["start-failing:job"]),
    ],
)
def test_what_is_a_finding(failures, keys):
    seen = judge(failed_starts=tuple(failures))
    assert [finding.key for finding in seen.findings] == keys
    assert any("job did not start" in note for note in seen.notes) == (not keys)


def test_it_has_the_runtimes_words_and_ends_when_that_task_starts():
    def beside(task, second):
        started = container(task, started_at=f"1970-01-01T00:01:{second}.123456789Z")
        return judge(started, failed_starts=(TASK,)).findings

    (finding,) = beside("train.1", 39)
    assert finding.message == f"Tasks of train fail to start: {NO_CTK}."
    assert (beside("train.2", 41), beside("train.1", 41)) == ((finding,), ())
    assert not has_ended(finding, judge(failed_starts=None))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (NO_CTK, "toolkit-missing"),
        ('exec: "nvidia-container-runtime-hook": executable file not found', "toolkit-missing"),
        ('exec: "pyton": executable file not found in $PATH', "command-missing"),
        ("nvml error: driver/library version mismatch", "driver-mismatch"),
        ("device error: GPU-x: unknown device", "unknown-device"),
        ("unresolvable CDI devices nvidia.com/gpu=GPU-x", "cdi-name-missing"),
        (SHORTAGE, "gate-refused"),
        ("something new", ""),
    ],
)
def test_causes(error, cause):
    assert starts.cause_of(WRAPPED.format(error)).code == cause


def test_a_try_that_both_docker_and_the_gate_know_counts_once():
    refusals = [Refusal("c2", "job", "", at, SHORTAGE) for at in (90, 99)]
    assert [f.at for f in failed_starts.merged([PLAIN, TASK], refusals)] == [90, 99, 100]


@pytest.mark.parametrize(
    ("failure", "in_docker", "now", "counts"),
    [
        (TASK, ["c1"], 129, True),
        (TASK, ["c1"], 131, False),
        (replace(TASK, retried=True), ["c1"], 9999, True),
        (TASK, [], 101, False),
        (PLAIN, [], 101, True),
    ],
)
def test_for_how_long_a_failure_counts(failure, in_docker, now, counts):
    assert bool(failed_starts.current([failure], in_docker, now, resync=15)) == counts


def test_a_driver_mismatch_is_critical_and_says_what_it_stops():
    failure = SourceFailure("nvml", "NVML did not start.", "Reboot.")
    (finding,) = judge(driver_mismatch=True, gaps=(failure,)).findings
    assert (finding.severity, finding.cause) == ("critical", "driver-mismatch")
    assert finding.message.startswith("No new GPU container can start")


@pytest.mark.parametrize(("second", "stops"), [(39, True), (41, False)])
def test_a_fault_of_the_node_is_disproved_by_a_later_start(second, stops):
    seen = judge(
        container("x", [0], started_at=f"1970-01-01T00:01:{second}Z"), failed_starts=(TASK,)
    )
    assert starts.stops_every_gpu_container(seen.findings[0], seen.snapshot) == stops


@pytest.mark.parametrize(("error", "messages"), [(NO_CTK, 1), (SHORTAGE, 2)])
def test_chat_hears_of_each_service_unless_the_fault_is_the_nodes(error, messages):
    failures = [FailedStart(name, f"{name}.1", name, 100, error) for name in ("a", "b")]
    state, news = AlertState(), []
    for count in (1, 2):
        seen = judge(failed_starts=tuple(failures[:count]))
        state, notice = advance(state, seen, config(alerts={"group_wait": 0}).alerts, count)
        news += notice.news
    assert len(news) == messages
