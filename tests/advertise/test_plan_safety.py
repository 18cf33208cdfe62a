"""Plans for a GPU that is lost, and for counts, which must never be without the gate."""

from dataclasses import replace

import pytest

from agent.advertise.rules.plan import plan_sync, wrapper_for
from agent.allocation.formats import RUNTIME_NAME
from agent.install.rules.removal import plan_gate_removal
from agent.model import plan as steps
from agent.model.snapshot import NvmlReading, SourceFailure
from agent.util.errors import AgentError
from rig.scenes import ADVERTISED, GONE, GPUS, VARIABLE, C, D, config, watcher
from tests.advertise.test_plan import GATED, ON, facts, names

COUNT = ON | {"advertise": {"values": "count"}}
FOUR = ("NVIDIA-GPU=4",)
OURS = {"counted": (VARIABLE,)}
LOST = NvmlReading(GPUS[:3], lost=(3,), failure=SourceFailure("nvml", "Lost.", "", gpus=(3,)))
AND_MORE = replace(LOST, failure=replace(LOST.failure, gpus=(2, 3)))


def step(plan, kind):
    return next(each for each in plan.steps if isinstance(each, kind))


@pytest.mark.parametrize(
    ("reading", "silent", "excluded", "left", "knows_enough"),
    [
        (LOST, GPUS[3:], D, ADVERTISED[:3], True),
        (LOST, (), D, ADVERTISED[:3], True),
        (LOST, (), GONE, ADVERTISED, False),
        (LOST, GPUS[3:], C, (*ADVERTISED[:2], ADVERTISED[3]), False),
        (AND_MORE, GPUS[3:], D, ADVERTISED[:3], False),
        (NvmlReading(), (), D, ADVERTISED[:3], False),
    ],
)
def test_an_exclusion_is_applied_whatever_nvml_says(reading, silent, excluded, left, knows_enough):
    node = facts(reading=reading, silent=silent)
    plan = plan_sync(node, watcher(gpus={"exclude": [excluded]}), may_restart=True)
    assert (plan.result.snapshot.engine.resources, plan.target.knows_enough) == (left, knows_enough)


def test_a_rule_whose_kind_differs_from_the_nodes_only_in_case_is_refused():
    node = facts(reading=NvmlReading((replace(GPUS[0], name="L4"), *GPUS[1:]), complete=True))
    with pytest.raises(AgentError, match="differ only in case"):
        plan_sync(node, watcher(gpus={"kinds": {"nvidia-gpu": {"model": "L4"}}}))


def test_the_gate_knows_of_counts_before_they_are_written():
    plan = plan_sync(facts(), config(**COUNT))
    assert names(plan) == "WriteGateWrapper WriteDaemonJson ReloadDockerd"
    assert step(plan, steps.WriteGateWrapper).wrapper.counted == (VARIABLE,)
    written = step(plan, steps.WriteDaemonJson).after.settings
    assert (written["default-runtime"], plan.target.resources) == (RUNTIME_NAME, FOUR)


def test_no_count_is_written_where_the_gate_cannot_go():
    plan = plan_sync(facts(wrapper_obstacle=steps.Refuse("No.", "")), config(**COUNT))
    assert names(plan).startswith("Refuse")


def test_the_gate_stays_until_dockerd_has_dropped_the_counts():
    node = facts(FOUR, keys=GATED, seen=OURS)
    waiting = plan_sync(node, watcher()).result
    assert waiting.file.settings["default-runtime"] == RUNTIME_NAME
    assert wrapper_for(waiting, watcher()).counted == (VARIABLE,)
    plan = plan_sync(waiting, watcher(), may_restart=True)
    assert names(plan) == "RestartDockerd WriteDaemonJson ReloadDockerd"
    # A task that was assigned a count may still be on its way to the gate.
    assert wrapper_for(plan.result, watcher()).counted == (VARIABLE,)


def test_the_switch_to_counts_warns_of_the_managers_that_mishandle_them():
    assert "23.0.2 to 25.0.2" in " ".join(plan_sync(facts(), config(**COUNT)).target.notes)
    settled = plan_sync(facts(FOUR, keys=GATED, seen=OURS), config(**COUNT))
    assert "23.0.2" not in " ".join(settled.target.notes)


@pytest.mark.parametrize(
    ("listed", "live", "is_refused"),
    [
        (FOUR, FOUR, True),
        (ADVERTISED, FOUR, True),
        ((*ADVERTISED, "VRAM=320"), None, False),
        (("FPGA=2",), None, False),
    ],
)
def test_uninstall_waits_for_the_counts_to_go(listed, live, is_refused):
    node = facts(listed, live, GATED, OURS, reading=NvmlReading())
    assert isinstance(plan_gate_removal(node, watcher(), False)[0][0], steps.Refuse) is is_refused


def test_a_rollback_never_leaves_counts_without_the_gate():
    counted = facts(FOUR, keys=GATED).file
    taken_out = facts(ADVERTISED, FOUR, GATED | {"default-runtime": "nvidia"}, OURS, backup=counted)
    rollback = step(plan_sync(taken_out, watcher(), True), steps.RestartDockerd).rollback
    assert rollback.settings == counted.settings
    forgotten = facts(live=(), keys=GATED | {"default-runtime": "nvidia"}, backup=counted)
    assert step(plan_sync(forgotten, watcher(), True), steps.RestartDockerd).rollback is None


def test_a_restart_warns_of_others_changes():
    def notes(**fields):
        return " ".join(plan_sync(facts((), **fields), watcher(), may_restart=True).target.notes)

    assert "a rollback does not undo them" in notes(file_is_in_force=False)
    assert notes() == ""


def test_malformed_labels_are_left_for_dockerds_check():
    plan = plan_sync(facts((), keys={"labels": 5}), watcher(), may_restart=True)
    assert step(plan, steps.CheckStart).file.settings["labels"] == 5


def test_a_retired_stub_stays_until_the_gate_is_turned_on():
    keys = GATED | {"default-runtime": "nvidia"}
    node = facts(keys=keys, wrapper_is_current=False, wrapper_is_retired=True)
    assert names(plan_sync(node, watcher())) == ""
    assert names(plan_sync(node, watcher(**ON))).startswith("WriteGateWrapper")


@pytest.mark.parametrize("write", [True, False])
def test_a_node_with_no_gpu_is_left_alone(write):
    node = facts((), seen={"gpus": ()}, reading=NvmlReading(complete=True))
    plan = plan_sync(node, watcher(**ON, advertise={"write": write}), may_restart=True)
    assert (plan.steps, plan.target.left_to_owner, plan.target.knows_enough) == ((), "", True)
