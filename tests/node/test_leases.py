"""Leases that come back, under a real dockerd's restart policy."""

from dataclasses import replace

from rig.agent import Agent
from rig.driver import make_gpus
from rig.wait import wait_for
from tests.node.test_gate import INVENTORY, gate_on, reach, refusal

ALWAYS = ("--restart=always", "-eGPU_LEASE=1")
DRIVER_NOT_LOADED = 9


def state(node, container):
    return node.inspect(container)["State"]


def test_after_a_reboot_with_a_late_driver_each_gets_its_own_card(boot):
    node = boot()
    big_card, small_card = make_gpus(2)
    node.set_gpus([big_card, replace(small_card, name="NVIDIA L4", memory=24 * 2**30)])
    agent = gate_on(Agent(node), gpus={"lease": "all"})
    agent.run("install")
    modest = node.run_container(*ALWAYS)
    big = node.run_container(*ALWAYS, "-eGPU_LEASE_MIN_MEMORY=40GiB")

    def gates_wait():
        return node.run("pgrep", "-f", "agent[.]gate[.]main", check=False).returncode == 0

    def driver_comes_late():
        if gates_wait() and not node.path(INVENTORY).exists():
            node.driver.heal()
        return docker_is_up()

    node.driver.fail("init", DRIVER_NOT_LOADED)
    # `reboot` returns only once dockerd is up, and dockerd waits for the gate.
    docker_is_up, node._docker_is_up = node._docker_is_up, driver_comes_late
    node.reboot()
    assert (reach(node, modest), reach(node, big)) == ([1], [0])


def test_a_crashed_container_keeps_its_gpu_and_one_that_stays_down_is_reported(boot):
    node = boot(1)
    agent = gate_on(Agent(node), gpus={"lease": "all"})
    # Docker doubles its delay at each crash, so there is time to ask for the GPU in between.
    script = "[ -e /dev/nvidia0 ] && echo ran; exit 1"
    job = node.docker("run", "--detach", "--name=job", *ALWAYS, "cuda", "sh", "-c", script)
    wait_for(lambda: node.inspect(job)["RestartCount"] >= 5, "a long delay")
    wait_for(lambda: "job, which Docker is restarting" in refusal(node, "-eGPU_LEASE=1"), "a gap")
    runs = node.docker("logs", job).count("ran")
    wait_for(lambda: node.docker("logs", job).count("ran") > runs, "its next run")

    agent.run("cordon", "0")
    wait_for(lambda: state(node, job)["Status"] == "exited", "Docker to give up")
    (finding,) = (f for f in agent.status()["findings"] if f["task"] == "job")
    assert (finding["code"], "is cordoned" in finding["message"]) == ("start-failing", True)
    agent.run("uncordon", "0")
    assert reach(node, node.run_container("-eGPU_LEASE=1")) == [0]


def test_a_task_whose_free_replicas_are_on_one_gpu_is_reported(node):
    agent = gate_on(Agent(node), "--restart-docker", gpus={"replicas": 2})
    node.init_swarm()
    agent.start()  # it tells the gate that Swarm will try again
    for name in "abcd":
        node.create_service(name)
    on_gpu_1 = [name for name in "abcd" if reach(node, node.tasks(name)[0]) == [1]]
    node.docker("service", "rm", *on_gpu_1)
    wait_for(lambda: not any(map(node.tasks, on_gpu_1)), "the tasks to end")
    node.create_service("wide", gpus=2, wait=False)
    (finding,) = wait_for(lambda: agent.status()["findings"], "the finding")
    assert (finding["code"], finding["service"]) == ("start-failing", "wide")
    assert "replicas of one GPU count once" in finding["message"]
    assert "without gpus.replicas" in finding["fix"]
