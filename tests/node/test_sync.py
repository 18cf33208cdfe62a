"""`sync` against a real dockerd, which is the judge of every file that it writes."""

import json

import pytest

from rig.agent import UNIT, Agent
from rig.driver import make_gpus
from rig.wait import wait_for

KEY = "node-generic-resources"
DROP_IN = "/etc/systemd/system/docker.service.d/site.conf"


def live(node):
    resources = json.loads(node.docker("info", "--format={{json .GenericResources}}")) or []
    return ["{Kind}={Value}".format(**entry["NamedResourceSpec"]) for entry in resources]


def entries(node):
    return [f"NVIDIA-GPU={gpu.uuid}" for gpu in node.driver.gpus]


@pytest.mark.main
def test_docker_is_restarted_only_when_asked(node):
    agent = Agent(node)
    job = node.run_container(image="plain")
    assert "restart-pending" in agent.run("sync").stdout
    assert (agent.codes(), live(node)) == (["restart-pending"], [])
    assert node.inspect(job)["State"]["Running"]

    agent.run("sync", "--restart-docker")
    assert (agent.codes(), live(node)) == ([], entries(node))
    job = node.run_container(image="plain")
    agent.run("sync", "--restart-docker")
    assert node.inspect(job)["State"]["Running"]


def test_a_dockerd_that_fails_to_come_back_gets_its_old_file(node):
    before = node.read(node.daemon_json)
    node.write(DROP_IN, f"[Service]\nExecStartPre=sh -c '! grep -q GPU- {node.daemon_json}'\n")
    node.run("systemctl", "daemon-reload")
    result = Agent(node).run("sync", "--restart-docker", check=False)
    assert (result.returncode, "running again" in result.stderr) == (1, True)
    restored = json.loads(node.read(node.daemon_json))
    del restored["runtimes"]["swarm-gpu-gate"]  # it stays, for any container that was made under it
    assert (restored, live(node)) == (json.loads(before), [])
    assert "GPU-" in node.read(f"{node.daemon_json}.swarm-gpu-agent.rejected")


def test_a_stopped_dockerd_is_found_and_left_stopped(node):
    node.run("mv", node.daemon_json, "/etc/moved.json")
    node.write("/etc/default/docker", 'DOCKER_OPTS="--config-file /etc/moved.json"\n')
    node.run("systemctl", "stop", "docker.service")
    agent = Agent(node)
    agent.run("sync")
    assert agent.status()["verdict"] == "unknown"
    assert node.run("systemctl", "is-active", "docker", check=False).stdout == "inactive\n"
    node.restart_docker()
    assert live(node) == entries(node)


def test_gpus_in_flags_are_only_compared(node):
    Agent(node).configure()
    first, second = entries(node)
    before = node.read(node.daemon_json)
    start = f"/usr/sbin/dockerd -H fd:// --node-generic-resource {first}"
    node.write(DROP_IN, f"[Service]\nExecStart=\nExecStart={start}\n")
    # The drop-in counts even before systemd has loaded it, as it will at the next boot.
    for _ in range(2):
        result = Agent(node).run("sync", check=False)
        assert (result.returncode, f"adds {second}" in result.stdout) == (1, True)
        assert node.read(node.daemon_json) == before
        node.run("systemctl", "daemon-reload")


@pytest.mark.parametrize("old", [False, True], ids=["node", "old-node"])
def test_a_file_that_dockerd_would_refuse_is_not_written(boot, old):
    node = boot(old=old)
    node.init_swarm()
    good = node.read(node.daemon_json)
    faults = {"log-drivers": "local", "live-restore": True, "default-runtime": "nvida"}
    for key, value in (faults | ({} if old else {"hosts": ["tcp://127.0.0.1:2375"]})).items():
        node.write(node.daemon_json, bad := json.dumps(json.loads(good) | {key: value}))
        result = Agent(node).run("sync", "--restart-docker", check=False)
        assert (result.returncode, node.read(node.daemon_json)) == (1, bad)
        assert "would not start" in result.stderr
        assert key in result.stderr or value in result.stderr


def test_the_daemon_follows_the_gpus_and_restarts_an_idle_docker(node):
    agent = Agent(node)
    job = node.run_container(image="plain")
    agent.start(advertise={"restart_docker": "when-idle"})
    agent.wait_for("finding_opened", code="restart-pending")
    assert node.inspect(job)["State"]["Running"]
    node.docker("rm", "--force", job)
    agent.wait_for("docker_restarted")
    assert live(node) == entries(node)

    node.run_container()  # keeps NVML open
    node.set_gpus(make_gpus(3)[1:])
    wait_for(lambda: json.loads(node.read(node.daemon_json))[KEY] == entries(node), "the new list")
    assert len(agent.logged("docker_restarting")) == 1


def test_flags_that_a_wrapper_hides_are_not_guessed(node):
    Agent(node).configure()
    start = f"sh -c 'exec dockerd -H fd:// --node-generic-resource {entries(node)[0]}'"
    node.write(DROP_IN, f"[Service]\nExecStart=\nExecStart={start}\n")
    node.run("systemctl", "daemon-reload")
    node.restart_docker()
    before = node.read(node.daemon_json)
    assert Agent(node).run("sync", check=False).returncode == 1
    node.run("systemctl", "stop", "docker.service")
    result = Agent(node).run("sync", check=False)
    assert (result.returncode, node.read(node.daemon_json)) == (3, before)


def test_an_old_dockerd_is_not_restarted_into_a_byte_order_mark(boot):
    node = boot(old=True)
    Agent(node).run("sync")
    node.write(node.daemon_json, "\ufeff" + node.read(node.daemon_json))
    assert "byte order mark" in Agent(node).run("sync", "--restart-docker", check=False).stderr


def test_stopping_the_agent_lets_a_rollback_finish(node):
    agent = Agent(node)
    agent.configure(advertise={"restart_docker": "when-idle"})
    agent.install_units()
    refuse = f"grep -q GPU- {node.daemon_json} || exit 0; touch /run/held; read go </run/go; exit 1"
    node.write(DROP_IN, f"[Service]\nRestart=no\nExecStartPre=sh -c '{refuse}'\n")
    node.run("sh", "-c", f"mkfifo /run/go; systemctl daemon-reload; systemctl start {UNIT}")
    wait_for(node.path("/run/held").exists, "the restart to be under way")
    node.run("systemctl", "stop", "--no-block", UNIT)
    node.run("sh", "-c", "echo >/run/go")
    node.run("systemctl", "stop", UNIT, timeout=30)
    assert node.run("systemctl", "is-active", "docker").stdout == "active\n"


def test_the_gate_goes_in_and_out_beside_runtimes_that_flags_register(node):
    flags = "--add-runtime nvidia=/usr/bin/nvidia-container-runtime --add-runtime other=runc"
    node.write(DROP_IN, f"[Service]\nExecStart=\nExecStart=/usr/sbin/dockerd -H fd:// {flags}\n")
    node.run("systemctl", "daemon-reload")
    node.edit_daemon_json(runtimes=None)
    if node.docker_release() < 23:  # It looks for the file's default runtime only in the file.
        node.edit_daemon_json(runtimes={"nvidia": {"path": "/usr/bin/nvidia-container-runtime"}})
    node.advertise()
    agent, uuid = Agent(node), node.driver.gpus[1].uuid
    job = node.run_container("--runtime=other", image="plain")
    agent.configure(gate={"enabled": True})
    agent.run("sync")
    agent.run("doctor")
    assert node.reachable(node.run_container(f"--env=DOCKER_RESOURCE_NVIDIA-GPU={uuid}")) == {uuid}
    agent.configure()
    agent.run("sync")
    assert node.docker("info", "--format={{.DefaultRuntime}}") == "nvidia"
    node.docker("restart", job)
    node.restart_docker()
