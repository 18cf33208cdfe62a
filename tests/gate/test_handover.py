"""The lock between the gate and the daemon's CUDA test."""

import pytest

from agent.gate import handover
from agent.host.nvidia.cuda import lacks_uvm, reserve
from rig.scenes import A, B


def note(folder, uuids, bundle, is_current=True):
    return handover.note(str(folder), uuids, str(bundle), lambda: is_current)


def test_the_gate_notes_nothing_while_one_of_its_gpus_is_tested(tmp_path):
    with reserve(tmp_path, B):
        assert not note(tmp_path, [A, B], tmp_path)
        assert reserve(tmp_path, B) is None
    assert not note(tmp_path, [A, B], tmp_path, is_current=False)
    assert handover.latest_bundles(str(tmp_path), A) == []
    assert note(tmp_path, [A, B], tmp_path)


def test_a_gpu_is_not_tested_while_any_of_its_bundles_is_there(tmp_path):
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    for each in (bundle, tmp_path / "ended"):
        assert note(tmp_path, [A], each)
    assert reserve(tmp_path, A) is None
    bundle.rmdir()
    reserve(tmp_path, A).close()


def test_the_notes_are_bounded_and_private(tmp_path):
    for number in range(40):
        note(tmp_path, ["MIG-GPU-old/1/0"], "x" * (40 - number))
    assert handover.latest_bundles(str(tmp_path), "MIG-GPU-old/1/0") == [
        "x" * length for length in range(16, 0, -1)
    ]
    assert [path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")] == [0, 0]


def test_a_folder_that_cannot_be_written_stops_the_test_and_not_the_container(tmp_path):
    (tmp_path / "handover").touch()
    assert note(tmp_path, [A], tmp_path)
    assert reserve(tmp_path, A) is None


def test_a_gpu_that_is_named_twice_does_not_wait_for_itself(tmp_path):
    assert note(tmp_path, [A, A], tmp_path)


@pytest.mark.parametrize(
    ("devices", "lacks"),
    [
        ("195 nvidia\n195 nvidiactl\n510 nvidia-uvm\n", False),
        ("195 nvidia-frontend\n511 nvidia-caps\n", True),
        ("  1 mem\n", False),
    ],
)
def test_a_driver_without_its_uvm_module(tmp_path, devices, lacks):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/devices").write_text(f"Character devices:\n{devices}")
    assert lacks_uvm(tmp_path) == lacks
