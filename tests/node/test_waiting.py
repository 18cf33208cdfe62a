"""Who waits at the gate and for how long, and what an operator sees meanwhile."""

import json

from rig.agent import swarm_with_agent
from rig.jobs import ONCE, Jobs
from rig.wait import wait_for
from tests.node.test_gate import refusal, screen
from tests.node.test_queues import pair
from tests.node.test_withholding import start_agent, states


def line(agent):
    return [each["service"] for each in agent.status()["waiting"]]


def errors(manager, service):
    return manager.docker("service", "ps", "--no-trunc", "--format={{.Error}}", service)


def cluster(agent, *words):
    return json.loads(agent.run("cluster", *words, "--json", check=False).stdout)


def test_jobs_wait_in_order_and_in_sight_for_as_long_as_they_are_wanted(boot):
    leader, agent = pair(boot, 0, 4, withhold=False)
    manager, worker = leader.node, agent.node
    for index in range(4):
        agent.run("cordon", str(index))
    jobs = Jobs(manager, worker)
    for _ in range(4):
        jobs.submit()
        wait_for(lambda: line(agent) == jobs.names, "the job to join the line")

    assert "waiting job0.1, for " in screen(agent)
    why = cluster(leader, "why", "job0")
    assert (why["reason"], "GPU 3 is cordoned" in why["message"]) == ("gpu-awaited", True)
    pending = cluster(leader, "status")["pending"]
    assert [(each["service"], each["reason"]) for each in pending] == [
        (name, "gpu-awaited") for name in jobs.names
    ]
    assert worker.docker("run", "--rm", "-eGPU_LEASE=monitor", "cuda", "echo", "up") == "up"
    restart = json.loads(agent.run("sync", "--json").stdout)["restart_obstacles"]
    assert [each["code"] for each in restart] == ["gpu-work"]

    manager.docker("service", "rm", jobs.names.pop(1))
    wait_for(lambda: line(agent) == jobs.names, "the removed job to stop waiting", timeout=20)
    finding = agent.wait_for("finding_opened", code="gpu-awaited", timeout=90)  # past gate.wait
    assert (finding["service"], finding["severity"]) == ("job0", "warning")

    manager.docker("service", "rm", jobs.names.pop(0))
    agent.run("uncordon", "2")  # before the next question would have told of that
    jobs.finish()
    assert [name for name, *_ in jobs.runs()] == ["job2", "job3"]
    assert (agent.codes(), agent.logged("start_failed")) == ([], [])

    leader.stop()
    agent.run("cordon", "2")
    (unheard,) = jobs.submit()
    wait_for(lambda: "has nothing listening" in screen(agent), "the silence to show")
    wait_for(lambda: "has said within 8s" in errors(manager, unheard), "the refusal")


def test_a_service_that_swarm_tries_again_moves_and_one_with_few_attempts_waits(boot):
    leader, agent = pair(boot, 1, 1, withhold=False, gate={"enabled": True})
    manager, worker = leader.node, agent.node
    agent.run("cordon", "0")
    # Swarm then prefers the worker, which has fewer tasks.
    manager.create_service("web", gpus=None, replicas=2, args=["--constraint=node.role==manager"])
    manager.create_service("serve", args=["--restart-delay=5s"], wait=False)
    wait_for(lambda: manager.tasks("serve"), "the service to move", timeout=60)
    assert "GPU 0 is cordoned. Swarm will try again" in errors(manager, "serve")

    manager.create_service("frugal", args=["--restart-max-attempts=3"], wait=False)
    fates = "/run/swarm-gpu-agent/fates.json"
    wait_for(lambda: "few-tries" in worker.read(fates), "a manager's word")
    agent.run("uncordon", "0")
    manager.wait_for_service("frugal")
    assert states(manager, "frugal") == ["Running"]


def test_a_lease_is_refused_at_once_and_a_restart_of_dockerd_leaves_no_gate_behind(node):
    agent = start_agent_without_token(node, gpus={"lease": "all"})
    node.run_container("-eGPU_LEASE=2")
    node.create_service("lessee", gpus=None, env={"GPU_LEASE": 1}, args=[ONCE], wait=False)
    wait_for(lambda: line(agent) == ["lessee"], "the task to wait")
    assert "0 of 2 are free" in refusal(node, "-eGPU_LEASE=1")
    node.run("systemctl", "restart", "docker.service", timeout=120)
    wait_for(lambda: not list(node.path("/run/swarm-gpu-agent/waiting").iterdir()), "its end")
    assert node.docker("run", "--rm", "-eGPU_LEASE=2", "cuda", "echo", "up") == "up"


def start_agent_without_token(node, **sections):
    """A manager's agent asks its own dockerd."""
    agent = swarm_with_agent(node)
    agent.configure(gate={"enabled": True}, **sections)
    agent.run("sync", "--restart-docker")
    agent.start()
    return agent


def test_a_task_that_swarm_would_not_replace_is_never_killed(boot):
    respond = {"action": "restart", "grace": "300ms"}
    leader, agent = pair(boot, 0, 3, withhold=False, respond=respond)
    manager, worker = leader.node, agent.node
    manager.create_service("once", args=[ONCE])
    manager.create_service("twice", args=["--restart-max-attempts=1"])
    (once,), (first,) = worker.tasks("once"), worker.tasks("twice")
    for task in (once, first):
        worker.revoke(task)
    agent.wait_for("restart_withheld", container=once, rule="not-replaced")
    agent.wait_for("replacement_judged", task="twice.1", outcome="healthy")
    (second,) = worker.tasks("twice")
    worker.revoke(second)
    agent.wait_for("restart_withheld", container=second, rule="not-replaced")
    assert (worker.tasks("once"), worker.tasks("twice")) == ([once], [second])
    assert "once.1 is left alone" in screen(agent)

    # The rule's premise: that was its last try.
    worker.docker("kill", second)
    wait_for(lambda: states(manager, "twice") == ["Failed", "Failed"], "Swarm to give up")


def test_a_finished_job_is_named_before_and_after_it_gets_a_task_evicted(boot):
    node = boot(1)
    swarm_with_agent(node)
    agent = start_agent(node)
    job = ["--mode=replicated-job", "--entrypoint=true"]
    node.create_service("done", args=job, wait=False)
    wait_for(lambda: states(node, "done") == ["Complete"], "the job to finish")
    assert cluster(agent, "status")["verdict"] == "ok"

    node.create_service("train", args=[ONCE])
    finding = agent.wait_for("finding_opened", code="eviction-risk")
    assert (finding["service"], "`docker service rm done`" in finding["fix"]) == ("done", True)
    found = cluster(agent, "status")["findings"]
    assert [(each["code"], each["service"]) for each in found] == [("eviction-risk", "done")]

    node.docker("node", "update", "--label-add=any=change", node.name)
    wait_for(lambda: "Rejected" in states(node, "done", "train"), "Swarm to reject one of them")
    (rejected,) = (name for name in ("done", "train") if "Rejected" in states(node, name))
    if rejected == "train":  # Swarm takes them in the order of their random ids
        assert cluster(agent, "why", "train")["reason"] == "eviction-risk"
    node.docker("service", "rm", "done")
    agent.wait_for("finding_resolved", code="eviction-risk")
