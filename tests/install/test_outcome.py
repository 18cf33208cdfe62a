"""When `install` restarts dockerd unasked, and how it ends."""

from dataclasses import replace
from pathlib import Path

import pytest

from agent.allocation.formats import RUNTIME_NAME
from agent.doctor.rules.examine import examine
from agent.doctor.rules.resources import TURN_GATE_ON
from agent.install.rules import outcome
from agent.model.daemon_json import parse
from agent.model.diagnosis import Diagnosis, Fault
from agent.model.plan import Facts, Managers
from agent.model.setup import DockerdSetup, Launch
from agent.model.snapshot import NvmlReading
from rig.scenes import BAD_TOOLKIT, ENGINE, GOOD_TOOLKIT, config, container, snapshot
from tests.advertise.test_plan import facts

MANAGER = {"engine": replace(ENGINE, manager=True)}


def costs(*things, managers=None, is_in_force=True, **fields):
    launch, file = Launch("dockerd", "/f", under_systemd=True), parse(Path("/f"), b"{}")
    node = Facts(snapshot(*things, **fields), NvmlReading(), launch, file, False, is_in_force)
    return " ".join(outcome.restart_costs(node, config(), managers))


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (costs(), ""),
        (costs(managers=Managers(1, 0, is_only_node=True), **MANAGER), ""),
        (costs(managers=Managers(3, 2), **MANAGER), ""),
        (costs(managers=Managers(1, 0), **MANAGER), "lose quorum"),
        (costs(managers=Managers(3, 2, leads_gpu_tasks=True), **MANAGER), "an election"),
        (costs(managers=Managers(1, 0, True, locks_at_restart=True), **MANAGER), "locked"),
        (costs(**MANAGER), "could not be counted"),
        (costs(container("web.1")), "web.1"),
        (costs(container("db"), managers=Managers(1, 0, is_only_node=True), **MANAGER), "(db)"),
        (costs(containers=None), "did not list"),
        (costs(is_in_force=False), "other changes"),
    ],
)
def test_dockerd_restarts_only_where_that_costs_nothing(found, words):
    assert (words in found, bool(found)) == (True, bool(words))


def test_install_never_gives_every_cuda_image_the_gpus():
    node = snapshot(dockerd=DockerdSetup(), engine=replace(ENGINE, default_runtime="runc"))
    diagnosis = examine(node, config(gate={"enabled": False}))
    left_out = [step for step in diagnosis.steps if step not in outcome.steps_to_take(diagnosis)]
    assert [step.text.split()[:2] for step in left_out] == [["Set", "default-runtime"]]


@pytest.mark.parametrize(
    "toolkit",
    [
        replace(GOOD_TOOLKIT, accepts_variables=False),
        replace(GOOD_TOOLKIT, version="1.17.9", no_cgroups=True),
    ],
)
def test_install_undoes_no_setting_that_other_containers_rely_on(toolkit):
    diagnosis = examine(facts(seen={"toolkit": toolkit}).snapshot, config(gate={"enabled": False}))
    assert any(step.is_automatic for step in diagnosis.steps)
    assert not any(step.is_automatic for step in outcome.steps_to_take(diagnosis))


def test_on_a_stock_node_the_gate_makes_doctors_edits_needless():
    stock = facts(keys={}, seen={"toolkit": replace(BAD_TOOLKIT, swarm_resource=())}).snapshot
    assert outcome.diagnose(stock, config()).steps == (TURN_GATE_ON,)
    assert (
        "turns the gate on, which cures toolkit-ignores-swarm" in examine(stock, config()).notes[0]
    )


@pytest.mark.parametrize(
    ("faults", "last"),
    [
        ({}, "This node is ready. Its GPUs are protected by the gate."),
        ({"reload-revokes-access": "warning"}, "This node is ready."),
        ({"restart-pending": "warning"}, "One command is left: `x install --restart-docker`"),
        ({"evidence-missing": "warning"}, "one command is left: `x install`"),
        ({"restart-pending": "warning", "no-cgroups": "critical"}, "is left: `x install`"),
    ],
)
def test_it_ends_in_ready_or_one_command(faults, last):
    found = tuple(Fault(code, "", "", (), (), severity) for code, severity in faults.items())
    node = snapshot(engine=replace(ENGINE, default_runtime=RUNTIME_NAME))
    assert last in outcome.last_lines(Diagnosis("n", found, ()), node, config(), [], "x")[-1]
