"""The real pynvml in the real child process, over the C stand-in."""

import json
import math
import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from agent.gpus.topology import scores
from agent.host.linux import gpu_nodes
from agent.host.nvidia.nvml import NvmlClient
from agent.host.nvml_worker.devices import caps
from agent.model.activity import GpuLoad, ProcessLoad
from agent.model.health import Repairs
from agent.model.snapshot import Mig
from rig.driver import HANG, LOAD_CALLS, as_gb10, as_jetson, make_gpus, split, under_wsl
from rig.hosts import HOSTS, scores_of
from rig.wait import wait_for

GIB = 2**30


@pytest.fixture
def client():
    nvml = NvmlClient(timeout=1, open_timeout=30)
    yield nvml
    nvml.close()


def read(client):
    client.request()
    return client.take(math.inf)


@pytest.mark.parametrize("library", [{}, {"old": True}, {"early_r535": True}], ids=str)
def test_gpus_and_all_three_process_lists(install_driver, client, library):
    driver = install_driver(make_gpus(2, minors=[1, 0]), **library)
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
    assert (reading.complete, reading.failure) == (True, None)


def test_a_uuid_that_is_cut_short_leaves_the_list_incomplete(install_driver, client):
    first, second = make_gpus(2)
    install_driver([replace(first, uuid=first.uuid[:20]), second])
    reading = read(client)
    assert [gpu.uuid for gpu in reading.gpus] == [second.uuid]
    assert (reading.complete, reading.lost) == (False, ())


def test_what_a_gpu_does_not_offer_is_no_error(install_driver, client):
    driver = install_driver([replace(make_gpus(1)[0], name=b"\xf8bad")])
    for call in ("memory", "pci", "mig", "graphics", "mps"):
        driver.fail(call, 3)
    reading = read(client)
    assert (reading.complete, reading.failure, reading.gpus[0].name) == (True, None, "NVIDIA GPU")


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
        ("compute", 13, 0, 2, True, "too old"),
    ],
)
def test_errors_are_gaps_and_never_empty_lists(
    driver, client, call, code, index, gpus, complete, fix
):
    driver.fail(call, code, index)
    reading = read(client)
    assert (len(reading.gpus), reading.complete) == (gpus, complete)
    assert driver.gpus[0].uuid not in reading.pids
    assert fix in reading.failure.fix


def test_no_gpu_at_all_is_not_a_complete_answer(install_driver, client):
    install_driver([])
    reading = read(client)
    assert (reading.complete, reading.failure.cause) == (False, "NVML found no GPU.")


def test_a_gap_tells_whether_only_lost_gpus_cause_it(driver, client):
    driver.lose(1)
    reading = read(client)
    assert (reading.failure.gpus, reading.failure.is_only_about(reading.lost)) == ((1,), True)
    driver.add_process(0, 2**31 - 1, linger=True)
    reading = read(client)
    assert (reading.failure.gpus, reading.failure.is_only_about(reading.lost)) == ((0, 1), False)


def test_a_garbled_process_list_is_unknown(driver, client):
    driver.add_process(0, 2**31 - 1, linger=True)
    assert list(read(client).pids) == [driver.gpus[1].uuid]


@pytest.mark.parametrize("kind", ["compute", "graphics", "mps"])
def test_a_long_list_of_early_r535s_records_is_read_whole(install_driver, client, kind):
    driver = install_driver(make_gpus(1), early_r535=True)
    for pid in range(100, 140):
        driver.add_process(0, pid, kind, linger=True)
    assert read(client).pids == {driver.gpus[0].uuid: tuple(range(100, 140))}


@pytest.mark.parametrize("uuid", ["0", "GPU-a,b", "GPU-????????"])
def test_what_is_no_uuid_is_never_advertised(install_driver, client, uuid):
    install_driver([replace(make_gpus(1)[0], uuid=uuid)])
    reading = read(client)
    assert (reading.gpus, reading.complete, reading.lost) == ((), False, ())
    assert "is no UUID" in reading.failure.cause


def test_a_jetson_is_listed_and_the_rest_is_unknown(install_driver, client):
    (jetson,) = install_driver([as_jetson(make_gpus(1)[0])]).gpus
    reading = read(client)
    assert ([gpu.uuid for gpu in reading.gpus], reading.complete) == ([jetson.uuid], True)
    assert (reading.pids, "reach is unknown" in reading.failure.cause) == ({}, True)
    assert reading.load == {jetson.uuid: GpuLoad()}


def test_wsl_has_no_minors_and_no_use_and_neither_is_a_gap(install_driver, monkeypatch):
    monkeypatch.setattr(gpu_nodes, "is_wsl", lambda: True)
    driver = install_driver([under_wsl(make_gpus(1)[0])])
    driver.add_process(0, 7, linger=True)
    with closing(NvmlClient(timeout=30, open_timeout=30)) as client:
        reading = read(client)
        assert (reading.wsl, reading.complete, reading.failure, reading.pids) == (
            True,
            True,
            None,
            {},
        )
        assert reading.load == {}
        client.close()
        driver.fail("init", 17)
        reading = read(client)
        assert (reading.wsl, "from Windows" in reading.failure.fix) == (True, True)


@pytest.fixture
def parent():
    """On minor 1, with a hole in its slots, and two compute instances in one GPU instance."""
    gpu = split(make_gpus(1, minors=[1])[0], "3g.40gb", "1g.10gb")
    big, small = gpu.instances
    twin = replace(big, uuid=big.uuid[:-4] + "0000", slot=3, compute_instance=1)
    return replace(gpu, instances=(big, small, twin))


def test_mig_instances_stand_in_for_their_parent(install_driver, client, parent):
    driver = install_driver([parent])
    big, small, twin = parent.instances
    driver.add_process(0, 11, linger=True, instance=big)
    driver.add_process(0, 12, "mps", linger=True, instance=twin)
    reading = read(client)
    assert [(gpu.uuid, gpu.minor, gpu.mig) for gpu in reading.gpus] == [
        (big.uuid, 1, Mig(parent.uuid, 0, 2, 0, (156, 157))),
        (small.uuid, 1, Mig(parent.uuid, 1, 9, 0, (219, 220))),
        (twin.uuid, 1, Mig(parent.uuid, 3, 2, 1, (156, 158))),
    ]
    assert (reading.gpus[1].name[-11:], reading.gpus[1].memory_bytes) == ("MIG 1g.10gb", 10 * 2**30)
    assert reading.pids == {big.uuid: (11,), small.uuid: (), twin.uuid: (12,)}

    driver.add_process(0, 13, linger=True)
    reading = read(client)
    assert (reading.complete, reading.pids) == (True, {})
    assert "PID 13 is on none of its MIG instances" in reading.failure.cause


def test_instances_are_followed_but_described_only_once(install_driver, client, parent):
    driver = install_driver([parent])
    first = read(client).gpus
    driver.fail("name", 999)
    assert read(client).gpus is first
    driver.heal()

    driver.set_gpus([replace(parent, instances=())])
    assert [(gpu.uuid, gpu.mig_enabled) for gpu in read(client).gpus] == [(parent.uuid, True)]
    moved = replace(parent.instances[0], gpu_instance=1)
    driver.set_gpus([replace(parent, instances=(moved,))])
    assert [(gpu.uuid, gpu.mig.caps) for gpu in read(client).gpus] == [(moved.uuid, (147, 148))]
    driver.fail("instances", 999)
    reading = read(client)
    assert (reading.gpus, reading.complete, reading.lost) == ((), False, ())


def test_the_drivers_table_of_caps_outranks_the_formula(tmp_path):
    table = tmp_path / "mig-minors"
    table.write_text("config 1\nmonitor 2\ngpu1/gi2/access 70\ngpu1/gi2/ci0/access 90\n")
    assert caps(1, 2, 0, str(table)) == [70, 90]
    assert caps(0, 0, 0, str(tmp_path / "absent")) == [3, 4]


def test_a_cold_start_may_take_longer_than_a_reading(driver, client):
    driver.fail("handle", HANG)
    client.request()
    assert client.take(wait=1.2) is None
    driver.heal()
    assert client.take(math.inf).complete


def test_a_hang_times_out_and_a_new_process_recovers(driver, client):
    assert read(client).complete
    driver.hang("compute")
    assert read(client).failure.cause == "NVML did not answer within 1s."
    wait_for(lambda: not driver.clients(), "the hung process to end")
    driver.heal()
    assert read(client).complete


def test_a_crash_is_a_gap(driver, client):
    read(client)
    (worker,) = driver.clients()
    os.kill(worker, signal.SIGKILL)
    assert read(client).failure.cause == "NVML crashed."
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


@pytest.mark.parametrize(("library", "reserved"), [({}, 0), ({"old": True}, 480 * 2**20)], ids=str)
def test_a_first_reading_tells_work_from_sleep(install_driver, client, library, reserved):
    driver = install_driver(make_gpus(3), **library)
    for index in range(3):
        driver.add_process(index, 10 + index, linger=True)
    driver.set_work(10, 80)
    driver.skip(-5)  # so that the burst lies in the past
    driver.burst(11)
    driver.skip(5)
    reading = read(client)
    assert list(reading.load.values()) == [
        GpuLoad(GIB + reserved, 80, True, {10: ProcessLoad(GIB, True, 14)}, 14),
        GpuLoad(GIB + reserved, 0, True, {11: ProcessLoad(GIB, True, 14)}, 14),
        GpuLoad(GIB + reserved, 0, False, {12: ProcessLoad(GIB, False, 14)}, 14),
    ]
    assert read(client) == reading


@pytest.mark.parametrize("code", [3, 15, 999])
def test_an_error_in_the_load_spoils_no_reading(driver, client, code):
    for pid in (11, 12):
        driver.add_process(0, pid, linger=True)
    driver.set_work(11, 80)
    healthy = read(client)
    client.close()
    for call in LOAD_CALLS:
        driver.fail(call, code)
    reading = read(client)
    assert reading == healthy
    unknown = ProcessLoad(GIB)
    assert reading.load[driver.gpus[0].uuid] == GpuLoad(
        2 * GIB, processes={11: unknown, 12: unknown}
    )
    driver.fail("memory", code)
    reading = read(client)
    assert (reading, reading.load[driver.gpus[0].uuid].memory_used_bytes) == (healthy, None)


def test_a_mig_instance_gives_its_memory_and_no_work(install_driver, client, parent):
    driver = install_driver([parent])
    big, small, _ = parent.instances
    driver.add_process(0, 11, linger=True, instance=big)
    load = read(client).load
    assert load[big.uuid] == GpuLoad(GIB, processes={11: ProcessLoad(GIB)})
    assert load[small.uuid] == GpuLoad(0)


def test_a_gb10_gives_its_work_and_no_memory(install_driver, client):
    driver = install_driver([as_gb10(make_gpus(1)[0])])
    driver.add_process(0, 11, linger=True)
    driver.set_work(11, 80)
    reading = read(client)
    (gpu,) = reading.gpus
    assert gpu.memory_bytes is None
    assert reading.load[gpu.uuid] == GpuLoad(None, 80, True, {11: ProcessLoad(GIB, True, 14)}, 14)


def signals(client):
    client.request(with_health=True)
    return list(client.take(math.inf).signals.values())


@pytest.mark.parametrize("old", [False, True])
def test_health_is_read_only_when_it_is_asked_for(install_driver, client, old):
    driver = install_driver(make_gpus(2), old=old)
    driver.set_health(
        1,
        clock={"reasons": ["hw-thermal"]},
        remapped_rows="unsupported",
        retired_pages={"correctable": 2, "uncorrectable": 1, "pending": True},
        recovery_action="reboot",
        nvlinks=[0, "down", "asleep"],
    )
    assert read(client).signals == {}
    sound, sick = signals(client)
    assert (sound.celsius, sound.watts, sound.unanswered) == (35, 70, ())
    assert sound.unlisted_bytes == (None if old else 0)  # an old driver would count its reserve
    assert (sick.clock_reasons, sick.retired_pages) == (0x40, Repairs(2, 1, pending=True))
    assert (sick.recovery_action, sick.nvlinks_up) == ((None, 1) if old else (2, 2))


@pytest.mark.parametrize(("code", "is_unanswered"), [(3, False), (999, True), (16, True)])
def test_a_health_call_that_fails_spoils_no_reading(driver, client, code, is_unanswered):
    driver.fail("health", code, index=0)
    failed, sound = signals(client)
    assert (bool(failed.unanswered), failed.wants_reset) == (is_unanswered, code == 16)
    assert (failed.ecc_errors, sound.ecc_errors, read(client).complete) == (None, 0, True)


# Runs the reader in a child, with pynvml changed first. The stand-in has no persistence mode.
READ_FABRIC = """
import ctypes, sys, pynvml
from agent.host.nvml_worker import signals
exec(sys.argv[1])
pynvml.nvmlInit()
print(signals.read(pynvml.nvmlDeviceGetHandleByIndex(0), is_vacant=False).get("fabric_state"))
"""
AS_IN_12_550 = """
fields = [("clusterUuid", ctypes.c_char * 80), *pynvml.c_nvmlGpuFabricInfo_t._fields_[1:]]
pynvml.c_nvmlGpuFabricInfo_t = type("Info", (ctypes.Structure,), {"_fields_": fields})
"""
PERSISTENCE = "pynvml.nvmlDeviceGetPersistenceMode = lambda handle: {}"


@pytest.mark.parametrize(
    ("change", "fabric", "state"),
    [
        (AS_IN_12_550, "in-progress", "2"),
        (PERSISTENCE.format(1), "in-progress", "2"),
        (PERSISTENCE.format(0), "in-progress", "None"),
        (PERSISTENCE.format(0), "failed", "3"),
    ],
    ids=["the oldest bindings", "kept awake", "just woken", "just woken, and failed"],
)
def test_the_fabric_state(driver, change, fabric, state):
    driver.set_health(0, fabric=fabric)
    output = subprocess.check_output([sys.executable, "-c", READ_FABRIC, change], text=True)
    assert output.strip() == state


def test_processes_that_are_not_sent_again_still_follow_each_change(driver, client):
    uuid = driver.gpus[0].uuid

    def processes():
        return read(client).load[uuid].processes

    def memory():
        return {pid: load.memory_bytes for pid, load in processes().items()}

    driver.add_process(0, 11, memory=GIB, linger=True)
    wait_for(lambda: processes() is processes(), "a reading that repeats the last")
    assert memory() == {11: GIB}
    driver.clear_processes()
    driver.add_process(0, 11, memory=2 * GIB, linger=True)
    assert [memory(), memory()] == [{11: 2 * GIB}] * 2
    driver.fail("compute", 999, index=0)
    assert [memory(), memory()] == [{}, {}]
    driver.heal()
    assert memory() == {11: 2 * GIB}


def test_a_daemon_of_an_earlier_release_gets_the_processes_in_every_reading(driver):
    driver.add_process(0, 11, linger=True)
    argv = [sys.executable, "-c", "from agent.host.nvml_worker.main import main; main()", "linux"]
    lines = subprocess.run(argv, input="\n" * 4, capture_output=True, text=True).stdout.splitlines()
    loads = [json.loads(line)["load"][driver.gpus[0].uuid] for line in lines]
    assert [list(load["processes"]) for load in loads] == [["11"]] * 4
