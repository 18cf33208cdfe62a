"""A node with no GPU, as opposed to one whose driver is broken."""

import pytest

from agent.gpus.no_gpu import may_have_none
from agent.host.nvidia import devices
from agent.model.snapshot import NvmlReading
from rig.scenes import ADVERTISED, GPUS, KIND, config

ON = {"withhold": True}


@pytest.mark.parametrize(
    ("reading", "cluster", "advertised", "expected"),
    [
        (NvmlReading(), ON, (), True),
        (NvmlReading(), {"token_file": "/token"}, ("SSD=2",), True),
        (NvmlReading(), {}, (), False),
        (NvmlReading(), ON, ADVERTISED, False),
        (NvmlReading(), ON, (f"{KIND}=2",), False),
        (NvmlReading(), ON, None, False),
        (NvmlReading(GPUS), ON, (), False),
        (NvmlReading(lost=(0,)), ON, (), False),
        (NvmlReading(driver_mismatch=True), ON, (), False),
    ],
)
def test_any_sign_of_a_gpu_counts(reading, cluster, advertised, expected):
    assert may_have_none(reading, config(cluster=cluster), advertised, KIND) is expected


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
