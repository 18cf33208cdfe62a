"""`doctor` against a real dockerd and systemd, which judge whether its steps work."""

import json

from tests.node.test_sync import DROP_IN, KEY
from tests.rig.agent import Agent, swarm_with_agent
from tests.rig.toolkit import CONFIG
from tests.rig.wait import wait_for

TOML = f"/{CONFIG}"


def examine(agent, *options):
    result = agent.run("doctor", "--json", *options, check=False)
    document = json.loads(result.stdout)
    assert result.returncode == {"ok": 0, "faults": 1, "unknown": 3}[document["verdict"]]
    return {finding["code"]: finding for finding in document["findings"]}


def test_fix_keeps_to_the_safe_order_and_tasks_end_up_with_their_own_gpus(boot):
    node = boot(toolkit="1.19.0")
    node.set_toolkit("1.19.0", swarm_resource="DOCKER_RESOURCE_GPU")
    node.advertise([gpu.uuid[:12] for gpu in node.driver.gpus])
    node.init_swarm()
    node.create_service("train", replicas=2)
    agent, tasks, toml = Agent(node), node.tasks("train"), node.read(TOML)
    assert list(examine(agent)) == ["truncated-uuid", "swarm-resource-mismatch"]
    causes = {finding["code"]: finding["cause"] for finding in agent.status()["findings"]}
    assert causes == {
        "invalid-assignment": "truncated-uuid",
        "over-exposed": "swarm-resource-mismatch",
    }

    before = node.read(node.daemon_json)
    assert "+" in agent.run("doctor", "--fix", "--dry-run", check=False).stdout
    assert node.read(node.daemon_json) == before
    assert list(examine(agent, "--fix")) == ["restart-pending", "swarm-resource-mismatch"]
    assert (node.read(TOML), node.tasks("train")) == (toml, tasks)

    node.docker("service", "rm", "train")
    node.restart_docker()
    assert examine(agent, "--fix") == {}
    assert node.read(TOML) == toml.replace("RESOURCE_GPU", "RESOURCE_NVIDIA-GPU")
    node.create_service("again", replicas=2)
    assert [node.reachable(task) for task in node.tasks("again")] == [
        set(node.assigned(task)) for task in node.tasks("again")
    ]


def test_it_finds_why_dockerd_is_down_and_a_snapshot_tells_the_same(boot):
    node = boot(toolkit="1.19.0")
    agent, uuid = Agent(node), node.driver.gpus[0].uuid
    agent.configure(
        gpus={"exclude": [node.driver.gpus[1].uuid]},
        alerts={"webhooks": [{"url": "http://127.0.0.1:9/hunter2"}]},
    )
    node.run("systemctl", "stop", "docker.service")
    start = "/usr/sbin/dockerd -H fd:// --https-proxy=http://bob:hunter2@proxy \\\n"
    node.write(
        DROP_IN,
        f"[Service]\nExecStart=\nExecStart={start}  --node-generic-resource NVIDIA-GPU={uuid}\n",
    )
    secrets = {"log-opts": {"splunk-token": "hunter2"}, "labels": ["key=hunter2"]}
    node.edit_daemon_json({KEY: [f"NVIDIA-GPU={uuid}"], "log-drivers": "hunter2"} | secrets)
    found = examine(agent)
    assert list(found) == ["misspelled-key", "flag-file-conflict"]
    assert (found["flag-file-conflict"]["file"], found["flag-file-conflict"]["line"]) == (
        DROP_IN,
        4,
    )

    node.write("/run/node.json", snapshot := agent.run("snapshot").stdout)
    assert "hunter2" not in snapshot
    assert node.run("systemctl", "is-active", "docker", check=False).stdout == "inactive\n"
    agent.configure()
    assert examine(agent, "--from", "/run/node.json") == found

    node.run("rm", DROP_IN)
    node.edit_daemon_json({"log-drivers": None, "log-level": "hunter2"})
    assert "invalid-setting" in examine(agent)
    assert "hunter2" not in agent.run("snapshot").stdout


def test_an_old_dockerd_is_read_from_its_process(boot):
    node = boot(toolkit="1.17.9", old=True)
    node.advertise()
    assert examine(Agent(node)) == {}
    node.edit_daemon_json(log_drivers="local")
    assert examine(Agent(node))["misspelled-key"]["file"] == node.daemon_json


def test_the_daemon_notices_a_rewrite_of_either_file(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    agent.start()
    good = node.read(TOML)
    node.set_toolkit("1.19.0", swarm_resource=None)
    assert agent.wait_for("setup_fault_opened", code="swarm-resource-unset")["file"] == TOML
    node.write(TOML, good)
    agent.wait_for("setup_fault_resolved", code="swarm-resource-unset")

    node.edit_daemon_json({KEY: None, "runtimes": None, "default-runtime": None})
    agent.wait_for("setup_changed", file=node.daemon_json)
    agent.wait_for("setup_fault_opened", code="runtime-missing")
    wait_for(lambda: "GPU-" in node.read(node.daemon_json), "the GPUs to be put back")


def test_a_drop_in_counts_before_systemd_has_loaded_it(boot):
    node = boot(1, toolkit="1.19.0")
    agent = Agent(node)
    entry = f"NVIDIA-GPU={node.driver.gpus[0].uuid}"
    start = f"ExecStart=/usr/sbin/dockerd -H fd:// --node-generic-resource {entry}"
    node.write(DROP_IN, f"[Service]\nExecStart=\n{start}\n")
    (pending,) = examine(agent).values()
    assert (pending["code"], pending["file"]) == ("restart-pending", DROP_IN)
    assert "daemon-reload" in pending["fix"]

    node.write(DROP_IN, f"[Service]\n{start}\n")
    for _ in range(2):
        assert examine(agent)["invalid-setting"]["line"] == 2
        node.run("systemctl", "daemon-reload")

    node.write(DROP_IN, f"[Service]\nRestart=no\nExecStart=\n{start} --no-such-flag\n")
    node.run("sh", "-c", "systemctl daemon-reload; ! systemctl restart docker")
    assert examine(agent)["invalid-setting"]["file"] == DROP_IN

    node.write(DROP_IN, f"[Service]\nRestart=no\nExecStart=\n{start} --storage-driver=none\n")
    node.run("sh", "-c", "systemctl daemon-reload; ! systemctl restart docker")
    assert "journalctl" in examine(agent)["evidence-missing"]["fix"]
