"""Cordons on a real node, judged by what containers can open."""

import json

from rig.agent import Agent, swarm_with_agent
from rig.wait import wait_for
from tests.node.test_gate import gate_on, reach, refusal, screen


def test_a_cordon_is_in_force_at_once_whatever_else_is_broken(boot):
    node = boot(3, toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.create_service("old")
    (old,) = node.tasks("old")
    said = agent.run("cordon", "0", "--reason", "[red]fan\x1b[2J").stdout
    assert "Swarm can still book it" in said
    assert f"Left running on it: old.1 ({old[:12]})" in said
    assert [gpu["state"] for gpu in agent.status()["gpus"]] == ["cordoned", "free", "free"]
    assert ("[red]fan" in screen(agent), "\x1b" in screen(agent)) == (True, False)

    gate_on(agent, nvml={"timeout": "1s"})
    agent.run("pause")
    node.driver.hang("init")
    assert "The gate hands it to nobody" in agent.run("cordon", "1").stdout
    node.driver.heal()
    node.create_service("new")
    assert (reach(node, node.tasks("new")[0]), node.tasks("old")) == ([2], [old])
    promise = f"-eDOCKER_RESOURCE_NVIDIA-GPU={node.driver.gpus[1].uuid}"
    assert "GPU 1 is cordoned" in refusal(node, promise)

    node.driver.fail("init", 9)
    assert "Uncordoned GPU 1" in agent.run("uncordon", node.driver.gpus[1].uuid).stdout
    node.driver.heal()
    assert reach(node, node.run_container(promise)) == [1]
    events = json.loads(agent.run("history", "--json").stdout)["events"]
    assert [event["event"] for event in events] == ["cordon", "cordon", "uncordon"]


def test_a_lost_gpu_stays_cordoned_over_a_reboot_and_its_fault_pages_nobody(node):
    agent = gate_on(Agent(node), gpus={"lease": "all"})
    agent.run("install")
    node.driver.lose(0)
    assert node.driver.gpus[0].uuid[:12] in agent.run("cordon", "0").stdout
    faults = [f["severity"] for f in agent.status()["findings"] if f["code"] == "gpu-fault"]
    assert faults == ["info"]

    node.reboot()
    node.driver.heal()
    wait_for(lambda: agent.status()["gpus"][0]["state"] == "cordoned", "the GPU to answer")
    wait_for(lambda: "GPU 0 is cordoned" in refusal(node, "-eGPU_LEASE=2"), "the gate to know it")
