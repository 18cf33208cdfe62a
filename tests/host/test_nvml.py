"""The real pynvml in the real child process, over the C stand-in."""

import math
import os
import signal
from dataclasses import replace

import pytest

from agent.host.nvml import NvmlClient
from agent.rules.topology import scores
from tests.allocation.hosts import HOSTS, scores_of
from tests.rig.driver import make_gpus
from tests.rig.wait import wait_for


@pytest.fixture
def client():
    nvml = NvmlClient(timeout=1, open_timeout=30)
    yield nvml
    nvml.close()


def read(client):
    client.request()
    return client.take(math.inf)


@pytest.mark.parametrize("old", [False, True], ids=["v3", "v2"])
def test_gpus_and_all_three_process_lists(install_driver, client, old):
    driver = install_driver(make_gpus(2, minors=[1, 0]), old=old)
    for pid, kind in ((11, "compute"), (11, "graphics"), (12, "graphics"), (13, "mps")):
        driver.add_process(1, pid, kind, linger=True)
    reading = read(client)
    first, second = driver.gpus
    assert [(gpu.uuid, gpu.index, gpu.minor) for gpu in reading.gpus] == [
        (first.uuid, 0, 1),
        (second.uuid, 1, 0),
    ]
    assert (reading.gpus[0].bus_id, reading.gpus[0].memory_bytes) == ("0000:18:00.0", 80 * 2**30)
    assert reading.pids == {first.uuid: (), second.uuid: (11, 12, 13)}
    assert (reading.complete, reading.gap) == (True, None)


def test_what_a_gpu_does_not_offer_is_no_error(install_driver, client):
    driver = install_driver([replace(make_gpus(1)[0], name=b"\xf8bad")])
    for call in ("memory", "pci", "mig", "graphics", "mps"):
        driver.fail(call, 3)
    reading = read(client)
    assert (reading.complete, reading.gap, reading.gpus[0].name) == (True, None, "NVIDIA GPU")


@pytest.mark.parametrize(
    ("call", "code", "index", "gpus", "complete", "fix"),
    [
        ("init", 9, None, 0, False, "modprobe nvidia"),
        ("init", 18, None, 0, False, "reboot"),
        ("count", 999, None, 0, False, "nvidia-smi"),
        ("handle", 15, 0, 1, False, "nvidia-smi"),
        ("handle", 4, 0, 1, False, "root"),
        ("uuid", 999, 0, 1, False, "nvidia-smi"),
        ("compute", 999, 0, 2, False, "nvidia-smi"),
        ("graphics", 999, 0, 2, False, "nvidia-smi"),
        ("compute", 3, 0, 2, True, "cannot be verified"),
    ],
)
def test_errors_are_gaps_and_never_empty_lists(
    driver, client, call, code, index, gpus, complete, fix
):
    driver.fail(call, code, index)
    reading = read(client)
    assert (len(reading.gpus), reading.complete) == (gpus, complete)
    assert driver.gpus[0].uuid not in reading.pids
    assert fix in reading.gap.fix


def test_no_gpu_at_all_is_not_a_complete_answer(install_driver, client):
    install_driver([])
    reading = read(client)
    assert (reading.complete, reading.gap.cause) == (False, "NVML found no GPU.")


def test_a_garbled_process_list_is_unknown(driver, client):
    driver.add_process(0, 2**31 - 1, linger=True)
    assert list(read(client).pids) == [driver.gpus[1].uuid]


def test_a_hang_times_out_and_a_new_process_recovers(driver, client):
    assert read(client).complete
    driver.hang("compute")
    assert read(client).gap.cause == "NVML did not answer within 1s."
    wait_for(lambda: not driver.clients(), "the hung process to end")
    driver.heal()
    assert read(client).complete


def test_a_crash_is_a_gap(driver, client):
    read(client)
    (worker,) = driver.clients()
    os.kill(worker, signal.SIGKILL)
    assert read(client).gap.cause == "NVML crashed."
    assert read(client).complete


def test_release_closes_nvml_but_not_under_an_open_request(driver, client):
    client.request()
    client.release()
    assert client.take(math.inf).complete
    assert driver.clients()
    client.release()
    wait_for(lambda: not driver.clients(), "NVML to close")


@pytest.mark.parametrize("name", [name for name, host in HOSTS.items() if "matrix" in host])
def test_the_topology_of_real_hosts(install_driver, client, name):
    host = HOSTS[name]
    install_driver(make_gpus(8)).set_topology(host["matrix"], host["nvswitch"], host["numa"])
    read(client)
    gpus = zip(read(client).gpus, host["numa"], strict=True)  # NUMA nodes come from sysfs
    assert scores(tuple(replace(gpu, numa_node=node) for gpu, node in gpus)) == scores_of(name)


def test_an_error_in_the_topology_spoils_no_reading(driver, client):
    driver.fail("topology", 999)
    driver.fail("nvlink", 999)
    reading = read(client)
    assert (reading.complete, reading.gpus[0].links[0].pcie) == (True, None)
