"""Finished jobs that Swarm still counts, and tasks that wait at a gate, as a manager sees them."""

from dataclasses import replace

import pytest

from agent.cluster.records import Amount, RestartPolicy, Swarm, SwarmNode
from agent.cluster.rules import finished_jobs
from agent.cluster.rules.move import plan_move
from agent.cluster.rules.overview import overview
from agent.cluster.rules.why import explain
from agent.cluster.scheduling_records import Place, Ranking
from agent.model.plan import Refuse
from tests.cluster.swarms import KIND, NOW, answer, holder, node, running, service, swarm
from tests.stack.stacks import app, codes, reserves

OLD, NEW = (node("m", 0, role="manager", engine_version=v) for v in ("29.5.9", "29.6.0-rc.1"))
A, COUNTED = node("a", 2), node("a", resources={KIND: Amount(2)})
TRAIN = service()


def finished(name, gpu=0):
    job = service(name, mode="replicated-job")
    return job, running(job, "a", gpu, state="complete", desired_state="complete")


def by_count(parts):
    return parts[0], replace(parts[1], assigned={KIND: Amount(1)})


def hungry(parts):
    return parts[0], replace(parts[1], needs=replace(parts[1].needs, memory_bytes=40 * 2**30))


SCENES = {
    "alone": ((OLD, A, *finished("job")), []),
    "beside a task": ((OLD, A, *finished("job"), *holder("train", "a", 1)), []),
    "under a task": ((OLD, A, *finished("job"), *holder("train", "a", 0)), ["job"]),
    "under another job": ((OLD, A, *finished("job"), *finished("more")), ["job", "more"]),
    "too much memory": ((OLD, A, *hungry(finished("job")), *hungry(holder("t", "a", 1))), ["job"]),
    "fixed": ((NEW, A, *finished("job"), *holder("train", "a", 0)), []),
    "one old manager": ((NEW, OLD, A, *finished("job"), *holder("train", "a", 0)), ["job"]),
    "a count with room": ((OLD, COUNTED, *by_count(finished("job")), *by_count(finished("b"))), []),
    "a count without": (
        (
            OLD,
            COUNTED,
            *by_count(finished("job")),
            *by_count(holder("x", "a", 0)),
            *by_count(holder("y", "a", 1)),
        ),
        ["job"],
    ),
}


@pytest.mark.parametrize(("parts", "named"), SCENES.values(), ids=SCENES)
def test_a_finished_job_is_a_risk_where_its_node_does_not_add_up(parts, named):
    found = list(finished_jobs.findings(swarm(*parts)))
    assert [finding.service for finding in found] == named
    assert all(f"`docker service rm {finding.service}`" in finding.fix for finding in found)


def test_why_names_the_job_before_and_after_the_eviction():
    job, task = finished("job")
    before = swarm(OLD, A, job, task, TRAIN, running(TRAIN, "a", 0))
    assert [explain(each, before, {}).reason for each in (job, TRAIN)] == ["eviction-risk"] * 2

    error = "assigned node no longer meets constraints"
    evicted = running(TRAIN, "a", 0, state="rejected", desired_state="shutdown", error=error)
    why = explain(TRAIN, swarm(OLD, A, job, task, TRAIN, evicted), {})
    assert (why.reason, "`docker service rm job`" in why.fix) == ("eviction-risk", True)
    assert explain(TRAIN, swarm(NEW, A, job, task, TRAIN, evicted), {}).reason == "start-failing"


@pytest.mark.parametrize(
    ("mode", "manager", "expected"),
    [
        ("replicated-job", OLD, ["eviction-risk"]),
        ("replicated-job", NEW, []),
        ("replicated", OLD, []),
    ],
)
def test_stack_check_warns_of_that_mode(mode, manager, expected):
    assert codes(app(reserves(1, mode=mode)), swarm=swarm(manager, A)) == expected


def test_only_its_agent_can_tell_that_a_starting_task_waits_at_the_gate():
    task = running(TRAIN, "a", 0, state="starting", state_since=NOW - 60)
    waits = replace(answer("a"), waiting={task.id: "GPU 0 is cordoned."})
    answers = ({"a": waits}, {"a": answer("a")}, {})
    reasons = [explain(TRAIN, swarm(A, TRAIN, task), each).reason for each in answers]
    assert reasons == ["gpu-awaited", "running", None]


def test_a_running_task_that_runs_only_once_is_never_moved():
    once, task = holder("once", "a", 0, restart=RestartPolicy("none"))
    elsewhere = Ranking(1, (Place(node("b"), "", KIND, 3, None),))
    (step,) = plan_move(once, swarm(A, once, task), elsewhere, interrupt=True, timeout=1)
    assert (type(step), "runs only once" in step.cause) == (Refuse, True)


@pytest.mark.parametrize(
    ("version", "offer", "is_found"),
    [
        ("24.0.9", Amount(4), True),
        ("25.0.3", Amount(4), False),
        ("24.0.9", Amount(1, ("a",)), False),
    ],
)
def test_counts_under_a_manager_that_evicts_them_are_a_finding(version, offer, is_found):
    manager = SwarmNode("m", "boss", role="manager", engine_version=version)
    worker = SwarmNode("w", "gpu-1", engine_version="24.0.9", resources={"NVIDIA-GPU": offer})
    found = [each.finding.code for each in overview(Swarm((manager, worker)), {}).findings]
    assert found == ["counts-unsafe"] * is_found
