"""Doctor on nodes with several kinds, or with counts."""

from dataclasses import replace

import pytest

from rig.scenes import GONE, VARIABLE, A, B, C, config
from tests.doctor.paper_node import HEALTHY, KEY, PaperNode
from tests.doctor.test_examine import GATED

COUNT = {"gate": {"enabled": True}, "advertise": {"values": "count"}}


def with_an_l4(node, **gpus):
    node.gpus = (replace(node.gpus[0], name="NVIDIA L4"), *node.gpus[1:])
    node.config = replace(node.config, gpus=config(gpus=gpus).gpus)
    return node


def test_fix_sorts_the_gpus_and_names_each_variable_to_the_toolkit(tmp_path):
    node = with_an_l4(PaperNode(tmp_path), kinds={"small": {"model": "L4"}})
    assert node.codes() == ["missing-gpu"]
    node.fix()
    assert node.settings()[KEY] == [f"NVIDIA-GPU={B}", f"small={A}"]
    assert f'"{VARIABLE},DOCKER_RESOURCE_SMALL"' in node.toml_file.read_text()
    node.start()
    assert node.codes() == []


def test_behind_the_gate_the_toolkit_needs_no_variable(tmp_path):
    node = PaperNode(tmp_path, GATED | {KEY: [f"NVIDIA-GPU={B}", f"small={A}"]})
    assert with_an_l4(node, kinds={"small": {"model": "L4"}}).codes() == []


def test_fix_puts_a_new_card_with_its_like(tmp_path):
    listed = [f"small={A}", f"large={B}", f"large={GONE}"]
    node = with_an_l4(PaperNode(tmp_path, HEALTHY | {KEY: listed}, gpus=(A, B, C)))
    node.fix()
    assert node.settings()[KEY] == [f"small={A}", f"large={B}", f"large={C}"]


@pytest.mark.parametrize(
    ("keys", "count", "found"),
    [
        (GATED, 2, []),
        (GATED, 1, [("missing-gpu", "warning")]),
        (HEALTHY, 2, [("count-not-uuid", "critical")]),
    ],
)
def test_counts_are_right_only_behind_the_gate(tmp_path, keys, count, found):
    node = PaperNode(tmp_path, keys | {KEY: [f"NVIDIA-GPU={count}"]}, **COUNT)
    assert [(fault.code, fault.severity) for fault in node.examine().faults] == found


def test_counts_that_only_the_running_dockerd_has_need_the_gate_too(tmp_path):
    node = PaperNode(tmp_path)
    node.engine = replace(node.engine, resources=("NVIDIA-GPU=2",))
    assert "count-not-uuid" in node.codes(counted=(VARIABLE,))


def test_fix_leaves_the_writing_of_counts_to_sync(tmp_path):
    node = PaperNode(tmp_path, HEALTHY | {KEY: []}, **COUNT)
    node.fix()
    assert (node.settings()[KEY], [step.kind for step in node.examine().steps]) == ([], ["sync"])
