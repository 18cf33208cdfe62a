import pytest

from agent.model.activity import Account, Activity, GpuLoad, GpuSeconds
from agent.model.assessment import GpuStatus
from agent.model.snapshot import Access, SourceFailure
from agent.model.stored import Pause
from agent.status.metrics import Metrics
from rig.scenes import PILE_UP, A, B, C, container, judge, use


@pytest.fixture
def value():
    failures = (SourceFailure("access", "No.", "Fix."),)
    seen = judge(*PILE_UP, container("plain", reach=[1]), use(None, 1), gaps=failures)
    gpu_statuses = {
        A: GpuStatus("held", "gpu"),
        B: GpuStatus("free", "", for_lease=True),
        C: GpuStatus(),
    }
    activity = Activity(
        {A: GpuLoad(2**30, 87), B: GpuLoad(0, None)},
        totals={Account("ml", "train", "ada\n"): GpuSeconds(held=60, busy=45)},
    )
    metrics = Metrics(seen, seen.findings, gpu_statuses=gpu_statuses, activity=activity)
    samples = [sample for family in metrics.collect() for sample in family.samples]

    def find(name, **labels):
        matches = [s for s in samples if (s.name, s.labels) == (f"swarm_gpu_agent_{name}", labels)]
        return matches[0].value if matches else None

    return find


def test_the_three_answers_by_gpu_and_service(value):
    for gpu, expected in ((A, [1, 2, 2]), (B, [1, 2, None])):
        names = ("gpu_assigned", "gpu_reachable", "gpu_used")
        assert [value(name, gpu=gpu, service="train") for name in names] == expected
    assert value("gpu_reachable", gpu=B, service="(container)") == 1
    assert value("gpu_used", gpu=B, service="(host)") == 1


def test_findings_and_sources_are_there_even_at_zero(value):
    assert value("findings", code="over-exposed", severity="warning") == 2
    assert value("findings", code="gpu-fault", severity="critical") == 0
    assert [value("source_up", source=source) for source in ("nvml", "access")] == [1, 0]
    assert value("actions_total", action="replaced") == 0


def test_every_kind_of_missing_evidence_shows_in_its_source():
    seen = judge(container("t.1", [0], access=Access((2, 3), None)), pause=Pause(0))
    (family,) = (f for f in Metrics(seen).collect() if f.name.endswith("source_up"))
    up = {sample.labels["source"]: sample.value for sample in family.samples}
    assert (up["access"], up["docker"], "nvml" in up) == (0, 1, False)


def test_a_gpu_is_in_one_state_and_an_unknown_one_in_none(value):
    assert [value("gpu_state", gpu=A, kind="gpu", state=s) for s in ("held", "free")] == [1, 0]
    assert value("gpu_state", gpu=B, kind="(lease)", state="free") == 1
    assert [value("gpu_state", gpu=C, kind="", state=s) for s in ("free", "unknown")] == [None] * 2


def test_a_figure_that_is_unknown_has_no_series(value):
    assert value("gpu_memory_bytes", gpu=A) == 80 * 2**30
    assert [value("gpu_memory_used_bytes", gpu=gpu) for gpu in (A, B, C)] == [2**30, 0, None]
    assert [value("gpu_utilization_ratio", gpu=gpu) for gpu in (A, B, C)] == [0.87, None, None]


def test_gpu_seconds_are_counted_by_account_whose_names_stay_text(value):
    account = {"stack": "ml", "service": "train", "owner": "ada\\n"}
    assert value("gpu_held_seconds_total", **account) == 60
    assert value("gpu_busy_seconds_total", **account) == 45
