"""`doctor` against a real dockerd and systemd, which judge whether its steps work."""

import json
import subprocess

from rig.agent import Agent, swarm_with_agent
from rig.toolkit import CONFIG, SWARM_RESOURCE
from rig.wait import wait_for
from tests.doctor import obedient
from tests.node.test_sync import DROP_IN, KEY
from tests.node.test_would_start import stop_docker

TOML = f"/{CONFIG}"
# A node lacks e2fsprogs. This sets or clears the kernel's real flag, with FS_IOC_SETFLAGS.
CHATTR = """#!/usr/bin/python3
import fcntl, struct, sys
fcntl.ioctl(open(sys.argv[2]), 0x40086602, struct.pack("l", 0x10 if sys.argv[1] == "+i" else 0))
"""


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
    start = "/usr/sbin/dockerd -H fd:// --dns-search=hunter2.example \\\n"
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


def gets_only_its_gpu(node):
    uuid = node.driver.gpus[1].uuid
    task = node.run_container(f"--env={SWARM_RESOURCE}={uuid}")
    reached = node.reachable(task)
    node.docker("rm", "--force", task)
    return reached == {uuid}


def test_it_judges_and_fixes_the_config_that_containers_really_get(boot):
    node, stock = boot(toolkit="1.19.0"), "[nvidia-container-runtime]\n"
    agent = Agent(node)

    def is_in_force(folder):
        file = f"{folder}/nvidia-container-runtime/config.toml"
        assert not gets_only_its_gpu(node)
        assert examine(agent)["swarm-resource-unset"]["file"] == file
        assert "hunter2" not in agent.run("snapshot").stdout
        assert examine(agent, "--fix") == {}
        assert gets_only_its_gpu(node)

    # containerd starts the runtime, so its variables count, and dockerd's only if it has its own.
    for unit in ("docker", "containerd"):
        node.write(f"/opt/{unit}/nvidia-container-runtime/config.toml", stock)
        variables = f"XDG_CONFIG_HOME=/opt/{unit} HTTPS_PROXY=http://bob:hunter2@proxy"
        drop_in = f"/etc/systemd/system/{unit}.service.d/site.conf"
        node.write(drop_in, f"[Service]\nEnvironment={variables}\n")
    node.run("sh", "-ec", "systemctl daemon-reload; systemctl restart containerd")
    node.advertise()
    is_in_force("/opt/containerd")

    node.write("/opt/site/nvidia-container-runtime/config.toml", stock)
    wrapper = '#!/bin/sh\nXDG_CONFIG_HOME=/opt/site exec nvidia-container-runtime "$@"\n'
    node.write("/opt/site/run", wrapper)
    node.run("chmod", "+x", "/opt/site/run")
    shim = {"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": "/opt/site/run"}}
    node.edit_daemon_json(runtimes={"site": shim}, default_runtime="site")
    node.restart_docker()
    if node.docker_release() < 24:  # It ignores those keys, and runs runc.
        assert "runtime-missing" in examine(agent)
        node.edit_daemon_json(runtimes={"site": {"path": "/opt/site/run"}})
        node.restart_docker()
    is_in_force("/opt/site")

    agent.configure(gate={"enabled": True, "next_runtime": "/usr/bin/nvidia-container-runtime.cdi"})
    agent.run("sync")
    refused = node.run(
        "docker", "run", f"--env={SWARM_RESOURCE}={node.driver.gpus[1].uuid}", "cuda", check=False
    )
    assert "unresolvable CDI devices" in refused.stderr
    obedient.follow(node, examine(agent)["cdi-name-missing"]["fix"])
    assert (examine(agent), gets_only_its_gpu(node)) == ({}, True)


def test_a_file_that_cannot_be_replaced_is_named_as_the_cause(boot):
    node = boot(toolkit="1.19.0")
    node.set_toolkit("1.19.0", swarm_resource=None)
    agent = Agent(node)
    node.write("/usr/local/bin/chattr", CHATTR)
    node.run("sh", "-ec", f"chmod +x /usr/local/bin/chattr; chattr +i {TOML}")
    node.run("mount", "--bind", node.daemon_json, node.daemon_json)
    before = node.run("ls", "-li", "/etc/docker", TOML).stdout
    found = examine(agent, "--fix")
    assert "bind-mounted" in found["not-advertised"]["fix"]
    assert f"chattr -ia {TOML}" in found["swarm-resource-unset"]["fix"]
    for options in ((), ("--dry-run",)):
        result = agent.run("sync", *options, check=False)
        assert (result.returncode, "bind-mounted" in result.stdout) == (1, True)
    assert node.run("ls", "-li", "/etc/docker", TOML).stdout == before
    for step in json.loads(agent.run("doctor", "--json", check=False).stdout)["steps"]:
        obedient.follow(node, step["text"])
    assert examine(agent) == {}


def test_fix_gives_an_old_dockerd_the_runtime_that_only_a_flag_had(boot):
    node = boot(toolkit="1.19.0", old=True)
    stop_docker(node, old=True)
    listed = [f"NVIDIA-GPU={gpu.uuid}" for gpu in node.driver.gpus]
    node.edit_daemon_json({KEY: listed, "runtimes": None, "default-runtime": None})
    command = ["dockerd", "--config-file", node.daemon_json]
    command.append("--add-runtime=nvidia=/usr/bin/nvidia-container-runtime")
    for expected in (["runtime-not-default"], []):
        dockerd = node.popen(*command, stderr=subprocess.DEVNULL)
        wait_for(lambda: node.run("docker", "info", check=False).returncode == 0, "dockerd")
        assert list(examine(Agent(node), "--fix")) == expected
        dockerd.terminate()
        dockerd.wait(timeout=60)


def test_the_three_commands_of_the_guide_finish_a_node_that_was_rolled_out(boot):
    node = boot(toolkit="1.19.0")
    node.set_toolkit("1.19.0", swarm_resource=None)
    node.edit_daemon_json(runtimes=None, default_runtime=None)
    agent = Agent(node)
    agent.run("install", check=False)
    agent.run("sync", "--restart-docker")  # as the role does
    job = node.run_container(image="plain")

    agent.run("doctor", "--fix", check=False)
    agent.run("sync", "--restart-docker")
    agent.run("doctor")
    assert (node.inspect(job)["State"]["Running"], gets_only_its_gpu(node)) == (True, True)
