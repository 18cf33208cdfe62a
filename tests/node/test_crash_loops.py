"""GPU tasks that start and then fail, and those that only end."""

import pytest

from rig.agent import swarm_with_agent
from rig.jobs import ONCE
from rig.wait import wait_for
from tests.node.test_gate import gate_on

CRASH = "--entrypoint=sh -c 'exit 42'"


def ended(node, service):
    label = f"--filter=label=com.docker.swarm.service.name={service}"
    return len(node.docker("ps", "--all", "--quiet", "--filter=status=exited", label).split())


@pytest.mark.parametrize("old", [False, True], ids=["node", "old-node"])
def test_a_loop_is_one_finding_until_its_service_goes(boot, old):
    node = boot(gpus=3, toolkit="1.19.0", old=old)
    agent = swarm_with_agent(node)
    node.create_service("train", args=[CRASH], env={"TOKEN": "hunter2"}, wait=False)
    node.create_service("ends-well", args=["--entrypoint=true"], wait=False)
    node.create_service("web", gpus=None, image="plain", args=[CRASH], wait=False)
    wait_for(lambda: min(ended(node, name) for name in ("train", "ends-well", "web")) > 2, "loops")
    (finding,) = agent.status()["findings"]  # with no daemon
    assert finding["key"] == "crash-looping:train"
    assert "last with exit code 42" in finding["message"]

    # Swarm now removes each container as soon as it has ended.
    node.docker("service", "rm", "train", "ends-well", "web")
    node.docker("swarm", "update", "--task-history-limit=1")
    agent.start()
    node.create_service("again", args=[CRASH], wait=False)
    agent.wait_for("finding_opened", key="crash-looping:again")
    node.docker("service", "rm", "again")
    agent.wait_for("finding_resolved", key="crash-looping:again")
    assert len(agent.logged("finding_opened", key="crash-looping:again")) == 1


def test_tasks_that_are_stopped_or_end_with_dockerd_do_not_count(boot):
    node = boot(gpus=3, toolkit="1.19.0")
    agent = swarm_with_agent(node)
    agent.start()
    node.create_service("train", replicas=3, args=["--entrypoint=sleep 600"])
    node.docker("kill", *node.tasks("train"))
    wait_for(lambda: len(node.tasks("train")) == 3, "their replacements")
    node.restart_docker()
    wait_for(lambda: len(node.tasks("train")) == 3, "their replacements")
    assert "crash-looping" not in [finding["code"] for finding in agent.settle()]
    agent.stop()
    node.run("systemctl", "kill", "--signal=KILL", "docker.service", "containerd.service")
    node.run("pkill", "-KILL", "-f", "containerd-shim|^sleep 600")
    node.restart_docker()
    wait_for(lambda: len(node.tasks("train")) == 3, "their replacements")
    assert "crash-looping" not in agent.codes()


def test_different_services_that_fail_on_the_gpu_that_the_gate_chose(boot):
    node = boot(gpus=2)
    agent = swarm_with_agent(node)
    gate_on(agent)
    agent.run("cordon", "0")
    agent.start()
    for name in "abc":
        node.create_service(name, args=[ONCE, CRASH], wait=False)
        wait_for(lambda name=name: ended(node, name), "the crash")
    assert any("a, b and c have failed on GPU 1" in note for note in agent.status()["notes"])
