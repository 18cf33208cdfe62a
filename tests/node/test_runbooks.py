"""Each runbook, with the commands that its page has. The tests do what its prose asks for."""

import re
from dataclasses import replace

import pytest

from rig.agent import UNIT, Agent
from rig.driver import make_gpus
from rig.manual import blocks, follow
from rig.wait import wait_for
from tests.node.test_gate import reach

GATE_ON = {"gate": {"enabled": True}}


def states(agent):
    return [gpu["state"] for gpu in agent.status()["gpus"]]


def assert_both_gpus_work(agent):
    agent.node.create_service("after", replicas=2)
    assert sorted(reach(agent.node, task) for task in agent.node.tasks("after")) == [[0], [1]]
    assert (agent.codes(), states(agent)) == ([], ["held", "held"])


@pytest.fixture
def agent(boot):
    agent = Agent(boot(toolkit="1.19.0"))
    agent.configure(**GATE_ON)
    agent.run("install")
    agent.run("sync", "--restart-docker")
    agent.node.init_swarm()
    return agent


def test_a_failed_gpu(agent):
    node, (cordon, restart, give_back) = agent.node, blocks("maintenance.md", "A failed GPU")
    node.driver.lose(1)
    (uuid,) = set(re.findall(r"GPU-[\w-]{36}", follow(node, cordon)))
    assert (uuid, states(agent)[1]) == (node.driver.gpus[1].uuid, "cordoned")

    agent.configure(**GATE_ON, gpus={"exclude": [uuid]})
    follow(node, restart)
    assert uuid not in node.docker("info", "--format={{json .GenericResources}}")

    node.driver.heal()
    agent.configure(**GATE_ON)
    follow(node, restart)
    follow(node, give_back)
    assert_both_gpus_work(agent)


def test_a_card_swap(agent):
    node, (before, after) = agent.node, blocks("maintenance.md", "A card swap")
    kept, old = node.driver.gpus
    follow(node, before)
    node.reboot(gpus=[kept, replace(old, uuid=make_gpus(3)[2].uuid)])
    follow(node, after)
    assert_both_gpus_work(agent)
    wait_for(lambda: "uncordon" in agent.run("history", "--gpu", old.uuid).stdout, "its end")


def test_a_driver_upgrade(agent):
    node, (before, after) = agent.node, blocks("maintenance.md", "A driver upgrade")
    follow(node, before)
    assert (node.driver.clients(), node.show(UNIT, "ActiveState")) == (set(), "active")
    node.driver.install_library(early_r535=True)
    node.reboot()
    assert agent.status()["paused"]
    follow(node, after)
    assert_both_gpus_work(agent)
