"""What becomes of a job that was let go, and when the gate may start it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.allocation.waiting import AWAITS_CLEARANCE
from agent.cluster.records import AgentAnswer, Swarm, Task
from agent.jobs.records import MAX_SETBACKS, Attempt, Ending, Record, Request, Seat
from agent.jobs.rules import clearance, progress
from agent.jobs.rules.jobs import job_of
from tests.cluster.swarms import NOW, needs, node, running, service
from tests.jobs.queues import service_of

REFUSED = "starting container failed: swarm-gpu-gate: GPU 0 is cordoned"
ON_ITS_NODE = {"container_id": "c", "desired_state": "shutdown"}
PARTS = {
    "pending": {"state": "pending", "node_id": ""},
    "pulling": {"state": "preparing"},
    "at-gate": {"state": "starting", "container_id": "c"},
    "running": {"state": "running", "container_id": "c"},
    "leaving": {"state": "running"} | ON_ITS_NODE,
    "done": {"state": "complete", "exit_code": 0} | ON_ITS_NODE,
    "crashed": {"state": "failed", "exit_code": 42, "error": "task: non-zero exit (42)"}
    | ON_ITS_NODE,
    "stopped": {"state": "shutdown", "exit_code": 143} | ON_ITS_NODE,
    "refused": {"state": "failed", "exit_code": 128, "error": REFUSED} | ON_ITS_NODE,
    "no-command": {"state": "failed", "error": 'starting container failed: exec: "x"'}
    | ON_ITS_NODE,
    "no-image": {"state": "rejected", "error": "No such image: x", "desired_state": "shutdown"},
    "evicted": {"state": "rejected", "error": "node no longer meets constraints"} | ON_ITS_NODE,
    "no-path": {"state": "rejected", "error": "invalid mount config", "desired_state": "shutdown"},
    "disk-full": {"state": "rejected", "error": "no space left", "desired_state": "shutdown"},
    "no-driver": {"state": "failed", "error": "starting container failed: error mounting libcuda"}
    | ON_ITS_NODE,
    "vanished": {"state": "failed", "error": "No such container"} | ON_ITS_NODE,
}


def scene(
    *parts, phase="placed", age=1.0, gated=True, down=(), since=99, time=None, others=(), **fields
):
    """A job with a part in each of these states, on the nodes n0, n1 and so on."""
    names = [f"n{n}" for n in range(len(parts))]
    attempt = Attempt(2, NOW - age, tuple(Seat(name, name, ()) for name in names), gated)
    record = Record(Request("ann", nodes=len(parts), time=time), phase, attempt, **fields)
    tasks = [
        replace(
            Task(name, "job", name, slot, name, needs=needs(), force_update=2),
            state_since=NOW - age + slot / 10,
            **PARTS[part],
        )
        for slot, (name, part) in enumerate(zip(names, parts, strict=True), 1)
        if part
    ]
    nodes = tuple(node(name, 1, state="down" if name in down else "ready") for name in names)
    nodes = tuple(replace(each, updated_at=NOW - since) for each in nodes)
    swarm = Swarm(nodes, (service_of("job", record),), (*tasks, *others), NOW)
    return job_of(swarm.services[0], swarm), swarm


def outcome(*parts, **fields):
    record = progress.advance(*scene(*parts, **fields))
    return record.phase, *((record.ending.state, record.ending.exit_code) if record.ending else ())


TAKEN = [running(service("web"), "n1", 0)]
WITHDRAWING = {"phase": "withdrawing"}
JUST_DOWN = {"down": ["n0"], "since": 29}


@pytest.mark.parametrize(
    ("parts", "fields", "expected"),
    [
        (["running"], {}, ("placed",)),
        (["pulling"], {"age": 9999}, ("placed",)),
        (["done", "running"], {}, ("placed",)),
        (["done", "done"], {}, ("ended", "done", 0)),
        (["done"], {"time": 1, "age": 9}, ("ended", "done", 0)),
        (["crashed"], {}, ("ended", "failed", 42)),
        (["running", "crashed"], {}, ("stopping", "failed", 42)),
        (["crashed", "running"], {"down": ["n1"]}, ("stopping", "failed", None)),
        (["running"], {"time": 60, "age": 61}, ("stopping", "timed-out", None)),
        (["pulling"], {"time": 60, "age": 61}, ("placed",)),
        (["running", "refused"], {}, ("stopping", "failed", None)),
        (["no-image"], {}, ("ended", "failed", None)),
        (["no-command"], {}, ("ended", "failed", None)),
        (["no-path"], {}, ("ended", "failed", None)),
        (["at-gate", "no-image"], {}, ("stopping", "failed", None)),
        # A node that is back soon may tell that its part has ended well.
        (["leaving", "done"], JUST_DOWN, ("placed",)),
        (["leaving", "running"], JUST_DOWN, ("placed",)),
        (["leaving", "running"], {"since": 1}, ("placed",)),
        (["leaving", "running"], {}, ("stopping", "failed", None)),
        (["stopped", "running"], {}, ("stopping", "failed", None)),
        (["leaving", "crashed"], JUST_DOWN, ("stopping", "failed", None)),
        (["leaving", "done"], JUST_DOWN | {"since": 30}, ("stopping", "failed", None)),
        (["leaving"], JUST_DOWN | {"time": 60, "age": 61}, ("stopping", "timed-out", None)),
        (["at-gate"], WITHDRAWING | JUST_DOWN, ("withdrawing",)),
        (["pulling"], WITHDRAWING | JUST_DOWN, ("queued",)),
        (["done"], WITHDRAWING, ("ended", "done", 0)),
        ([None], {}, ("placed",)),
        ([None], {"age": 61}, ("stopping", "failed", None)),
        # It is withdrawn first, and judged by tasks that are read after that.
        (["refused"], {}, ("withdrawing",)),
        (["disk-full"], {}, ("withdrawing",)),
        (["no-driver"], {}, ("withdrawing",)),
        (["disk-full"], WITHDRAWING | {"gated": False}, ("queued",)),
        (["pulling"], {"down": ["n0"]}, ("withdrawing",)),
        (["at-gate", "pending"], {"age": 5}, ("placed",)),
        (["at-gate", "pending"], {"age": 5, "others": TAKEN}, ("withdrawing",)),
        (["pending"], {"age": 61}, ("withdrawing",)),
        (["refused"], WITHDRAWING, ("queued",)),
        (["refused"], WITHDRAWING | {"setbacks": MAX_SETBACKS}, ("ended", "failed", None)),
        (["at-gate", "pending"], WITHDRAWING, ("queued",)),
        (["at-gate", "refused"], WITHDRAWING, ("withdrawing",)),
        (["running"], WITHDRAWING, ("withdrawing",)),
        (["pulling"], WITHDRAWING | {"down": ["n0"]}, ("queued",)),
        (["pulling"], WITHDRAWING | {"down": ["n0"], "gated": False}, ("stopping", "failed", None)),
        (["at-gate"], WITHDRAWING | {"down": ["n0"]}, ("stopping", "failed", None)),
        (["evicted"], WITHDRAWING, ("ended", "failed", None)),
        (["vanished"], WITHDRAWING, ("ended", "failed", None)),
        (
            ["running"],
            {"phase": "stopping", "ending": Ending("cancelled")},
            ("stopping", "cancelled", None),
        ),
        (
            ["stopped"],
            {"phase": "stopping", "ending": Ending("cancelled")},
            ("ended", "cancelled", 143),
        ),
    ],
)
def test_what_comes_next(parts, fields, expected):
    assert outcome(*parts, **fields) == expected


def test_room_that_a_service_took_does_not_count_against_a_job():
    assert progress.advance(*scene("at-gate", "pending", age=5, others=TAKEN)).setbacks == 0
    refused = progress.advance(*scene("at-gate", "refused"))
    assert (refused.setbacks, refused.avoid) == (1, ("n1",))


def test_a_nodes_wrong_clock_does_not_shorten_a_job():
    job, swarm = scene("running", time=60)
    behind = replace(job, parts=(replace(job.parts[0], state_since=NOW - 86400),))
    assert progress.advance(behind, swarm) == job.record


@pytest.mark.parametrize(
    ("part", "expected"), [("running", "cancelled"), ("pulling", "cancelled"), ("done", None)]
)
def test_a_cancel_that_comes_too_late_changes_nothing(part, expected):
    record = progress.cancelled(*scene(part), by="bob")
    assert (record.ending and record.ending.state) == expected


def test_a_cancel_stops_an_overdue_job_that_no_leader_has_stopped():
    record = progress.cancelled(*scene("running", time=60, age=61), by="bob")
    assert (record.phase, record.ending.state) == ("stopping", "timed-out")


@pytest.mark.parametrize(("part", "phase"), [(None, "queued"), ("at-gate", "placed")])
def test_a_record_that_a_rollback_has_brought_back_starts_nothing(part, phase):
    job, swarm = scene(part, phase=phase)
    job = replace(job, service=replace(job.service, update_state="rollback_completed"))
    assert progress.advance(job, swarm).ending.state == "failed"
    assert all(clearance.fate_of(task, job, {}) == "unwanted" for task in job.parts)


READY = AgentAnswer("ok", waiting={"n1": f"{AWAITS_CLEARANCE}."})


@pytest.mark.parametrize(
    ("parts", "fields", "other", "fate"),
    [
        (["at-gate"], {}, None, "cleared"),
        (["pulling"], {}, None, "held"),
        (["running"], {}, None, "last-try"),
        (["at-gate"], WITHDRAWING, None, "unwanted"),
        (["at-gate"], {"phase": "ended", "ending": Ending("done")}, None, "unwanted"),
        (["at-gate", "at-gate"], {}, READY, "cleared"),
        (["at-gate", "at-gate"], {}, AgentAnswer("ok", waiting={"n1": "no GPU"}), "held"),
        (["at-gate", "at-gate"], {}, AgentAnswer("unreachable"), "held"),
        (["at-gate", "pulling"], {}, READY, "held"),
        (["at-gate", None], {}, None, "held"),
        (["at-gate", "running"], WITHDRAWING, None, "cleared"),
    ],
)
def test_when_the_gate_may_start_a_part(parts, fields, other, fate):
    job, _ = scene(*parts, **fields)
    assert clearance.fate_of(job.parts[0], job, {"n1": other} if other else {}) == fate


def test_a_task_that_an_edit_has_made_never_starts():
    again = Task("again", "job", "job.1", 1, "n0", "starting", force_update=2)
    for task in (again, replace(again, force_update=3), replace(again, slot=2)):
        job, _ = scene("done", others=[task])
        assert clearance.fate_of(task, job, {}) == "unwanted"


@given(
    st.lists(st.sampled_from([None, *PARTS]), min_size=1, max_size=3),
    st.sampled_from(["placed", "withdrawing"]),
    st.booleans(),
    st.sets(st.sampled_from(["n0", "n1"])),
    st.sampled_from([1, 5, 100]),
)
def test_a_job_that_may_have_begun_never_goes_back_in_line(parts, phase, gated, down, age):
    if outcome(*parts, phase=phase, gated=gated, down=down, age=age)[0] != "queued":
        return
    assert phase == "withdrawing"
    assert not {"running", "done", "crashed", "stopped"}.intersection(parts)
    was_never_cleared = gated and {"pending", "pulling", "disk-full"}.intersection(parts)
    assert was_never_cleared or set(parts) <= {"refused", "no-driver", "disk-full"}
