# ruff: noqa: E501 - one case a line
"""The steps that follow from the facts. tests/actions carries them out."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.advertise.rules.plan import plan_sync
from agent.advertise.rules.unattended import Attempts, plan_unattended
from agent.allocation.formats import RUNTIME_NAME, Claim
from agent.model import plan as steps
from agent.model.daemon_json import parse
from agent.model.plan import Facts
from agent.model.setup import DockerdSetup, Launch, UnitState
from agent.model.snapshot import NvmlReading
from agent.model.stored import Pause, Xid
from agent.setup import redact
from agent.util.errors import AgentError
from rig.scenes import (
    ADVERTISED,
    BAD_TOOLKIT,
    ENGINE,
    GPUS,
    A,
    B,
    config,
    container,
    snapshot,
    watcher,
)

KEY = "node-generic-resources"
PATH = Path("/etc/docker/daemon.json")
NVIDIA = {"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}
GATED = {
    "default-runtime": RUNTIME_NAME,
    "runtimes": NVIDIA["runtimes"] | {RUNTIME_NAME: {"path": str(config().gate.path)}},
}
ON = {"gate": {"enabled": True}}
AUTO = {"gate": {"enabled": "auto"}}
WHEN_IDLE = {"advertise": {"restart_docker": "when-idle"}}
REPLICAS = tuple(f"{entry}::{number}" for number in (0, 1) for entry in ADVERTISED)


def facts(listed=ADVERTISED, live=None, keys=NVIDIA, seen=None, edited=False, **fields):
    """A node whose dockerd runs with its file, but for the GPUs if `live` gives others."""
    file = parse(PATH, json.dumps(keys | {KEY: listed}).encode())
    default = keys.get("default-runtime", "runc")
    engine = replace(ENGINE, resources=listed if live is None else live, default_runtime=default)
    setup = DockerdSetup(settings=redact.settings(file.settings), unit=UnitState(is_edited=edited))
    engine = None if fields.get("stopped") else engine
    node = snapshot(**{"engine": engine, "configured": listed, "dockerd": setup} | (seen or {}))
    has_wrapper = RUNTIME_NAME in keys.get("runtimes", ())
    defaults = {
        "reading": NvmlReading(GPUS, complete=True),
        "launch": Launch("dockerd", str(PATH), under_systemd=True),
        "file_is_in_force": True,
        "wrapper_exists": has_wrapper,
        "wrapper_is_current": has_wrapper,
    }
    return Facts(node, file=file, **defaults | fields)


def names(plan):
    """Of the steps that an operator would notice."""
    quiet = (steps.CheckStart, steps.Remember, steps.WriteInventory)
    return " ".join(type(step).__name__ for step in plan.steps if not isinstance(step, quiet))


BY_HAND = Launch("dockerd", str(PATH))
BY_FLAGS = Launch("dockerd", str(PATH), {"node-generic-resource": ADVERTISED}, under_systemd=True)
ADDS_RUNTIME = Launch("dockerd", str(PATH), {"add-runtime": ("crun=crun",)}, under_systemd=True)
UNDER_RUNC = {"engine": replace(ENGINE, default_runtime="runc")}
# fmt: off
SYNCS = [
    (facts(), {}, True, "", False),
    (facts(()), {}, False, "WriteDaemonJson", True),
    (facts(()), {}, True, "WriteDaemonJson RestartDockerd", False),
    (facts(()), {"advertise": {"write": False}}, True, "", False),
    (facts((), reading=NvmlReading()), {}, True, "", False),
    (facts(live=()), {}, False, "", True),
    (facts(stopped=True), {}, True, "RestartDockerd", False),
    (facts(live=(), launch=BY_HAND), {}, True, "Refuse", True),
    (facts(live=(), launch=BY_FLAGS, edited=True), {}, True, "Refuse", True),
    (facts(live=(), edited=True), {}, True, "RestartDockerd", False),
    (facts(seen=UNDER_RUNC), {}, False, "", False),
    (facts(seen=UNDER_RUNC), {}, True, "ReloadDockerd", False),
    (facts(seen=UNDER_RUNC, launch=ADDS_RUNTIME), {}, True, "RestartDockerd", False),
    (facts(seen=UNDER_RUNC, keys=NVIDIA | {"labels": ["a=b"]}), {}, True, "RestartDockerd", False),
    (facts(keys={}, seen={"engine": ENGINE}), {}, True, "", False),
    (facts((), seen={"dockerd": DockerdSetup(managed_by="nixos")}), {}, True, "", False),
    (facts(), ON, False, "WriteGateWrapper WriteDaemonJson ReloadDockerd", False),
    (facts(()), ON, False, "WriteGateWrapper WriteDaemonJson ReloadDockerd", True),
    (facts(()), ON, True, "WriteGateWrapper WriteDaemonJson RestartDockerd", False),
    (facts(keys=NVIDIA | {"labels": ["a=b"]}), ON, False, "WriteGateWrapper WriteDaemonJson Refuse", False),
    (facts(keys={}), AUTO, False, "WriteGateWrapper WriteDaemonJson ReloadDockerd", False),
    (facts(keys=GATED), AUTO, False, "", False),
    (facts(keys={}), AUTO | {"advertise": {"write": False}}, False, "", False),
    (facts(keys=GATED), {}, False, "WriteDaemonJson ReloadDockerd", False),
    (facts(REPLICAS, keys=GATED), {}, False, "WriteDaemonJson", True),
    (facts(REPLICAS, keys=GATED), {}, True, "WriteDaemonJson RestartDockerd WriteDaemonJson ReloadDockerd", False),
]
# fmt: on


@pytest.mark.parametrize(("node", "sections", "may_restart", "expected", "pending"), SYNCS)
def test_the_steps_of_sync(node, sections, may_restart, expected, pending):
    plan = plan_sync(node, watcher(**sections), may_restart)
    assert (names(plan), plan.restart_pending) == (expected, pending)


WROTE = ((ADVERTISED, 0.0),)
BUSY, MANAGER = (
    {"containers": (container("job"),)},
    {"engine": replace(ENGINE, resources=(), manager=True)},
)


@pytest.mark.parametrize(
    ("node", "attempts", "expected"),
    [
        (facts(()), Attempts(), "WriteDaemonJson RestartDockerd"),
        (facts((), seen=BUSY), Attempts(), "WriteDaemonJson"),
        (facts((), seen={"containers": None}), Attempts(), "WriteDaemonJson"),
        (facts((), seen=MANAGER), Attempts(), "WriteDaemonJson"),
        (facts((), seen={"pause": Pause(0)}), Attempts(), "WriteDaemonJson"),
        (facts((), stopped=True), Attempts(), "WriteDaemonJson"),
        (facts((), file_is_in_force=False), Attempts(), "WriteDaemonJson Refuse"),
        (facts(live=()), Attempts(restarted_for=ADVERTISED), ""),
        (facts(()), Attempts(WROTE * 2), "WriteDaemonJson RestartDockerd"),
        (facts(()), Attempts(WROTE * 3), "GiveUp"),
        (facts((), rejected=facts().file), Attempts(), "Refuse"),
    ],
)
def test_the_daemons_restraint(node, attempts, expected):
    assert names(plan_unattended(node, watcher(**WHEN_IDLE), attempts, now=1.0)) == expected


nodes = st.builds(
    facts,
    st.sampled_from([(), ADVERTISED, ADVERTISED[:1], REPLICAS, ("NVIDIA-GPU=2",)]),
    st.sampled_from([None, (), REPLICAS]),
    st.sampled_from([{}, NVIDIA, GATED, GATED | {"default-runtime": "nvidia"}]),
    stopped=st.booleans(),
)
configs = st.sampled_from([{}, ON, AUTO, WHEN_IDLE, ON | {"gpus": {"replicas": 2, "exclude": [B]}}])


@settings(max_examples=200)
@given(nodes, configs, st.booleans())
def test_any_plan_keeps_the_safe_order_and_leaves_nothing_to_do(node, sections, may_restart):
    plan = plan_sync(node, watcher(**sections), may_restart)
    has_wrapper, checked = node.wrapper_exists, None
    for step in plan.steps:
        match step:
            case steps.WriteGateWrapper():
                has_wrapper = True
            case steps.CheckStart(only_warn=False):
                checked = step.file
            case steps.WriteDaemonJson():
                assert step.after == checked
                assert has_wrapper or RUNTIME_NAME not in step.after.text
            case steps.RestartDockerd():
                assert may_restart
                assert step.file == checked
    if "ReloadDockerd" not in names(plan):  # whose effect the result does not foresee
        assert names(plan_sync(plan.result, watcher(**sections), may_restart)) == ""


def notes(node, **sections):
    return " ".join(plan_sync(node, watcher(**sections)).target.notes)


@pytest.mark.parametrize(
    ("keys", "installed", "keeps_runc"),
    [
        ({}, None, True),
        ({}, False, True),
        (NVIDIA, True, False),
        (GATED, True, True),
        (GATED, False, False),  # as an earlier release left it
    ],
)
def test_containers_that_ask_for_nothing_keep_their_runtime(keys, installed, keeps_runc):
    node = facts(keys=keys, wrapper_keeps_runc=installed, wrapper_is_current=False)
    assert plan_sync(node, config()).steps[0].wrapper.keeps_runc is keeps_runc


def test_runc_stays_where_dockerd_has_yet_to_load_another_default():
    assert plan_sync(facts(seen=UNDER_RUNC), config()).steps[0].wrapper.keeps_runc


@pytest.mark.parametrize(("sections", "last"), [(AUTO, "Refuse"), (ON, "ReloadDockerd")])
def test_the_daemon_applies_no_untried_edit_for_a_gate_that_nobody_asked_for(sections, last):
    node = facts(keys={"authorization-plugins": ["new"]}, file_is_in_force=False)
    assert names(plan_unattended(node, config(**sections), Attempts(), 0.0)).split()[-1] == last


def test_no_switch_to_counts_under_a_manager_that_evicts_them():
    counts = config(advertise={"values": "count"})
    with pytest.raises(AgentError, match=r"Docker 24\.0\.9"):
        plan_sync(facts(manager_versions=("26.1.5", "24.0.9")), counts)
    assert plan_sync(facts(manager_versions=("25.0.3",)), counts).target.notes == ()


def test_going_out_names_each_fault_that_the_gate_was_curing():
    assert notes(facts(keys=GATED)) == ""
    seen = {
        "toolkit": replace(BAD_TOOLKIT, swarm_resource=()),
        "xids": (Xid(GPUS[3].bus_id, 79, 1),),
        "containers": (container("d.1", [0], claim=Claim("swarm", (B,), (A,), "held")),),
    }
    said = notes(facts(keys=GATED, seen=seen))
    for words in ("toolkit-ignores-swarm", "swarm-resource-unset", "off GPU 3", "gate gave d.1"):
        assert words in said
    assert notes(facts(keys=GATED, seen=seen), **ON) == ""


def test_the_gate_takes_the_flags_runtimes_into_the_file_and_that_is_no_foreign_edit():
    launch = replace(ADDS_RUNTIME, flags={"add-runtime": ("nvidia=/opt/nvidia", "crun=crun")})
    node = facts((), keys={}, launch=launch, seen={"engine": replace(ENGINE, resources=())})
    plan = plan_unattended(node, watcher(**ON, **WHEN_IDLE), Attempts(), 0.0)
    assert names(plan) == "WriteGateWrapper WriteDaemonJson ReloadDockerd RestartDockerd"
    assert list(plan.target.file.settings["runtimes"]) == ["nvidia", "crun", RUNTIME_NAME]
    assert plan.steps[0].wrapper.next_runtime == ("/opt/nvidia",)
    assert plan.steps[-1].rollback is not None
