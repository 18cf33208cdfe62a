"""When `idle-reservation` opens, what it says, and what ends it."""

from dataclasses import replace

import pytest

from agent.config.reader import parse_config
from agent.model.stored import Pause
from agent.util.errors import ConfigError
from agent.verify.assess import with_findings
from agent.verify.open_findings import has_ended
from rig.scenes import B, C, D, container, use
from tests.usage.metering import Metered, load

JOB = container("job.1", [0], labels={"owner": "ana"})
ON_IT = use("job.1", 0)


@pytest.fixture
def idle():
    return Metered(idle_after="1m").see(JOB, ON_IT).run(60, load(job_1=False))


def test_it_is_off_by_default():
    assert Metered().see(JOB).run(1000).findings() == []


def test_it_opens_on_time_names_the_owner_and_keeps_its_words():
    node = Metered(idle_after="1m").see(JOB).run(59)
    assert node.findings() == []
    (finding,) = node.run(1).findings()
    assert (finding.code, finding.severity) == ("idle-reservation", "warning")
    assert (
        "holds GPU 0, but has done no work there for at least 1m. Its owner is ana."
        in finding.message
    )
    assert node.run(500).findings() == [finding]
    assert with_findings(node.assessment, [finding]).findings == (finding,)


def test_it_only_ever_alerts():
    with pytest.raises(ConfigError, match=r"respond\.codes"):
        parse_config("respond: {codes: [idle-reservation]}", "config.yaml")


def test_a_task_that_works_on_one_of_four_gpus_is_told_of_the_three():
    node = Metered(idle_after="1m").see(container("job.1", [0, 1, 2, 3]), ON_IT)
    (finding,) = node.run(60, load(job_1=True)).findings()
    assert (finding.gpus, "GPUs 1, 2 and 3" in finding.message) == ((B, C, D), True)


@pytest.mark.parametrize(
    ("value", "alerts"),
    [*((v, False) for v in ("ok", " OK ", "false", "no", "0", "off", "")), ("True", True)],
)
def test_the_label(value, alerts):
    job = replace(JOB, labels={"swarm-gpu-agent.idle": value})
    assert bool(Metered(idle_after="1m").see(job).run(60).findings()) == alerts


def test_an_exempt_container_raises_none():
    settings = {"verify": {"exempt": [{"service": "job"}]}}
    assert Metered(idle_after="1m").see(JOB, settings=settings).run(60).findings() == []


def test_a_burst_ends_it(idle):
    (finding,) = idle.findings()
    assert idle.run(1, load(job_1=True)).findings() == []
    assert has_ended(finding, idle.judged())


def test_it_ends_with_its_container(idle):
    (finding,) = idle.findings()
    assert has_ended(finding, idle.see().judged())


@pytest.mark.parametrize("restarts", [False, True])
def test_a_first_process_ends_it_even_where_work_does_not_show(restarts):
    node = Metered(idle_after="1m").see(JOB).run(60)
    (finding,) = node.findings()
    node = node.restart(after=5) if restarts else node
    assert node.see(JOB, ON_IT).run(100, load(job_1=None)).findings() == []
    assert has_ended(finding, node.judged())


@pytest.mark.parametrize(
    "blind", [{"use_known": ()}, {"use_known": (), "pause": Pause(1)}, {"containers": None}]
)
def test_going_blind_does_not_end_it(idle, blind):
    (finding,) = idle.findings()
    assert not has_ended(finding, idle.see(JOB, **blind).run(100).judged())
    assert idle.see(JOB, ON_IT).findings() == [finding]


def test_a_restart_does_not_end_it(idle):
    assert idle.restart(after=500).see(JOB, ON_IT).findings() == idle.findings() != []


def test_without_the_database_a_new_daemon_waits_for_work_before_it_ends_it(idle):
    (finding,) = idle.findings()
    node = Metered(idle_after="1m").see(JOB, ON_IT).run(5, load(job_1=False))
    assert (node.findings(), has_ended(finding, node.judged())) == ([], False)
    assert has_ended(finding, node.run(1, load(job_1=True)).judged())


def test_turning_it_off_ends_it(idle):
    (finding,) = idle.findings()
    assert has_ended(finding, Metered().see(JOB, ON_IT).judged())
