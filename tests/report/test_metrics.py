import pytest

from agent.model.seen import Access, Gap
from agent.model.stored import Pause
from agent.report.metrics import Metrics
from tests.scenes import PILE_UP, A, B, container, judge, use


@pytest.fixture
def value():
    gaps = (Gap("access", "No.", "Fix."),)
    seen = judge(*PILE_UP, container("plain", reach=[1]), use(None, 1), gaps=gaps)
    samples = [s for family in Metrics(seen, seen.findings).collect() for s in family.samples]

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
