"""A reboot destroys a node's MIG instances, and nothing is there to make them again."""

import json
from dataclasses import replace

import pytest

from rig.agent import Agent
from rig.driver import make_gpus, split
from rig.wait import wait_for

MIG_KIND, CODE, CURE = "NVIDIA-MIG", "mig-instances-gone", "Create them again"


@pytest.mark.parametrize(("values", "stays_in_mig_mode"), [("uuids", False), ("count", True)])
def test_a_job_waits_until_they_are_made_again(boot, values, stays_in_mig_mode):
    card, other = make_gpus(2)
    parent = split(card, "3g.40gb", "1g.10gb")
    node = boot([parent, other], toolkit="1.19.0")
    agent = Agent(node)
    agent.configure(
        gate={"enabled": True},
        cluster={"withhold": True},
        mig={"resource_kind": MIG_KIND},
        advertise={"values": values},
    )
    node.init_swarm()
    agent.run("install", "--restart-docker")
    before = node.read(node.daemon_json)

    def said(*command):
        result = agent.run(*command, check=False)
        return " ".join((result.stdout + result.stderr).split())

    def withheld():  # a placeholder that holds is in its restart delay
        tasks = node.run("docker", "node", "ps", "--format={{.CurrentState}}", check=False)
        return tasks.stdout.count("Ready")

    node.reboot(gpus=[replace(parent, instances=()) if stays_in_mig_mode else card, other])
    assert node.show("swarm-gpu-agent-sync.service", "Result") == "success"
    dockerd = node.show("docker.service", "InvocationID")
    wait_for(lambda: withheld() == 2, "both instances to be withheld", timeout=90)
    assert [finding["cause"] for finding in agent.status()["findings"]] == [CODE]
    doctor = json.loads(agent.run("doctor", "--json", check=False).stdout)
    assert [fault["code"] for fault in doctor["findings"]] == [CODE]
    for command in (["status"], ["doctor", "--fix"], ["sync"], ["install"]):
        assert CURE in said(*command)
    assert node.read(node.daemon_json) == before

    node.create_service("infer", kind=MIG_KIND, args=["--restart-condition=none"], wait=False)
    why = said("cluster", "why", "infer")
    assert (why.startswith("infer: withheld"), CURE in why) == (True, True)

    agent.run("pause")
    node.set_gpus([parent, other])
    agent.run("resume")
    (task,) = wait_for(lambda: node.tasks("infer"), "the job to start", timeout=90)
    assert node.reachable(task) < {instance.uuid for instance in parent.instances}
    assert agent.codes() == []
    assert node.read(node.daemon_json) == before
    assert node.show("docker.service", "InvocationID") == dockerd


@pytest.mark.parametrize("command", ["sync", "install"])
def test_a_restart_that_is_asked_for_gives_them_up(boot, command):
    card, other = make_gpus(2)
    node = boot([split(card, "3g.40gb", "1g.10gb"), other], toolkit="1.19.0")
    agent = Agent(node)
    node.init_swarm()
    agent.run("install", "--restart-docker")
    before = node.read(node.daemon_json)

    agent.run("pause")
    node.set_gpus([card, other])
    agent.run("resume")
    assert CURE in " ".join(agent.run(command, check=False).stderr.split())
    assert node.read(node.daemon_json) == before

    # Their kind has a GPU left, so it is not withheld, and Swarm hands them out.
    node.create_service("early", replicas=3, args=["--restart-condition=none"], wait=False)
    wait_for(lambda: str(agent.status()["waiting"]).count("is gone") == 2, "two tasks to wait")
    node.docker("service", "rm", "early")
    wait_for(lambda: not agent.status()["waiting"], "them to leave", timeout=60)

    agent.run(command, "--restart-docker")
    listed = json.loads(node.read(node.daemon_json))["node-generic-resources"]
    assert {entry.partition("=")[2] for entry in listed} == {card.uuid, other.uuid}
    node.create_service("train", gpus=2)
    assert agent.codes() == []
