"""The daemon as a long-lived process."""

from rig.agent import CONFIG, Agent, swarm_with_agent
from rig.wait import wait_for


def test_it_outlives_dockerd_and_never_starts_it(node):
    agent = swarm_with_agent(node)
    agent.start()
    node.create_service("train")
    agent.wait_for("finding_opened", code="over-exposed")
    agent.settle()  # The first container sets off a sync, whose connection could cross the stop.
    node.run("systemctl", "stop", "docker.service")
    agent.wait_for("finding_opened", key="evidence-missing:docker")
    agent.signal("HUP")
    agent.wait_for("config_reloaded")
    assert node.run("systemctl", "is-active", "docker", check=False).stdout == "inactive\n"

    node.restart_docker()
    agent.wait_for("finding_resolved", key="evidence-missing:docker")
    (task,) = wait_for(lambda: node.tasks("train"), "the task to come back")
    agent.wait_for("finding_opened", code="over-exposed", container=task)


def test_it_outlives_a_hung_nvml_and_resolves_nothing_meanwhile(node):
    agent = swarm_with_agent(node)
    agent.start(nvml={"timeout": "1s", "open_timeout": "3s"})
    node.create_service("a")
    node.compute(node.tasks("a")[0], gpu=1)
    agent.wait_for("finding_opened", code="wrong-gpu")
    advertised = node.read(node.daemon_json)

    node.driver.hang("compute")
    agent.wait_for("finding_opened", key="evidence-missing:nvml")
    node.create_service("b")
    agent.wait_for("finding_opened", code="over-exposed", service="b")
    node.driver.heal()
    agent.wait_for("finding_resolved", key="evidence-missing:nvml")
    assert (len(agent.logged("finding_resolved")), node.read(node.daemon_json)) == (1, advertised)

    node.driver.hang("compute")
    agent.wait_for("finding_opened", count=2, key="evidence-missing:nvml")
    agent.stop()
    wait_for(lambda: not node.driver.clients(), "the hung NVML process to end")


def test_nvml_is_open_only_while_a_container_can_reach_a_gpu(node):
    agent = Agent(node)
    agent.start(verify={"exempt": [{"label": "exporter"}]})
    node.run_container("--label=exporter")
    job = node.run_container()
    wait_for(node.driver.clients, "NVML to open")
    node.docker("rm", "--force", job)
    wait_for(lambda: not node.driver.clients(), "NVML to close")


def test_reload_and_one_daemon_a_node(node):
    agent = swarm_with_agent(node)
    agent.start()
    second = agent.run("run", check=False)
    assert (second.returncode, "already running" in second.stderr) == (1, True)

    node.write(CONFIG, "verify: {exmpt: []}")
    agent.signal("HUP")
    assert "Did you mean exempt?" in agent.wait_for("config_rejected")["message"]
    node.create_service("train")
    agent.wait_for("finding_opened", code="over-exposed")
    agent.configure(verify={"exempt": [{"service": "train"}]})
    agent.signal("HUP")
    agent.wait_for("finding_resolved", code="over-exposed")
