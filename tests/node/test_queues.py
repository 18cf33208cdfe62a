"""Queues of jobs that run once, beside GPUs that Swarm counts and the gate will not give."""

import pytest

from rig.agent import swarm_with_agent
from rig.cluster import form_cluster
from rig.driver import make_gpus
from rig.jobs import ONCE, Jobs
from rig.wait import wait_for
from tests.node.test_gate import reach
from tests.node.test_withholding import placeholders, start_agent, wait_until_withheld

# As PID 1, sleep ignores SIGTERM.
STUBBORN = ["--stop-grace-period=25s", "--entrypoint=sleep 600"]
# Nothing but a manager's word, or a holder that is leaving, then keeps a job waiting for long.
BRIEF = {"enabled": True, "wait": "8s"}


def pair(boot, managers_gpus, workers_gpus, count=False, **options):
    """Returns the agents of a manager and a worker."""
    gpus = make_gpus(managers_gpus + workers_gpus)
    shares = gpus[:managers_gpus], gpus[managers_gpus:]
    manager, worker = (boot(own or 0) for own in shares)
    for node in (manager, worker):
        if node.driver.gpus:
            node.advertise([len(node.driver.gpus)] if count else None)
    form_cluster([manager], [worker])
    options |= {"advertise": {"values": "count" if count else "uuids"}}
    return [start_agent(node, **{"gate": BRIEF} | options) for node in (manager, worker)]


def minor(node, index):
    return node.driver.gpus[index].minor


@pytest.mark.main
def test_a_cordon_costs_no_job_without_withholding(boot):
    leader, agent = pair(boot, 0, 2, withhold=False)
    agent.run("cordon", "0")
    jobs = Jobs(leader.node, agent.node)
    jobs.submit(12)
    assert jobs.finish() == {(agent.node, minor(agent.node, 1))}
    assert (agent.logged("start_failed"), placeholders(leader.node)) == ([], [])


def test_gpus_that_are_lost_in_the_middle_of_a_queue_cost_no_job(boot):
    leader, agent = pair(boot, 1, 3)
    manager, worker = leader.node, agent.node
    jobs = Jobs(manager, manager, worker)
    jobs.submit(8, seconds=2)
    wait_for(lambda: len(jobs.runs()) >= 4, "the queue to be under way")
    for index in (0, 1):
        worker.driver.lose(index)
    later = jobs.submit(16, seconds=1)
    jobs.finish()
    lost = {(worker, minor(worker, index)) for index in (0, 1)}
    assert [run for run in jobs.runs() if run[0] in later and run[1:] in lost] == []


def test_a_holder_that_a_new_leader_has_forgotten_costs_no_job(boot):
    leader, agent = pair(boot, 0, 1)
    manager, worker = leader.node, agent.node
    manager.create_service("slow", args=STUBBORN)
    manager.docker("service", "rm", "slow")
    manager.restart_docker()
    wait_for(lambda: manager.run("docker", "node", "ls", check=False).returncode == 0, "a leader")
    leader.stop()  # so that only the holder's leaving keeps the first job waiting
    jobs = Jobs(manager, worker)
    jobs.submit(10, seconds=0)
    waits_for_the_holder(agent, jobs)


def test_a_holder_that_a_node_label_has_evicted_costs_no_job(boot):
    node = boot(1)
    swarm_with_agent(node)
    agent = start_agent(node, withhold=False, gate=BRIEF)
    node.docker("node", "update", "--label-add=team=a", node.name)
    node.create_service("slow", args=[*STUBBORN, ONCE, "--constraint=node.labels.team==a"])
    jobs = Jobs(node)
    jobs.submit(3)
    node.docker("node", "update", "--label-add=team=b", node.name)
    waits_for_the_holder(agent, jobs)


def waits_for_the_holder(agent, jobs):
    (waiting,) = wait_for(lambda: agent.status()["waiting"], "a job to reach the gate")
    assert "(slow.1)" in waiting["reason"]
    wait_for(lambda: jobs.runs() or "Failed" in jobs.states(), "the first job", timeout=60)
    assert agent.node.tasks("slow") == []
    jobs.finish()


@pytest.mark.parametrize("count", [False, True], ids=["uuids", "count"])
def test_a_cordon_is_withheld_whatever_else_fails_on_its_node(boot, count):
    """The worker's one good GPU is taken for good, so a job that is sent there never ends."""
    leader, agent = pair(boot, 1, 2, count, nvml={"timeout": "1s", "open_timeout": "1s"})
    manager, worker = leader.node, agent.node
    spare, good = worker.driver.gpus
    agent.run("cordon", "0")
    manager.create_service("resident", args=[f"--constraint=node.hostname=={worker.name}"])
    jobs = Jobs(manager, manager, worker)

    def a_queue_finishes_on_the_manager():
        manager.docker("service", "rm", *wait_until_withheld(manager))
        wait_until_withheld(manager)
        jobs.submit(4)
        assert jobs.finish() == {(manager, minor(manager, 0))}

    worker.write("/var/lib/swarm-gpu-agent/restarts.json", "")
    agent.wait_for("finding_opened", key="evidence-missing:state")
    a_queue_finishes_on_the_manager()
    agent.run("uncordon", "0")
    wait_for(lambda: not placeholders(manager), "the GPU to be given back")
    agent.run("cordon", "0")

    worker.driver.hang("init")
    agent.stop()
    agent.start()
    agent.wait_for("finding_opened", key="evidence-missing:nvml")
    a_queue_finishes_on_the_manager()

    worker.driver.heal()
    worker.driver.set_gpus([good])
    wait_for(lambda: [gpu["uuid"] for gpu in agent.status()["gpus"]] == [good.uuid], "the loss")
    assert [cordon["gpu"] for cordon in agent.status()["cordons"]] == [spare.uuid]
    a_queue_finishes_on_the_manager()


@pytest.mark.parametrize("unreserved", ["warn", "deny"])
def test_an_image_that_was_committed_from_a_task_has_no_reservation(boot, unreserved):
    node = boot(1)
    swarm_with_agent(node)
    agent = start_agent(node, withhold=False, gate=BRIEF, verify={"unreserved": unreserved})
    node.create_service("train")
    node.docker("commit", *node.tasks("train"), "saved")
    node.docker("service", "rm", "train")
    wait_for(lambda: not node.tasks("train"), "the task to end")
    copy = node.run_container(image="saved")
    node.run_container("--runtime=nvidia", image="saved")
    assert reach(node, copy) == ([] if unreserved == "deny" else [0])
    assert [each["assigned"] for each in agent.status()["containers"]] == [[], []]
    jobs = Jobs(node)
    jobs.submit(5)
    jobs.finish()


def test_no_job_is_put_beside_a_host_process(node):
    swarm_with_agent(node)
    # NVML is read once a day here, so only the gate's own question finds the process.
    agent = start_agent(node, withhold=False, gate=BRIEF, verify={"interval": "1d"})
    squatter = node.popen("sleep", "600")
    node.driver.add_process(0, wait_for(lambda: node.pid_of(squatter), "its PID"))
    jobs = Jobs(node)
    jobs.submit(4, seconds=1)
    assert jobs.finish() == {(node, minor(node, 1))}

    node.create_service("resident")
    jobs.submit()
    (waiting,) = wait_for(lambda: agent.status()["waiting"], "the job to reach the gate")
    assert "GPU 0 is in use by sleep" in waiting["reason"]
    node.run("kill", node.pid_of(squatter))
    assert (node, minor(node, 0)) in jobs.finish()
