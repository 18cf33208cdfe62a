"""A manager with GPUs, while its swarm has no leader."""

from rig.agent import Agent
from rig.cluster import form_cluster
from rig.toolkit import SWARM_RESOURCE

FREEZE = ("systemctl", "kill", "--kill-whom=main", "--signal=STOP", "docker.service")


def test_a_manager_that_waits_for_its_leader_still_watches_its_containers(boot):
    leader, follower = boot(gpus=0), boot()
    form_cluster([leader, follower])
    agent = Agent(follower)
    agent.start()
    promised = f"--env={SWARM_RESOURCE}={follower.driver.gpus[0].uuid}"
    signalled = follower.run_container(promised)
    agent.wait_for("finding_opened", code="over-exposed", container=signalled)

    leader.run(*FREEZE)
    waits = follower.popen("timeout", "6", "docker", "info")  # longer than docker.timeout
    follower.docker("kill", "--signal=HUP", signalled)  # the agent then reads dockerd's past events
    follower.compute(signalled, gpu=1)
    agent.wait_for("finding_opened", code="wrong-gpu", container=signalled)
    assert waits.wait() == 124, "dockerd has not waited for its leader"
    assert not [entry for entry in agent.settle() if entry["code"] == "evidence-missing"]
