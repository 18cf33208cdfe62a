"""A node with no GPU, as opposed to one whose driver is broken."""

import pytest

from agent.gpus.no_gpu import may_have_none
from agent.host.nvidia import devices
from agent.model.snapshot import NvmlReading
from rig.scenes import ADVERTISED, GPUS, KIND


@pytest.mark.parametrize(
    ("reading", "advertised", "expected"),
    [
        (NvmlReading(), (), True),
        (NvmlReading(), ("SSD=2",), True),
        (NvmlReading(), ADVERTISED, False),
        (NvmlReading(), (f"{KIND}=2",), False),
        (NvmlReading(), None, False),
        (NvmlReading(GPUS), (), False),
        (NvmlReading(lost=(0,)), (), False),
        (NvmlReading(driver_mismatch=True), (), False),
    ],
)
def test_any_sign_of_a_gpu_counts(reading, advertised, expected):
    assert may_have_none(reading, advertised, KIND) is expected


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("sys/bus/pci/devices/0000:3b:00.0/vendor", "0x10de\n", True),
        ("sys/bus/pci/devices/0000:3b:00.0/vendor", "0x8086\n", False),
        ("sys/bus/pci/devices/0000:3b:00.0/vendor/unreadable", "", True),
        ("dev/nvidia0", "", True),
        ("dev/dxg", "", True),
        ("dev/nvhost-gpu", "", True),
        ("dev/nvidiactl", "", False),
    ],
)
def test_a_device_shows_without_its_driver(tmp_path, file, text, expected):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text)
    assert devices.may_be_present(tmp_path) is expected
