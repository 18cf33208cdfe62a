"""Kinds, labels and exclusions, as a real Swarm takes them."""

import json
from dataclasses import replace
from pathlib import Path

from rig.agent import Agent, swarm_with_agent
from rig.driver import make_gpus
from rig.product import COMMAND
from rig.wait import wait_for

KEY = "node-generic-resources"
READINESS = Path(__file__).parents[2] / "ansible/roles/swarm_gpu_agent/files/readiness.py"


def settings(node):
    return json.loads(node.read(node.daemon_json))


def live_labels(node):
    return json.loads(node.docker("info", "--format={{json .Labels}}"))


def restart(agent):
    agent.node.run("systemctl", "reset-failed", "docker.service")  # it allows three starts a minute
    return agent.run("sync", "--restart-docker")


def test_a_service_gets_the_model_that_it_reserves(boot):
    small, large = make_gpus(2)
    node = boot([replace(small, name="NVIDIA L4", memory=23034 * 2**20), large], toolkit="1.19.0")
    agent = swarm_with_agent(node)
    gpus = {"kinds": {"BIG": {"min_memory": "80GB"}}}
    agent.configure(gpus=gpus)
    restart(agent)
    assert "DOCKER_RESOURCE_BIG" in agent.run("doctor", check=False).stdout
    agent.run("doctor", "--fix")
    node.create_service("train", kind="BIG")
    assert node.reachable(*node.tasks("train")) == {large.uuid}

    node.set_toolkit("1.18.1")  # which ignores Swarm
    agent.configure(gpus=gpus, gate={"enabled": True})
    agent.run("sync")
    node.create_service("serve")
    assert node.reachable(*node.tasks("serve")) == {small.uuid}
    agent.run("doctor")


def test_labels_change_only_with_a_restart(node):
    node.driver.set_topology([["X", "NV4"], ["NV4", "X"]])
    node.edit_daemon_json(labels=["rack=7"])
    agent = swarm_with_agent(node)
    agent.configure(advertise={"labels": True}, gate={"enabled": True})
    assert "restart-pending" in agent.run("sync", "--dry-run").stdout
    assert json.loads(agent.run("install", "--no-fix", "--json").stdout)["restart_pending"]
    assert node.docker("info", "--format={{.DefaultRuntime}}") == "swarm-gpu-gate"
    assert live_labels(node) == settings(node)["labels"] == ["rack=7"]
    assert agent.codes() == ["restart-pending"]

    assert "The restart adds the engine labels" in restart(agent).stdout
    wanted = ("nvlink.2==true", "memory.80gb==true", "model==H100-80GB-HBM3")
    node.create_service("train", args=[f"--constraint=engine.labels.gpu.{w}" for w in wanted])
    assert agent.codes() == []

    described = settings(node)["labels"]
    agent.configure(gate={"enabled": True})
    assert "drops the engine labels" in agent.run("sync").stdout
    assert settings(node)["labels"] == described
    restart(agent)
    assert live_labels(node) == settings(node)["labels"] == ["rack=7"]


def test_a_lost_gpu_can_be_excluded_and_the_rollout_accepts_that(node):
    agent, (good, lost) = Agent(node), node.driver.gpus
    node.advertise()
    node.driver.lose(1)
    node.write("/run/readiness.py", READINESS.read_text())

    def is_ready(seconds):
        check = ("python3", "/run/readiness.py", COMMAND, seconds, "127.0.0.1:29835")
        return node.run(*check, check=False).returncode == 0

    assert agent.run("install", "--no-fix", "--json", check=False).returncode == 3
    assert not is_ready(0)
    agent.configure(gpus={"exclude": [lost.uuid]})
    assert json.loads(agent.run("install", "--no-fix", "--json").stdout)["restart_pending"]
    assert is_ready(20)
    restart(agent)
    offered = node.docker("info", "--format={{json .GenericResources}}")
    assert (good.uuid in offered, lost.uuid in offered) == (True, False)

    node.driver.fail("init", 9)
    agent.configure(gpus={"exclude": [lost.uuid, good.uuid]})
    node.run("systemctl", "restart", "swarm-gpu-agent")
    wait_for(lambda: settings(node)[KEY] == [], "the daemon to drop it with no answer from NVML")
