"""Busy and sleeping CUDA processes. Needs a whole GPU with no other user, and the host's PIDs."""

import contextlib
import math
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agent.host.nvidia.nvml import NvmlClient

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a real GPU and nvidia-smi"),
]

JOB = Path(__file__).with_name("cuda_job.py")
JOB_MEMORY = runpy.run_path(str(JOB))["MEMORY"]
PATIENCE = 60  # A sharer's idleness takes two verdicts, after the work of its start has aged out.


class FreeGpu:
    def __init__(self, client, cleanup):
        self._client, self._cleanup = client, cleanup
        reading = self._read()
        whole = [gpu.uuid for gpu in reading.gpus if not gpu.mig_enabled and not gpu.mig]
        free = [uuid for uuid in whole if reading.pids.get(uuid) == ()]
        if not free:
            pytest.skip("needs a whole GPU that lists no process")
        self._uuid = free[0]

    def start(self, mode):
        job = subprocess.Popen(
            [sys.executable, JOB, mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": self._uuid},
        )
        self._cleanup.enter_context(job)
        assert job.stdout.readline() == b"ready\n"
        return job.pid

    def wait_for(self, verdicts, min_utilization=0):
        """Reads once a second, as the daemon does, until these PIDs have these verdicts."""
        deadline = time.monotonic() + PATIENCE
        while True:
            load = self._read().load[self._uuid]
            found = {pid: each.worked for pid, each in load.processes.items()}
            if found == verdicts and load.utilization >= min_utilization:
                return load
            assert time.monotonic() < deadline, f"wanted {verdicts}, and last read {load}"
            time.sleep(1)

    def _read(self):
        self._client.request()
        return self._client.take(math.inf)


@pytest.fixture
def gpu():
    with contextlib.ExitStack() as cleanup:
        client = NvmlClient(timeout=60, open_timeout=60)
        cleanup.callback(client.close)
        yield FreeGpu(client, cleanup)


def test_a_sleeping_process_holds_memory_and_does_no_work(gpu):
    pid = gpu.start("asleep")
    load = gpu.wait_for({pid: False})
    assert (load.worked, load.utilization) == (False, 0)
    assert load.processes[pid].memory_bytes >= JOB_MEMORY


def test_a_busy_process_works(gpu):
    pid = gpu.start("busy")
    assert gpu.wait_for({pid: True}, min_utilization=50).worked


def test_work_on_a_shared_gpu_goes_to_the_process_that_did_it(gpu):
    asleep, busy = gpu.start("asleep"), gpu.start("busy")
    assert gpu.wait_for({asleep: False, busy: True}).worked
