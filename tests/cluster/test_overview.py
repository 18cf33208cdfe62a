"""Swarm's view joined with an agent's, as `cluster status --json` gives it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.cluster.document import cluster_document
from agent.cluster.records import (
    WITHHELD_LABEL,
    AgentAnswer,
    AgentGpu,
    Amount,
    GpuHolder,
    Needs,
    Service,
    Swarm,
    SwarmNode,
    Task,
)
from agent.cluster.rules.overview import overview
from rig.scenes import GONE, KIND, UUIDS, A, B, C, D
from tests.cluster.swarms import served

NOW = 1000.0
ONE = Needs({KIND: 1})
SILENT = AgentAnswer("unreachable", "It is silent.")


def node(values=UUIDS, count=None, **fields):
    offer = Amount(count) if count else Amount(len(values), tuple(values))
    return SwarmNode("n", "gpu-1", **{"resources": {KIND: offer}} | fields)


def task(name, *values, count=None, **fields):
    """It runs if it has values or a count, and else waits."""
    held = Amount(count or len(values), values)
    placed = {"node_id": "n", "state": "running", "assigned": {KIND: held}, "container_id": name}
    fields = (placed if held.count else {}) | {"needs": ONE} | fields
    return Task(f"id-{name}", name.partition(".")[0], name, **fields)


def answer(holding=None, states=None, findings=(), **fields):
    """`holding` gives the UUID that each container has."""
    holding, gpus = holding or {}, []
    for number, uuid in enumerate(UUIDS):
        holders = tuple(GpuHolder(name, name) for name, held in holding.items() if held == uuid)
        state = (states or {}).get(uuid, "held" if holders else "free")
        gpu = AgentGpu(uuid, str(number), "H100", KIND, state, holders=holders)
        gpus.append(replace(gpu, **fields))
    containers = [
        {"id": name, "name": f"{name}.id-{name}", "assigned": [uuid]}
        for name, uuid in holding.items()
    ]
    document = {"containers": containers, "findings": list(findings)}
    return AgentAnswer("ok", gpus=tuple(gpus), status=served(**document))


def found(code, severity="critical", gpus=()):
    words = dict.fromkeys(("container", "service", "task", "cause", "message", "fix"), "")
    return words | {"code": code, "severity": severity, "gpus": list(gpus), "key": f"{code}:x"}


def status(said, *tasks, on=None, **service_fields):
    services = {t.service_id: Service(t.service_id, t.service_id, t.needs) for t in tasks}
    services = tuple(replace(each, **service_fields) for each in services.values())
    swarm = Swarm((on or node(),), services, tasks, NOW)
    return cluster_document(overview(swarm, {"n": said}))


def rows(cluster):
    return [
        " ".join([gpu["state"], *(f"{h['name']}@{h['source']}" for h in gpu["holders"])])
        for gpu in cluster["nodes"][0]["gpus"]
    ]


def codes(cluster):
    return [(finding["code"], finding["severity"]) for finding in cluster["findings"]]


FREE, UNKNOWN = ["free"], ["unknown"]
JOINS = {
    "both agree": (answer({"a.1": A}), [task("a.1", A)], None, ["held a.1@agent", *FREE * 3]),
    "the gate chose": (
        answer({"a.1": D}),
        [task("a.1", A)],
        None,
        [*FREE * 3, "held a.1@agent"],
    ),
    "the manager has yet to learn the container": (
        answer({"a.1": D}),
        [task("a.1", A, state="starting", container_id="")],
        None,
        [*FREE * 3, "held a.1@agent"],
    ),
    "it pulls its image": (
        answer(),
        [task("a.1", A, state="preparing")],
        None,
        ["held a.1@swarm", *FREE * 3],
    ),
    "it has ended": (answer(), [task("a.1", A, state="complete")], None, FREE * 4),
    "a fault outranks a booking": (
        answer(states={A: "faulty"}),
        [task("a.1", A)],
        None,
        ["faulty a.1@swarm", *FREE * 3],
    ),
    "a silent agent": (SILENT, [task("a.1", A)], None, ["held a.1@swarm", *UNKNOWN * 3]),
    "a GPU that is gone": (answer(), [], node([*UUIDS, GONE]), FREE * 4 + UNKNOWN),
    "short UUIDs": (
        answer(),
        [task("a.1", A[:12])],
        node([uuid[:12] for uuid in UUIDS]),
        ["held a.1@swarm", *FREE * 3],
    ),
    "replicas": (
        SILENT,
        [task("a.1", f"{A}::0"), task("a.2", f"{A}::1")],
        node([f"{A}::0", f"{A}::1"]),
        ["held a.1@swarm a.2@swarm"],
    ),
    "WSL": (answer(), [task("a.1", "all")], node(["all"]), ["held a.1@swarm"] * 4),
    "a count": (
        answer({"a.1": A}),
        [task("a.1", count=1), task("a.2", count=2)],
        node(count=4),
        ["held a.1@agent", "held a.2@swarm", "held a.2@swarm", "free"],
    ),
    "a count with no agent": (
        SILENT,
        [task("a.1", count=1)],
        node(count=2),
        ["held a.1@swarm", "unknown"],
    ),
    "a count that is absurd": (SILENT, [], node(count=10**12), UNKNOWN * 256),
}


@pytest.mark.parametrize(("said", "tasks", "on", "expected"), JOINS.values(), ids=JOINS)
def test_each_gpus_state_and_holders(said, tasks, on, expected):
    assert rows(status(said, *tasks, on=on)) == expected


def test_a_placeholder_is_no_holder_and_does_not_wait():
    tasks = task("keep.1", B, state="ready"), task("keep.2")
    cluster = status(answer(states={A: "faulty"}), *tasks, labels={WITHHELD_LABEL: "yes"})
    assert (rows(cluster), cluster["pending"]) == (["faulty", *FREE * 3], [])
    assert cluster["nodes"][0]["withheld"] == 1


@pytest.mark.parametrize(
    ("said", "on", "bookable"),
    [
        (answer({"a.1": A}), node(), 3),
        (answer({"a.1": A}), node(availability="drain"), 0),
        (answer({"a.1": A}, for_lease=True), node(), 0),
        (answer({"a.1": A}, kind=""), node(), 0),
    ],
)
def test_the_totals_tell_free_from_what_swarm_can_book(said, on, bookable):
    (total,) = status(said, on=on)["totals"]
    assert (total["model"], total["gpus"], total["free"], total["held"]) == ("H100", 4, 3, 1)
    assert total["bookable"] == total["most_on_one_node"] == bookable


TWO_ON_A = task("a.1", A), task("b.1", A)
DOUBLE, NO_AGENT = ("double-booked", "critical"), ("no-agent", "warning")
VERDICTS = {
    "all is well": (answer(), [], "ok", []),
    "a queue": (answer(), [task("a.1", needs=Needs({KIND: 5}))], "ok", []),
    "silent": (SILENT, [], "unknown", [NO_AGENT]),
    "refused": (AgentAnswer("refused"), [], "unknown", [NO_AGENT]),
    "not asked": (AgentAnswer(), [], "unknown", []),
    "the agent's finding": (
        answer(findings=[found("wrong-gpu")]),
        [],
        "drift",
        [("wrong-gpu", "critical")],
    ),
    "the agent is blind": (
        answer(findings=[found("evidence-missing", "warning")]),
        [],
        "unknown",
        [("evidence-missing", "warning")],
    ),
    "double-booked, by Swarm's word": (SILENT, TWO_ON_A, "drift", [DOUBLE, NO_AGENT]),
    "double-booked, told once": (
        answer({"a.1": A, "b.1": A}, findings=[found("double-booked", gpus=[A])]),
        TWO_ON_A,
        "drift",
        [DOUBLE],
    ),
    "kept apart by the gate": (
        answer({"a.1": A, "b.1": B}),
        TWO_ON_A,
        "ok",
        [("double-booked", "info")],
    ),
    "one has yet to start": (answer({"a.1": A}), TWO_ON_A, "drift", [DOUBLE]),
    "one GPU twice in a task": (answer(), [task("a.1", A, A)], "drift", [("leaked", "warning")]),
    "waits beside a free GPU": (
        answer(),
        [task("a.1", error="no suitable node (insufficient resources on 1 node)")],
        "drift",
        [("leaked", "warning")],
    ),
}


@pytest.mark.parametrize(("said", "tasks", "verdict", "expected"), VERDICTS.values(), ids=VERDICTS)
def test_the_findings_and_the_verdict(said, tasks, verdict, expected):
    cluster = status(said, *tasks)
    assert (cluster["verdict"], codes(cluster)) == (verdict, expected)


def test_a_task_that_swarm_has_dropped_is_a_finding():
    cluster = status(answer(), task("a.1"), was_updated=True, updated_at=500.0)
    assert codes(cluster) == [("stranded", "warning")]


def test_one_uuid_under_two_kinds_is_double_booked():
    offer = Amount(1, (A,))
    tasks = task("a.1", A), task("b.1", A, assigned={"other": offer})
    cluster = status(AgentAnswer(), *tasks, on=node(resources={KIND: offer, "other": offer}))
    assert (codes(cluster), rows(cluster)) == ([DOUBLE], ["held a.1@swarm b.1@swarm"])


def test_a_node_without_gpus_needs_no_agent():
    cluster = status(SILENT, on=node(resources={"licence": Amount(2)}))
    assert (cluster["verdict"], cluster["findings"], rows(cluster)) == ("ok", [], [])


def test_a_waiting_service_has_its_reason_and_one_with_no_reservation_is_left_out():
    typo = Needs({"gpu": 1})
    tasks = task("a.1", needs=typo), task("a.2", needs=typo), task("web.1", needs=Needs())
    (waiting,) = status(answer(), *tasks)["pending"]
    assert (waiting["tasks"], waiting["reason"]) == (["a.1", "a.2"], "unknown-kind")


def test_of_a_very_long_queue_the_oldest_are_explained(monkeypatch):
    monkeypatch.setattr("agent.cluster.rules.overview.MAX_TRIALS", 1)
    large = Needs({KIND: 5})
    tasks = task("a.1", needs=large, created_at=2.0), task("b.1", needs=large, created_at=1.0)
    reasons = [(each["service"], each["reason"]) for each in status(answer(), *tasks)["pending"]]
    assert reasons == [("b", "exceeds-node"), ("a", None)]


@given(
    states=st.dictionaries(st.sampled_from(UUIDS), st.sampled_from(["unknown", "faulty", "held"])),
    booked=st.lists(st.sampled_from([A, B, C, GONE]), max_size=4),
    state=st.sampled_from(["ok", "unreachable", "refused", "none"]),
)
def test_a_gpu_is_free_only_by_its_agents_word_and_with_no_booking(states, booked, state):
    said = answer(states=states) if state == "ok" else AgentAnswer(state)
    cluster = status(said, *(task(f"a.{n}", uuid) for n, uuid in enumerate(booked)))
    free = {gpu["uuid"] for gpu in cluster["nodes"][0]["gpus"] if gpu["state"] == "free"}
    assert free == (set(UUIDS).difference(states, booked) if state == "ok" else set())
    assert sum(total["gpus"] for total in cluster["totals"]) == 4
    assert state == "ok" or cluster["verdict"] != "ok"
