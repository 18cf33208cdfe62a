"""The stand-ins behave like what they stand for; the other node tests mean nothing otherwise."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from agent.host import cuda_probe
from rig.boot import boot_node
from rig.cgroups import cgroups_of
from rig.driver import make_gpus
from rig.engine import FEATURES
from rig.process import CommandError
from rig.product import VENV
from rig.wait import wait_for

on_both_kinds = pytest.mark.parametrize("old", [False, True], ids=["current", "old"])

LIST_PIDS = """
import signal, pynvml
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
print(*(each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)), flush=True)
"""
LIST_PIDS_AND_STAY = f"{LIST_PIDS}signal.pause()"

# The image is given the node's Python, but none of the driver's files.
IMPORT_PYTHON = """
python=$(realpath /usr/bin/python3)
stdlib=/usr/lib/${python##*/}
libraries=$(ldd $python $stdlib/lib-dynload/_ctypes.*.so | grep -o '/[^ ]* (' | tr -d '(' | sort -u)
tar -ch --exclude=__pycache__ /usr/bin/python3 $libraries $stdlib/*.py $stdlib/ctypes \\
    $stdlib/encodings $stdlib/lib-dynload/_ctypes.*.so | docker import - python
"""
PROBE = ("/usr/bin/python3", "-IS", "-c", Path(cuda_probe.__file__).read_text(), "memory")


def probe_in_a_container(node, gpu, *options):
    request = f"--env=NVIDIA_VISIBLE_DEVICES={gpu}"
    return node.docker("run", "--rm", "--network=none", request, *options, "python", *PROBE)


def uuids(node):
    return [gpu.uuid for gpu in node.driver.gpus]


def start_two_replicas(node):
    node.advertise()
    node.init_swarm()
    node.create_service("train", replicas=2)
    return node.tasks("train")


@on_both_kinds
def test_toolkit_1_18_ignores_swarms_assignment(boot, old):
    node = boot(toolkit="1.18.1", old=old)
    first, second = start_two_replicas(node)

    assert sorted(node.assigned(first) + node.assigned(second)) == sorted(uuids(node))
    assert node.reachable(first) == node.reachable(second) == set(uuids(node))


def test_toolkit_1_19_gives_each_replica_its_own_gpu(boot):
    node = boot(gpus=make_gpus(2, minors=[3, 0]), toolkit="1.19.0")
    first, second = start_two_replicas(node)

    assert node.reachable(first) == set(node.assigned(first))
    assert node.reachable(second) == set(node.assigned(second))
    assert node.compute(first) != node.compute(second)


def test_a_request_means_what_it_does_to_that_version_and_mode(node):
    first, second = uuids(node)
    swarm, visible = "DOCKER_RESOURCE_NVIDIA-GPU", "NVIDIA_VISIBLE_DEVICES"
    for version, mode, env, expected in [
        ("1.17.9", "auto", [f"{swarm}={second}", f"{visible}=void"], {second}),
        ("1.18.1", "legacy", [f"{swarm}={second}", f"{visible}=all"], {second}),
        ("1.18.1", "auto", [f"{swarm}={second}"], set()),
        ("1.18.1", "auto", [f"{visible}=none"], {first, second}),
        ("1.18.2", "auto", [f"{visible}=none"], set()),
        ("1.18.1", "auto", [f"{visible}={first},{first}"], {first}),
        ("1.18.2", "auto", [f"{visible}={first},{first}"], set()),
        ("1.19.0", "auto", ["CUDA_VERSION=8.0"], {first, second}),
    ]:
        node.set_toolkit(version, mode=mode)
        container = node.run_container(*(f"--env={entry}" for entry in env), image="plain")
        assert node.reachable(container) == expected, (version, mode, env)

    with pytest.raises(CommandError, match="unknown device"):
        node.run_container(f"--env={visible}={first[:12]}")


@on_both_kinds
def test_the_gpus_flag_grants_a_gpu_and_revoke_takes_it_away(boot, old):
    node = boot(old=old)
    container = node.run_container("--gpus=device=1", image="plain")
    assert node.reachable(container) == {uuids(node)[1]}

    node.revoke(container)

    assert node.reachable(container) == set()
    assert "nvidia1" in node.docker("exec", container, "ls", "/dev").split()


@on_both_kinds
def test_nvml_in_the_node_lists_a_containers_process(boot, old):
    node = boot(old=old)
    container = node.run_container()
    node.compute(container)

    python = f"{VENV}/bin/python"
    with node.popen(python, "-c", LIST_PIDS_AND_STAY, stdout=subprocess.PIPE) as client:
        listed = client.stdout.readline().split()
        clients, client_pid = node.driver.clients(), node.pid_of(client)
        client.terminate()

    assert listed == [str(node.inspect(container)["State"]["Pid"])]
    assert clients == {client_pid}
    assert client.returncode == -signal.SIGTERM
    assert node.driver.clients() == set()


@on_both_kinds
def test_cuda_in_a_container_needs_what_the_toolkit_brings(boot, old):
    node = boot(old=old)
    node.run("sh", "-ec", IMPORT_PYTHON)
    first, second = uuids(node)
    utility = "--env=NVIDIA_DRIVER_CAPABILITIES=utility"

    assert probe_in_a_container(node, second, utility, "--read-only", "--user=1000") == "ok"
    assert {uuid for _, uuid in node.driver.cuda_calls()} == {second}
    assert probe_in_a_container(node, second, f"--env=CUDA_VISIBLE_DEVICES={first}") == "init 100"
    assert probe_in_a_container(node, "void") == "library 0"

    node.set_toolkit("1.18.1", mode="legacy")
    assert probe_in_a_container(node, first) == "ok"
    assert probe_in_a_container(node, first, utility) == "library 0"

    for uvm in ("missing", "wrong-major"):
        node.driver.set_health(0, container={"uvm": uvm})
        assert probe_in_a_container(node, first) == "init 999"
    assert probe_in_a_container(node, second) == "ok"
    assert node.run(*PROBE).stdout == "ok\n"


def test_a_cdi_spec_goes_stale_when_uvm_gets_another_major(node):
    node.run("sh", "-ec", IMPORT_PYTHON)
    node.set_toolkit("1.19.0", mode="cdi")
    generate = ("nvidia-ctk", "cdi", "generate", "--output=/etc/cdi/nvidia.yaml")
    node.run(*generate)
    assert probe_in_a_container(node, "all") == "ok"

    node.reload_uvm()
    assert probe_in_a_container(node, "all") == "init 999"

    node.run(*generate)
    assert probe_in_a_container(node, "all") == "ok"


def test_nvml_under_the_hardened_unit_lists_a_context_made_there(node):
    unit = Path(__file__).parents[2] / "systemd/swarm-gpu-agent.service"
    hardening = ("Protect", "Private", "Restrict", "SystemCall", "Capability")
    lines = [line for line in unit.read_text().splitlines() if line.startswith(hardening)]
    systemd_run = ("systemd-run", "--quiet", *(f"--property={line}" for line in lines))
    node.driver.set_health(0, cuda={"hang": "copy"})

    node.run(*systemd_run, "--unit=probe", *PROBE)
    wait_for(lambda: ("allocate", uuids(node)[0]) in node.driver.cuda_calls(), "a context")
    listed = node.run(*systemd_run, "--pipe", f"{VENV}/bin/python", "-c", LIST_PIDS).stdout

    assert listed.split() == [node.show("probe", "MainPID")]


@on_both_kinds
def test_a_node_leaves_nothing_behind(old, require_host):
    require_host(old)
    with boot_node(old=old) as node:
        node.docker("pause", node.run_container())  # A frozen process is the hardest to end.
        stray = node.popen("sleep", "infinity")

    assert stray.returncode is not None
    assert node.name not in Path("/proc/self/mounts").read_text()
    assert not [cgroup for cgroup in cgroups_of("self").values() if (cgroup / node.name).exists()]


@pytest.mark.main
def test_the_features_that_were_asked_for_are_in_force(node):
    info = json.loads(node.docker("info", "--format={{json .}}"))
    has_containerds_store = "io.containerd.snapshotter" in str(info["DriverStatus"])
    assert has_containerds_store == ("containerd-snapshotter" in FEATURES)
    assert info.get("CDISpecDirs") or "cdi" not in FEATURES
