"""The agent's side of the gate: its set-up, its inventory, and verification under it."""

from dataclasses import replace

import pytest

from agent.advertise.rules import gate
from agent.advertise.rules.inventory import inventory
from agent.allocation.formats import RUNTIME_NAME, Claim
from agent.gpus import offer
from agent.model.snapshot import Link, NvmlReading
from agent.respond.rules.policy import preview
from agent.util.errors import AgentError
from rig.scenes import (
    ADVERTISED,
    BAD_TOOLKIT,
    ENGINE,
    GPUS,
    PILE_UP,
    A,
    B,
    C,
    D,
    config,
    container,
    judge,
    use,
)

ON = config(gate={"enabled": True})
GATED = replace(ENGINE, default_runtime=RUNTIME_NAME)
NVIDIA = {"nvidia": {"path": "/opt/nvidia-container-runtime", "runtimeArgs": ["-d"]}}
# NVLink from A to D and from B to C.
BRIDGED = tuple(replace(gpu, links=(Link(GPUS[3 - gpu.index].uuid, "SYS", 2),)) for gpu in GPUS)


def claimed(name, claim, reach, said=()):
    return container(name, said, reach=reach, claim=claim, runtime=RUNTIME_NAME)


def codes(*things, **fields):
    return [finding.code for finding in judge(*things, **fields).findings]


@pytest.mark.parametrize(
    ("earlier", "runtimes", "restored"),
    [
        ("runc", NVIDIA, "runc"),
        ("nvidia", NVIDIA, "nvidia"),
        (None, NVIDIA, "nvidia"),
        ("x", {}, "runc"),
    ],
)
def test_turning_it_off_restores_the_default_and_leaves_it_registered(earlier, runtimes, restored):
    settings = gate.keys({"runtimes": runtimes}, ON.gate.path, None)
    assert set(settings["runtimes"]) == {RUNTIME_NAME, *runtimes}
    assert gate.keys(settings, None, earlier) == settings | {"default-runtime": restored}


def test_the_runtime_behind_the_gate():
    assert gate.wrapper({}, ON, None).next_runtime == ("nvidia-container-runtime",)
    registered = gate.wrapper({"runtimes": NVIDIA, "default-runtime": RUNTIME_NAME}, ON, "runc")
    assert registered.next_runtime == ("/opt/nvidia-container-runtime", "-d")
    sandboxed = {"runtimes": {"kata": {"path": "kata-runtime"}}, "default-runtime": "kata"}
    with pytest.raises(AgentError, match="away from the runtime 'kata'"):
        gate.wrapper(sandboxed, ON, None)


def advertised(current=(), gpus=GPUS, **settings):
    policy = config(gpus=settings, gate={"enabled": True})
    current = [f"gpu={value}" for value in current]
    wanted = offer.wanted(current, "gpu", NvmlReading(gpus, complete=True), policy)
    return [entry.removeprefix("gpu=") for entry in wanted.resources]


def test_what_is_advertised():
    assert advertised(lease=[A, C]) == [B, D]
    assert advertised([A], lease="all") == []
    replicas = [f"{A}::0", f"{B}::0", f"{A}::1", f"{B}::1"]
    assert advertised([A, B], GPUS[:2], replicas=2) == replicas
    assert advertised(replicas[::-1], GPUS[:2], replicas=2) == replicas[::-1]
    assert advertised(replicas, GPUS[:2]) == [A, B]


def test_linked_gpus_stand_together_but_order_alone_changes_nothing():
    assert advertised(gpus=BRIDGED) == [A, D, B, C]
    assert advertised([A, B, C, D], BRIDGED) == [A, B, C, D]


def test_a_gpu_is_leased_only_once_dockerd_has_let_go_of_it():
    settings = config(gpus={"lease": [B, C], "exclude": [D]})
    engine = replace(ENGINE, resources=(*ADVERTISED[:2], ADVERTISED[3]))
    seen = judge(
        use(None, 0), use(None, 1, "Xorg"), engine=engine, configured=ADVERTISED[:1], lost=(2,)
    )
    cards = inventory(seen, settings).cards
    assert [(bool(c.substitute_for), c.slots, c.lease, c.busy, c.faulty) for c in cards] == [
        (True, 1, "no", True, False),
        (False, 1, "after-restart", False, False),
        (False, 0, "yes", False, True),
        (False, 1, "no", False, False),
    ]


def test_an_advertised_gpu_that_was_never_seen_is_faulty():
    seen = judge(gpus=GPUS[1:], gpus_complete=False, lost=(0,))
    assert [card.title for card in inventory(seen, ON).cards if card.faulty] == [A[:12]]


def test_the_claim_outranks_what_docker_shows():
    moved = claimed("d.1", Claim("swarm", (B,), (A,)), reach=[1], said=[0])
    assert codes(container("c.1", [0]), moved, use("d.1", 1)) == []
    unread = replace(moved, claim=None, claim_known=False)
    assert judge(unread, use("d.1", 1)).workloads[0].assigned is None
    assert codes(claimed("job", Claim("lease", (B,)), reach=[0, 1])) == ["over-exposed"]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        (Claim("swarm", (A,), shared=True), Claim("swarm", (A,), shared=True), True),
        (Claim("lease", (A,), name="x"), Claim("lease", (A,), name="x"), True),
        (Claim("swarm", (A,), shared=True), Claim("swarm", (A,)), False),
        (Claim("lease", (A,), name="x"), Claim("lease", (A,), name="y"), False),
        (Claim("lease", (A,)), Claim("lease", (A,)), False),
    ],
)
def test_declared_sharing_is_not_drift(one, other, shared):
    seen = judge(claimed("a", one, [0]), claimed("b", other, [0]), use("a", 0), use("b", 0))
    assert [finding.code for finding in seen.findings] == ([] if shared else ["double-booked"])
    assert bool(seen.victims) != shared


def test_with_the_gate_on_a_replacement_will_be_right():
    seen = judge(*PILE_UP, container("z.1", [1]), toolkit=BAD_TOOLKIT, engine=GATED)
    assert [decision.step for decision in preview(seen, config())] == ["replace"]


def test_who_bypasses_the_gate_and_who_deny_would_hit():
    seen = judge(
        container("around", reach=[0], runtime="nvidia"),
        claimed("notebook", None, [0]),
        claimed("exporter", Claim("monitor"), [0]),
        engine=GATED,
    )
    flags = [(workload.bypasses_gate, workload.would_be_denied) for workload in seen.workloads]
    assert flags == [(True, False), (False, True), (False, False)]


def test_poor_placement_is_info_and_needs_a_better_set_to_be_free():
    task = container("t.1", [0, 1])
    seen = judge(task, gpus=BRIDGED)
    assert ([f.code for f in seen.findings], seen.verdict) == (["poor-placement"], "ok")
    assert "has GPUs 0 and 1, but GPUs 0 and 3 are better linked" in seen.findings[0].message
    assert codes(task, container("u.1", [2, 3]), gpus=BRIDGED) == []
    assert codes(container("t.1", [0, 3]), gpus=BRIDGED) == []


@pytest.mark.parametrize(
    ("also", "cause"),
    [
        ((), "swarm-double-booking"),
        ((f"gpu={B}",), "swarm-double-booking"),
        ((f"gpu={A}",), "duplicate-uuid"),
    ],
)
def test_a_gpu_under_two_kinds_explains_its_double_booking(also, cause):
    engine = replace(ENGINE, resources=(*ADVERTISED, *also))
    findings = judge(container("a.1", [0]), container("b.1", [0]), engine=engine).findings
    assert [finding.cause for finding in findings if finding.code == "double-booked"] == [cause]
