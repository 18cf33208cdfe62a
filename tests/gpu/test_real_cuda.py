"""The CUDA probe on real GPUs, which should be idle. Needs only pytest: `pytest tests/gpu`."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from agent.host import cuda_probe

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a real GPU and nvidia-smi"),
]


def devices():
    """The UUID of each MIG instance, and of each GPU that has none."""
    listing = subprocess.check_output(["nvidia-smi", "-L"], text=True)
    uuids = []
    for card in re.split(r"^GPU ", listing, flags=re.MULTILINE)[1:]:
        gpu, *instances = re.findall(r"UUID: ([^)]+)\)", card)
        uuids += instances or [gpu]
    assert uuids, f"nvidia-smi lists no GPU: {listing}"
    return uuids


def probe(uuid, depth):
    argv = [sys.executable, "-IS", cuda_probe.__file__, depth]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    return subprocess.check_output(argv, env=env, text=True, timeout=120).strip()


@pytest.mark.parametrize("depth", ["init", "memory"])
def test_every_device_passes(depth):
    uuids = devices()
    assert {uuid: probe(uuid, depth) for uuid in uuids} == dict.fromkeys(uuids, "ok")


def test_an_unknown_uuid_is_no_device():
    assert probe("GPU-00000000-0000-0000-0000-000000000000", "memory") == "init 100"
