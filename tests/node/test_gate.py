"""The gate on real nodes, judged by what containers can open."""

import json
from collections import Counter

import pytest

from rig.agent import Agent, swarm_with_agent
from rig.hosts import HOSTS
from rig.swarm import confuse_manager, form_swarm
from rig.wait import wait_for

GATE = "swarm-gpu-gate"
WRAPPER = "/usr/local/lib/swarm-gpu-agent/gate"
INVENTORY = "/run/swarm-gpu-agent/inventory.json"
BRIDGED = [
    ["X", "SYS", "SYS", "NV4"],
    ["SYS", "X", "NV4", "SYS"],
    ["SYS", "NV4", "X", "SYS"],
    ["NV4", "SYS", "SYS", "X"],
]


def gate_on(agent, *flags, placement="swarm", **sections):
    agent.configure(gate={"enabled": True, "placement": placement}, **sections)
    agent.run("sync", *flags)
    return agent


def reach(node, container):
    reachable = node.reachable(container)
    return [index for index, gpu in enumerate(node.driver.gpus) if gpu.uuid in reachable]


def default_runtime(node):
    return node.docker("info", "--format={{.DefaultRuntime}}")


def refusal(node, *flags):
    result = node.run("docker", "run", "--rm", *flags, "cuda", "true", check=False)
    assert result.returncode != 0
    return result.stderr


def screen(agent):
    return " ".join(agent.run("status", check=False).stdout.split())


@pytest.mark.parametrize("old", [False, True], ids=["node", "old-node"])
def test_on_and_off_restart_nothing_and_break_no_container(boot, old):
    node = boot(old=old)
    agent = swarm_with_agent(node)
    node.create_service("before")
    before = node.tasks("before")
    gate_on(agent)
    assert json.loads(agent.run("sync", "--print").stdout)["default-runtime"] == GATE
    assert default_runtime(node) == GATE
    node.create_service("under")
    (under,) = node.tasks("under")
    assert reach(node, under) == [1]
    plain = node.run_container(image="plain")

    agent.configure()
    agent.run("sync")
    assert default_runtime(node) == "nvidia"
    node.docker("restart", plain)
    assert (reach(node, under), reach(node, plain)) == ([1], [])
    assert (node.tasks("before"), node.tasks("under")) == (before, [under])


@pytest.mark.main
def test_tasks_get_their_own_gpu_on_every_toolkit(node):
    agent = gate_on(swarm_with_agent(node))
    node.create_service("train", replicas=2)
    tasks = node.tasks("train")
    assert [node.reachable(task) for task in tasks] == [set(node.assigned(t)) for t in tasks]
    assert agent.status()["verdict"] == "ok"
    node.docker("service", "rm", "train")
    wait_for(lambda: not node.tasks("train"), "the tasks to end")

    promise = f"--env=DOCKER_RESOURCE_NVIDIA-GPU={node.driver.gpus[1].uuid}"
    for version in ("1.17.9", "1.18.1", "1.18.2", "1.19.0"):
        for setting in ("DOCKER_RESOURCE_NVIDIA-GPU", "DOCKER_RESOURCE_GPU", None):
            node.set_toolkit(version, setting)
            nodes = node.docker("run", "--rm", promise, "cuda", "sh", "-c", "ls /dev/nvidia[0-9]")
            assert nodes == "/dev/nvidia1", (version, setting)


def test_swarms_double_booking_is_put_right_on_the_worker(boot):
    manager, worker = boot(0), boot(4)
    worker.advertise()
    form_swarm(manager, worker)
    agent = gate_on(Agent(worker))
    agent.start()
    confuse_manager(manager, worker)
    manager.create_service("d")
    (holder,), (task,) = worker.tasks("c"), worker.tasks("d")
    assert worker.assigned(task) == worker.assigned(holder)
    assert (reach(worker, holder), reach(worker, task)) == ([2], [0])

    choice = agent.wait_for("gate_chose", container=task)
    assert (choice["swarm_said"], choice["gpus"]) == (worker.assigned(task), [worker.compute(task)])
    assert f"Swarm said GPU 2; the node gave GPU 0, as GPU 2 is held by {holder[:12]}" in screen(
        agent
    )
    agent.stop()
    agent.start()
    assert (agent.settle(), agent.codes()) == ([], [])


def test_a_faulty_gpu_is_avoided_and_a_shortage_reaches_service_ps(node):
    agent = gate_on(swarm_with_agent(node))
    node.run_container()  # keeps NVML open
    agent.start()
    node.driver.lose(0)
    agent.wait_for("finding_opened", code="gpu-fault")
    wait_for(lambda: '"faulty": true' in node.read(INVENTORY), "the inventory")
    node.create_service("a")
    assert reach(node, node.tasks("a")[0]) == [1]
    node.create_service("b", wait=False)
    message = f"GPU 0 is faulty; GPU 1 is held by {node.tasks('a')[0][:12]}"
    wait_for(lambda: message in node.docker("service", "ps", "--no-trunc", "b"), "the refusal")


@pytest.mark.main
def test_leases(boot):
    node = boot(5)
    node.driver.set_topology([["X", *["SYS"] * 4], *(["SYS", *row] for row in BRIDGED)])
    agent = swarm_with_agent(node)
    gate_on(agent, gpus={"lease": [gpu.uuid for gpu in node.driver.gpus[1:]]})
    assert "until dockerd restarts" in refusal(node, "-eGPU_LEASE=1")
    agent.run("sync", "--restart-docker")

    named = ("-eGPU_LEASE=2", "-eGPU_LEASE_NAME=job")
    first, second = node.run_container(*named), node.run_container(*named, image="plain")
    node.create_service("svc", gpus=None, env={"GPU_LEASE": 2})
    (task,) = node.tasks("svc")
    assert [reach(node, each) for each in (first, second, task)] == [[1, 4], [1, 4], [2, 3]]
    assert f"GPU 2 is held by {task[:12]}" in refusal(node, "-eGPU_LEASE=1")
    assert "the lease job" in refusal(node, "-eGPU_LEASE=1", "-eGPU_LEASE_NAME=job")
    assert "must be a number" in refusal(node, "-eGPU_LEASE=two")

    node.compute(first)
    node.compute(second)
    assert (agent.codes(), "GPUs 2 and 3 to svc.1." in screen(agent)) == ([], True)
    node.revoke(task)
    assert agent.codes() == ["unreachable"]
    node.docker("kill", first)
    assert "(lease job)" in refusal(node, "-eGPU_LEASE=1")
    node.docker("kill", second)
    assert reach(node, node.run_container("-eGPU_LEASE=2")) == [1, 4]


def test_replicas_are_spread_and_keep_the_gate_on(node):
    agent = gate_on(Agent(node), "--restart-docker", gpus={"replicas": 3})
    node.init_swarm()
    node.create_service("small", replicas=4)
    node.create_service("wide", gpus=2)
    assert Counter(tuple(reach(node, task)) for task in node.tasks("small")) == {(0,): 2, (1,): 2}
    assert reach(node, node.tasks("wide")[0]) == [0, 1]
    for task in node.tasks("small"):
        node.compute(task)
    assert agent.codes() == []

    node.docker("service", "rm", "small", "wide")
    agent.configure()
    assert "The gate stays on" in agent.run("sync").stderr
    assert default_runtime(node) == GATE
    agent.run("sync", "--restart-docker")
    assert (default_runtime(node), "::" in node.read(node.daemon_json)) == ("nvidia", False)


def test_topology_with_and_without_the_gate(boot):
    node = boot(4, toolkit="1.19.0")
    node.driver.set_topology(BRIDGED)
    agent = swarm_with_agent(node)
    node.create_service("first", gpus=2)
    assert (agent.codes(), agent.status()["verdict"]) == (["poor-placement"], "ok")
    node.docker("service", "rm", "first")
    wait_for(lambda: not node.tasks("first"), "the task to end")

    gate_on(agent, placement="topology")
    node.create_service("second", replicas=2, gpus=2)
    assert sorted(reach(node, task) for task in node.tasks("second")) == [[0, 3], [1, 2]]


def test_numa_nodes_are_read_from_sysfs(boot):
    node = boot(4)
    node.driver.set_topology([row[:4] for row in HOSTS["rtx4090-8gpu-all-sys"]["matrix"][:4]])
    node.run("mount", "-t", "tmpfs", "tmpfs", "/sys/bus")
    for index, gpu in enumerate(node.driver.gpus):
        node.write(f"/sys/bus/pci/devices/{gpu.bus_id[4:].lower()}/numa_node", f"{index % 2}\n")
    gate_on(Agent(node), gpus={"lease": "all"})
    assert reach(node, node.run_container("-eGPU_LEASE=2")) == [0, 2]


@pytest.mark.main
def test_deny(node):
    agent = gate_on(swarm_with_agent(node))
    node.run_container("--name=notebook")
    node.run_container("--name=around", "--runtime=nvidia")
    assert "no GPU from the next start: notebook." in screen(agent)
    assert "another runtime: around (nvidia)." in screen(agent)

    gate_on(agent, verify={"unreserved": "deny"})
    for flags in ((), ("--gpus=all",), ("--device=/dev/nvidia0",), ("--privileged",)):
        assert reach(node, node.run_container(*flags)) == [], flags
    assert reach(node, node.run_container("-eGPU_LEASE=monitor")) == [0, 1]
    node.create_service("train")
    assert reach(node, node.tasks("train")[0]) == [0]


def test_the_daemon_turns_it_on_and_then_replaces_the_offender(node):
    agent = swarm_with_agent(node)
    node.create_service("train", replicas=2)
    for task in node.tasks("train"):
        node.compute(task)
    respond = {"action": "restart", "grace": "300ms"}
    agent.start(respond=respond)
    agent.wait_for("restart_withheld", rule="toolkit-ignores-swarm")
    agent.configure(respond=respond, gate={"enabled": True})
    agent.signal("HUP")
    agent.wait_for("replacement_judged", outcome="healthy")
    assert sorted(reach(node, task) for task in node.tasks("train")) == [[0, 1], [1]]


def test_32_simultaneous_creates_never_share_a_gpu(boot):
    node = boot(16)
    gate_on(Agent(node), gpus={"lease": "all"})
    node.run("sh", "-c", "for i in $(seq 32); do docker run -d -eGPU_LEASE=1 cuda & done; wait")
    running = node.docker("ps", "--quiet").split()
    assert sorted(reach(node, container) for container in running) == [[n] for n in range(16)]


def test_no_claim_leaks(boot):
    node = boot(1)
    gate_on(Agent(node), gpus={"lease": "all"})

    def is_free():
        return (
            node.run(
                "docker", "run", "--rm", "-eGPU_LEASE=1", "cuda", "true", check=False
            ).returncode
            == 0
        )

    assert "no-such-program" in refusal(node, "-eGPU_LEASE=1", "--entrypoint=no-such-program")
    assert is_free()

    # SIGKILL at each of the gate's file operations in turn, until a create gets through.
    node.write(
        f"{site_packages(node)}/agent/gate/__init__.py",
        node.read(f"{site_packages(node)}/agent/gate/__init__.py") + KILL_SWITCH,
    )
    for step in range(1, 30):
        node.write("/run/kill-at", str(step))
        survived = is_free()
        node.write("/run/kill-at", "0")
        assert is_free()
        if survived:
            break
    assert 5 < step < 29

    for end in (node.restart_docker, lambda: node.run("systemctl", "kill", "-sKILL", "docker")):
        node.run_container("-eGPU_LEASE=1")
        assert not is_free()
        end()
        wait_for(is_free, "the lease to be free")


KILL_SWITCH = """
import os, sys
left = [int(open("/run/kill-at").read())]
def count(event, arguments):
    if event == "fcntl.flock" or "/moby" in str(arguments[:1]):
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
"""


def site_packages(node):
    return node.run("sh", "-c", "echo /opt/swarm-gpu-agent/lib/*/site-packages").stdout.strip()


def test_with_no_inventory_and_then_no_python(node):
    gate_on(swarm_with_agent(node))
    node.run("rm", INVENTORY)
    node.create_service("train", replicas=2)
    assert sorted(reach(node, task) for task in node.tasks("train")) == [[0], [1]]

    node.run("rm", "-r", "/opt/swarm-gpu-agent")
    assert node.docker("run", "--rm", "plain", "echo", "up") == "up"
    assert len(reach(node, node.tasks("train")[0])) == 1
    assert "Python failed" in refusal(node, "-eGPU_LEASE=1")


def test_a_running_daemon_follows_a_sync_instead_of_undoing_it(node):
    agent = swarm_with_agent(node)
    agent.start()
    settings = {"gpus": {"lease": [node.driver.gpus[1].uuid]}, "verify": {"unreserved": "deny"}}
    agent.configure(gate={"enabled": True}, **settings)
    agent.wait_for("setup_suspended")
    agent.run("sync", "--restart-docker")
    agent.wait_for("config_reloaded")
    agent.settle()
    assert [reach(node, node.run_container(*f)) for f in ((), ("-eGPU_LEASE=1",))] == [[], [1]]
    assert agent.logged("advertised") == []

    node.run("rm", WRAPPER)
    wait_for(node.path(WRAPPER).exists, "the daemon to put the wrapper back")


def test_where_another_tool_owns_the_file(node):
    agent = Agent(node)
    for enabled, default in ((True, GATE), (False, "nvidia")):
        agent.configure(advertise={"write": False}, gate={"enabled": enabled})
        assert agent.run("sync", check=False).returncode == 1
        keys = json.loads(agent.run("sync", "--print").stdout)
        node.edit_daemon_json(keys)
        node.restart_docker()
        agent.run("sync")
        assert (default_runtime(node), GATE in keys["runtimes"]) == (default, True)
        assert node.docker("run", "--rm", f"--runtime={GATE}", "plain", "echo", "up") == "up"


def test_a_lease_comes_back_at_boot(node):
    agent = gate_on(Agent(node), gpus={"lease": "all"})
    agent.run("install")
    job = node.run_container("--restart=always", "-eGPU_LEASE=2")
    node.reboot()
    assert reach(node, job) == [0, 1]


def test_containers_outlast_the_toolkit(node):
    gate_on(Agent(node))
    plain = node.run_container(image="plain")
    node.run("rm", "/usr/bin/nvidia-container-runtime")
    assert node.docker("exec", plain, "echo", "up") == "up"
