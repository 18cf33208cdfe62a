"""`advertise.values: count`, from the agent's own `sync` to a real Swarm's scheduling."""

import json

from rig.agent import Agent, swarm_with_agent
from rig.cluster import form_cluster
from rig.wait import wait_for
from tests.node.test_describing import KEY, restart, settings

COUNT = {"gate": {"enabled": True}, "advertise": {"values": "count"}}


def each_has_its_own_gpu(node, *services):
    """Returns the tasks, once one of each service runs."""
    wait_for(lambda: all(map(node.tasks, services)), "the tasks to run", timeout=60)
    tasks = [task for service in services for task in node.tasks(service)]
    reach = [node.reachable(task) for task in tasks]
    assert [len(gpus) for gpus in reach] == [1] * len(services)
    assert len(set().union(*reach)) == len(services)
    return tasks


def test_switching_both_ways_with_tasks_running(boot):
    node = boot(3, toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.create_service("a")
    before = node.tasks("a")
    agent.configure(**COUNT)
    agent.run("sync")
    assert (settings(node)[KEY], node.tasks("a")) == (["NVIDIA-GPU=3"], before)
    node.create_service("b")
    each_has_its_own_gpu(node, "a", "b")
    restart(agent)
    before = each_has_its_own_gpu(node, "a", "b")
    assert "Up to date: NVIDIA-GPU=3" in agent.run("sync").stdout
    agent.run("doctor")

    agent.configure()
    assert "The gate stays on" in agent.run("sync").stderr
    assert agent.run("uninstall", check=False).returncode == 1
    node.create_service("c")
    assert each_has_its_own_gpu(node, "a", "b", "c")[:2] == before
    restart(agent)
    assert node.docker("info", "--format={{.DefaultRuntime}}") == "nvidia"
    for task in each_has_its_own_gpu(node, "a", "b", "c"):
        assert node.reachable(task) == set(node.assigned(task))
    agent.run("uninstall")
    assert "write the gate" not in agent.run("sync").stdout


def test_an_election_and_a_node_update_evict_nobody(boot):
    """By UUID, these steps double-book the GPU of c, and the update then evicts c or d."""
    first, second, worker = boot(0), boot(0), boot(4)
    agent = Agent(worker)
    agent.configure(**COUNT)
    restart(agent)
    cluster = form_cluster([first, second, worker])
    for name in "abc":
        first.create_service(name)
    first.docker("service", "rm", "a")
    wait_for(lambda: not worker.tasks("a"), "a to end")
    first.docker("node", "demote", first.name)

    def new_leader():
        rows = second.run(
            "docker", "node", "ls", "--format={{json .}}", check=False
        ).stdout.splitlines()
        leaders = [r["Hostname"] for r in map(json.loads, rows) if r["ManagerStatus"] == "Leader"]
        return leaders and leaders != [first.name]

    wait_for(new_leader, "an election", timeout=60)
    cluster.wait_until_ready(ask=second)
    second.create_service("d")
    before = each_has_its_own_gpu(worker, *"bcd")
    second.docker("node", "update", "--label-add=rack=7", worker.name)
    second.create_service("e")  # by now the update has been enforced
    assert each_has_its_own_gpu(worker, *"bcde")[:3] == before
    states = second.docker("service", "ps", "--format={{.DesiredState}}", *"bcde")
    assert states.split() == ["Running"] * 4
    assert agent.codes() == []
