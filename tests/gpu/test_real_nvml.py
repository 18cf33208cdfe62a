"""The NVML adapter against nvidia-smi. Needs only nvidia-ml-py and pytest: `pytest tests/gpu`."""

import contextlib
import ctypes
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from agent.host.nvidia.nvml import NvmlClient

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a real GPU and nvidia-smi"),
]


def smi(query):
    argv = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    return [row.split(", ") for row in subprocess.check_output(argv, text=True).splitlines()]


def read():
    with contextlib.closing(NvmlClient(timeout=60, open_timeout=60)) as client:
        client.request()
        return client.take(math.inf)


def test_the_same_gpus_in_the_same_order():
    reading = read()
    assert (reading.complete, reading.failure) == (True, None)
    rows = smi("--query-gpu=index,uuid,name")
    assert list({gpu.board: str(gpu.index) for gpu in reading.gpus}.items()) == [
        (uuid, index) for index, uuid, _ in rows
    ]
    assert all(gpu.name == rows[gpu.index][2] for gpu in reading.gpus if not gpu.mig)


def test_the_health_signals():
    with contextlib.closing(NvmlClient(timeout=60, open_timeout=60)) as client:
        client.request(with_health=True)
        signals = client.take(math.inf).signals
    columns = "uuid,temperature.gpu,clocks.max.sm,pcie.link.width.max"
    rows = smi(f"--query-gpu={columns},ecc.errors.uncorrected.volatile.total")
    assert list(signals) == [row[0] for row in rows]
    for uuid, *texts in rows:
        celsius, *exact = (int(text) if text.isdigit() else None for text in texts)
        read = signals[uuid]
        assert read.unanswered == ()
        assert [read.max_mhz, read.pcie_max_width, read.ecc_errors] == exact
        assert read.celsius == pytest.approx(celsius, abs=5)


def test_the_same_mig_instances():
    listing = subprocess.check_output(["nvidia-smi", "-L"], text=True)
    theirs = re.findall(r"Device +(\d+): \(UUID: (MIG-[^)]+)\)", listing)
    assert [(str(gpu.mig.index), gpu.uuid) for gpu in read().gpus if gpu.mig] == theirs


def test_bus_ids_and_memory():
    rows = smi("--query-gpu=pci.bus_id,memory.total")
    for gpu in read().gpus:
        bus_id, mebibytes = rows[gpu.index]
        assert bus_id.lower().endswith(gpu.bus_id)
        if mebibytes.isdigit() and not gpu.mig:
            assert gpu.memory_bytes / 2**20 == pytest.approx(int(mebibytes), abs=1)


@pytest.mark.skipif(Path("/dev/dxg").exists(), reason="WSL has no minors")
def test_each_minor_names_a_device_node():
    for gpu in read().gpus:
        assert Path(f"/dev/nvidia{gpu.minor}").stat().st_rdev == os.makedev(195, gpu.minor)
        if mig := gpu.mig:
            live = Path(f"/proc/driver/nvidia/capabilities/gpu{gpu.minor}/mig/gi{mig.gpu_instance}")
            files = (live / "access", live / f"ci{mig.compute_instance}/access")
            for file, minor in zip(files, mig.caps, strict=True):
                assert f"DeviceFileMinor: {minor}\n" in file.read_text()


@pytest.mark.skipif(Path("/dev/dxg").exists(), reason="WSL does not show use")
def test_a_cuda_context_is_listed_as_nvidia_smi_lists_it():
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
    try:
        reading = read()
        ours = {(gpu.board, str(pid)) for gpu in reading.gpus for pid in reading.pids[gpu.uuid]}
        theirs = set(map(tuple, smi("--query-compute-apps=gpu_uuid,pid")))
    finally:
        cuda.cuDevicePrimaryCtxRelease(0)
    assert theirs, "nvidia-smi lists no process: run this in the host's PID namespace"
    assert theirs <= ours
