"""`cluster.withhold` on real swarms."""

import json
import re

import docker
import pytest

from agent.cluster.placeholders import add as add_placeholder
from agent.cluster.withholding_records import AddPlaceholder
from rig.agent import UNIT, Agent, swarm_with_agent
from rig.cluster import form_cluster
from rig.driver import GPU_IS_LOST, make_gpus
from rig.engine import KIND
from rig.process import CommandError
from rig.stock import without_nvidia
from rig.wait import wait_for

ONCE = ["--restart-condition=none"]


def settings(withhold=True, **more):
    return {"cluster": {"withhold": withhold}, "gate": {"enabled": True}} | more


def start_agent(node, **options):
    agent = Agent(node)
    agent.configure(**settings(**options))
    if node.driver.gpus:
        agent.run("sync")
    agent.start()
    return agent


def placeholders(manager):
    listing = ("service", "ls", "--quiet", "--filter=label=swarm-gpu-agent.withheld")
    return manager.docker(*listing).split()


def images_on(node):
    return set(node.docker("images", "--quiet").split())


def states(manager, *services):
    """Of their tasks, newest first."""
    lines = manager.docker("service", "ps", "--format={{.CurrentState}}", *services).splitlines()
    return [line.split()[0] for line in lines]


def wait_until_withheld(manager, count=1, timeout=30):
    def are_holding():
        found = placeholders(manager)
        try:
            return len(found) == count and states(manager, *found).count("Ready") == count
        except CommandError as error:
            if re.search("no such service|not found", str(error)):  # it was made anew meanwhile
                return False
            raise

    wait_for(are_holding, f"{count} placeholders to hold", timeout)
    return placeholders(manager)


def wait_for_states(manager, services, expected):
    wait_for(lambda: sorted(states(manager, *services)) == expected, f"tasks in {expected}")


def node_versions(manager):
    ids = manager.docker("node", "ls", "--quiet").split()
    return manager.docker("node", "inspect", "--format={{.Version.Index}}", *ids)


def test_jobs_keep_off_a_lost_gpu_and_the_last_runs_when_it_returns(boot):
    gpus = make_gpus(4)
    manager, worker = boot(gpus[:2]), boot(gpus[2:])
    for node in (manager, worker):
        node.advertise()
    form_cluster([manager], [worker])
    leader, agent = start_agent(manager), start_agent(worker, withhold=False)
    versions, images = node_versions(manager), images_on(worker)
    dockerd = worker.show("docker.service", "InvocationID")

    worker.driver.lose(1)  # while the node is idle, and NVML is closed
    wait_until_withheld(manager)
    jobs = [f"job{number}" for number in range(4)]
    for job in jobs:
        manager.create_service(job, args=ONCE, wait=False)
    wait_for_states(manager, jobs, ["Pending", "Running", "Running", "Running"])
    (running,) = worker.docker("ps", "--quiet").split()
    assert worker.reachable(running) == {gpus[2].uuid}
    assert agent.codes() == ["evidence-missing", "gpu-fault"]
    assert leader.wait_for("placeholder_added")["reason"] == "GPU 1 is faulty"

    worker.driver.heal()
    wait_for_states(manager, jobs, ["Running"] * 4)
    agent.wait_for("placeholder_image_removed")
    assert (placeholders(manager), images_on(worker)) == ([], images)
    assert node_versions(manager) == versions
    assert worker.show("docker.service", "InvocationID") == dockerd
    assert not leader.logged("withholding_failed") + agent.logged("withholding_failed")

    a_placeholder_follows_the_holder_of_a_cordoned_gpu(leader, agent)
    what_a_node_leaves_behind_is_removed(leader, agent)


def a_placeholder_follows_the_holder_of_a_cordoned_gpu(leader, agent):
    manager, worker = leader.node, agent.node
    holder = worker.docker("ps", "--quiet").split()[0]
    agent.run("cordon", *worker.reachable(holder))
    worker.docker("kill", holder)
    wait_until_withheld(manager)


def what_a_node_leaves_behind_is_removed(leader, agent):
    manager, worker = leader.node, agent.node
    agent.stop()
    leader.wait_for("withholding_hindered", node=worker.name)
    assert "may stay withheld" in agent.run("uninstall").stdout
    assert len(placeholders(manager)) == 1
    manager.docker("service", "rm", *(f"job{number}" for number in range(4)))
    worker.docker("swarm", "leave")
    manager.docker("node", "rm", "--force", worker.name)
    leader.wait_for("placeholder_removed", reason="its node has left the swarm")
    assert placeholders(manager) == []


def add_a_placeholder_before_its_image(node):
    """Swarm rejects it, and would leave it so for its whole restart delay."""
    node_id, name = node.docker("info", "--format={{.Swarm.NodeID}}"), "gpu-withheld-early"
    with docker.APIClient(f"unix://{node.path('/run/docker.sock')}", "auto") as api:
        add_placeholder(api, AddPlaceholder(name, node_id, node.name, KIND, ""))
    wait_for_states(node, [name], ["Rejected", "Rejected"])


@pytest.mark.parametrize("old", [False, True], ids=["node", "old-node"])
def test_a_placeholder_outlasts_restarts_and_blindness_but_not_its_key(boot, old):
    node = boot(old=old)
    swarm_with_agent(node)
    agent = start_agent(node)
    node.create_service("train")
    (train,) = node.tasks("train")
    (spare,) = set(node.driver.devices()) - node.reachable(train)
    agent.stop()
    agent.run("cordon", spare)
    add_a_placeholder_before_its_image(node)
    agent.start()
    first = wait_until_withheld(node)
    assert (node.tasks("train"), agent.codes()) == ([train], [])

    agent.stop()
    node.driver.fail("init", GPU_IS_LOST)
    agent.run("uncordon", spare)
    agent.start()
    agent.wait_for("withholding_hindered")
    assert placeholders(node) == first
    node.driver.heal()
    agent.wait_for("placeholder_removed", reason="a GPU is back in service")

    node.docker("service", "rm", "train")
    agent.run("cordon", spare)
    wait_until_withheld(node)
    wait_for(lambda: not node.docker("ps", "--quiet"), "the task to go")
    node.restart_docker()
    wait_until_withheld(node)
    # It asks for both, as a restarted manager may give a task that fits the placeholder's UUID.
    node.create_service("pair", gpus=2, wait=False)
    errors = ("service", "ps", "--no-trunc", "--format={{.Error}}", "pair")
    wait_for(lambda: "insufficient resources" in node.docker(*errors), "the task to be turned down")

    agent.configure(**settings(withhold=False))
    agent.signal("HUP")
    agent.wait_for("placeholder_removed", reason="cluster.withhold is off")
    assert placeholders(node) == []


def test_managers_with_no_gpu_install_quietly_and_take_over_from_each_other(boot):
    first, second, worker = boot(gpus=0), boot(gpus=0), boot()
    worker.advertise([2])
    for node in (first, second):
        without_nvidia(node)
    form_cluster([first, second], [worker])
    agent = start_agent(worker, advertise={"values": "count"})
    follower, leader = Agent(second), start_agent(first)
    daemon_json = second.read(second.daemon_json)
    follower.configure(**settings())
    assert "This node has no GPU" in follower.run("install").stdout
    assert json.loads(follower.run("install", "--json").stdout)["changes"] == []
    assert (follower.status()["verdict"], second.read(second.daemon_json)) == ("ok", daemon_json)

    agent.run("cordon", "0")
    before = wait_until_withheld(first)
    assert [e["event"] for e in leader.logged() if e["level"] != "info"] == ["placeholder_added"]
    assert {entry["event"] for entry in follower.journal()} <= {"ready", "config_reloaded"}
    assert "The leading manager's agent keeps" in follower.run("uninstall", "--dry-run").stdout

    first.docker("node", "demote", first.name)
    own_role = ("docker", "node", "inspect", "self", "--format={{.ManagerStatus.Leader}}")
    wait_for(lambda: "true" in second.run(*own_role, check=False).stdout, "an election", 60)
    agent.run("cordon", "1")
    assert set(before) < set(wait_until_withheld(second, count=2))
    assert len(leader.logged("placeholder_added")) == 1
    assert second.show(UNIT, "NRestarts") == "0"

    assert follower.run("uninstall", "--dry-run").stdout.count("Would remove the placeholder") == 2
    assert follower.run("uninstall").stdout.count("-> remove the placeholder") == 2
    assert placeholders(second) == []

    # With a device there, the same silence is a broken driver.
    second.run("mknod", "/dev/nvidia0", "c", "195", "0")
    assert follower.codes() == ["evidence-missing"]
