"""MIG, WSL, MPS, odd drivers and nested Docker, each through sync, status and the gate."""

import json
from dataclasses import replace

from rig.agent import Agent
from rig.driver import HANG, as_jetson, make_gpus, split, under_wsl
from rig.wait import wait_for

MISMATCH = 18
GATE = {"enabled": True}
KIND, MIG_KIND = "NVIDIA-GPU", "NVIDIA-MIG"


def advertised(node):
    return json.loads(node.read(node.daemon_json)).get("node-generic-resources", [])


def answers(agent, *containers):
    rows = {row["id"]: row for row in agent.status()["containers"]}
    return [(rows[c]["assigned"], rows[c]["reachable"], rows[c]["used"]) for c in containers]


def screen(agent):
    return " ".join(agent.run("status", check=False).stdout.split())


def promised(value, kind=KIND):
    return f"--env=DOCKER_RESOURCE_{kind}={value}"


def refusal(node, *flags):
    result = node.run("docker", "run", "--rm", *flags, "cuda", "true", check=False)
    assert result.returncode != 0
    return result.stderr


def asked_of_toolkit(node, container):
    bundle = f"/run/containerd/io.containerd.runtime.v2.task/moby/{container}"
    env = json.loads(node.read(f"{bundle}/config.json"))["process"]["env"]
    return next(entry for entry in env if entry.startswith("NVIDIA_VISIBLE_DEVICES="))


def remove_service(node, name):
    node.docker("service", "rm", name)
    wait_for(lambda: not node.tasks(name), f"the tasks of {name} to end")


def test_mig_instances_beside_a_whole_gpu(boot):
    parent, whole = make_gpus(2, minors=[1, 0])
    parent = split(parent, "3g.40gb", "1g.10gb", "1g.10gb")
    big, small, spare = (instance.uuid for instance in parent.instances)
    node = boot([parent, whole], toolkit="1.19.0")
    node.set_toolkit("1.19.0", f"DOCKER_RESOURCE_{KIND},DOCKER_RESOURCE_{MIG_KIND}")
    agent, mig = Agent(node), {"resource_kind": MIG_KIND}
    agent.configure(mig=mig)
    agent.run("sync", "--restart-docker")
    offer = [f"{KIND}={whole.uuid}", *(f"{MIG_KIND}={uuid}" for uuid in (big, small, spare))]
    assert advertised(node) == offer

    node.init_swarm()
    agent.start()
    node.create_service("infer", replicas=2, kind=MIG_KIND)
    tasks = sorted(node.tasks("infer"), key=lambda task: node.assigned(task) != [big])
    assert [node.compute(task) for task in tasks] == [big, small]
    assert answers(agent, *tasks) == [([big], [big], [big]), ([small], [small], [small])]
    assert agent.settle() == []

    # Siblings share their parent's node, so only the caps tell reach, and only the ids use.
    nodes = [f"--device={path}" for path in node.driver.devices()[big]]
    intruder = node.run_container(promised(spare, MIG_KIND), *nodes)
    node.compute(intruder, big)
    finding = agent.wait_for("finding_opened", code="wrong-gpu")
    assert (finding["gpus"], finding["victims"]) == ([big], tasks[:1])
    assert "was assigned GPU 0:2 but can also reach GPU 0:0" in screen(agent)
    node.docker("rm", "--force", intruder)

    agent.configure(mig=mig, gate=GATE)
    agent.run("sync")
    node.set_toolkit("1.18.1")
    moved = node.run_container(promised(small, MIG_KIND), "--privileged")
    assert node.reachable(moved) == {spare}
    node.docker("rm", "--force", moved)
    assert "0 of 1 are free: GPU 0:0 is held by" in refusal(node, promised(big, MIG_KIND))

    node.set_gpus([replace(parent, instances=parent.instances[:2]), whole])
    wait_for(lambda: advertised(node) == offer[:3], "the instance to be dropped")
    node.set_gpus([parent, whole])
    wait_for(lambda: advertised(node) == offer, "the instance to be advertised again")
    node.revoke(tasks[1])
    assert agent.wait_for("finding_opened", code="unreachable")["cause"] == "access-revoked"
    node.driver.lose(0)
    fault = agent.wait_for("finding_opened", code="gpu-fault")
    assert (fault["gpus"], set(fault["victims"])) == ([big, small, spare], set(tasks))
    assert advertised(node) == offer


def test_mig_instances_that_come_after_the_boot(boot):
    parent = split(make_gpus(1)[0], "3g.40gb", "1g.10gb")
    node, uuids = boot([parent]), [instance.uuid for instance in parent.instances]
    agent = Agent(node)
    agent.configure(gate=GATE)
    agent.run("sync")
    node.run("systemctl", "stop", "docker.service", "docker.socket")
    node.set_gpus([replace(parent, instances=())])
    assert "has no instances" in agent.run("sync").stderr
    assert advertised(node) == [f"{KIND}={uuid}" for uuid in uuids]

    node.restart_docker()
    node.init_swarm()
    agent.start(gate=GATE, advertise={"write": False})
    wait_for(lambda: not node.driver.clients(), "the idle daemon to close NVML")
    node.set_gpus([parent])
    node.create_service("infer", replicas=2)
    reach = sorted(list(node.reachable(task)) for task in node.tasks("infer"))
    assert reach == sorted([uuid] for uuid in uuids)
    assert {finding["cause"] for finding in agent.settle()} <= {"mig-instances-gone"}
    assert agent.codes() == []


def test_wsl(boot):
    node = boot([under_wsl(gpu) for gpu in make_gpus(2)], toolkit="1.19.0")
    agent, both = Agent(node), [gpu.uuid for gpu in node.driver.gpus]
    node.advertise()
    node.init_swarm()
    node.create_service("before", replicas=2)
    assert agent.status()["verdict"] == "ok"
    remove_service(node, "before")
    agent.run("sync")
    assert advertised(node) == [f"{KIND}=all"]

    settings = {"gate": GATE, "gpus": {"replicas": 2}, "verify": {"unreserved": "deny"}}
    agent.configure(**settings)
    agent.run("sync", "--restart-docker")
    assert advertised(node) == [f"{KIND}=all::0", f"{KIND}=all::1"]
    agent.start(**settings, respond={"action": "restart", "grace": "0s"})
    wait_for(lambda: node.run("docker", "node", "ls", check=False).returncode == 0, "the swarm")
    node.create_service("chat", replicas=2, image="plain")
    tasks = node.tasks("chat")
    node.driver.add_process(0, 4_000_000, linger=True)  # A Windows process.
    assert {asked_of_toolkit(node, task) for task in tasks} == {"NVIDIA_VISIBLE_DEVICES=all"}
    assert [node.reachable(task) for task in tasks] == [set(both)] * 2
    assert answers(agent, *tasks) == [(both, both, None)] * 2
    assert "is held by" in refusal(node, promised("all::0"))
    assert node.reachable(node.run_container("--privileged")) == set()

    shown = screen(agent)
    assert ("OK (no drift)" in shown, shown.count("not observable")) == (True, 1)
    assert (agent.settle(), len(agent.logged("use_not_observable"))) == ([], 1)
    scrape = "from urllib.request import *; print(urlopen('http://127.0.0.1:29835').read())"
    metrics = node.run("python3", "-c", scrape).stdout
    assert 'source_up{source="nvml"} 1.0' in metrics
    assert "last_good_sweep_timestamp_seconds 0.0" not in metrics

    node.revoke(tasks[0])
    assert agent.wait_for("restart_withheld", code="unreachable")["rule"] == "unknown"
    assert node.tasks("chat") == tasks


def test_mps_and_every_odd_driver(boot):
    gb10, garbled = make_gpus(2)
    gb10 = replace(gb10, name="NVIDIA GB10", unsupported=("memory",))
    node = boot([gb10, replace(garbled, name=b"\xf8\x95")])
    agent = Agent(node)
    agent.configure(gate=GATE)
    agent.run("sync", "--restart-docker")
    offer = advertised(node)
    assert offer == [f"{KIND}={gpu.uuid}" for gpu in node.driver.gpus]
    node.init_swarm()
    node.create_service("train", replicas=2)
    tasks = node.tasks("train")
    name = "/nvidia-cuda-mps-server"
    start = f"printf '#!/bin/sh\\nsleep 600\\n:' >{name}; chmod +x {name}; exec {name}"
    server = node.docker("run", "--detach", "cuda", "sh", "-c", start)
    for gpu in (0, 1):
        node.compute(server, gpu)
    uuids = [node.compute(task, kind="mps") for task in tasks]
    for task, uuid in zip(tasks, uuids, strict=True):  # Only a second record shows their size.
        node.compute(task, uuid, kind="compute")

    for library in ({}, {"old": True}, {"early_r535": True}):
        node.driver.install_library(**library)
        assert answers(agent, *tasks) == [([uuid], [uuid], [uuid]) for uuid in uuids], library
        assert "Up to date" in agent.run("sync").stdout
        assert agent.codes() == []

    node.driver.hang("init")  # As GPUs do that take long to wake.
    agent.start()
    assert agent.logged("ready")[0]["gpus"] == 0
    node.driver.heal()
    wait_for(node.driver.clients, "NVML to start")
    assert agent.settle() == []
    agent.stop()
    remove_service(node, "train")

    for code, timeout, fix in ((HANG, "1s", "nvidia-persistenced"), (MISMATCH, "30s", "reboot")):
        agent.configure(gate=GATE, nvml={"open_timeout": timeout})
        node.driver.fail("init", code)
        assert agent.run("sync", check=False).returncode == 3
        (finding,) = agent.status()["findings"]
        assert (finding["code"], fix in finding["fix"]) == ("evidence-missing", True)
        assert advertised(node) == offer
        inventory = json.loads(node.read("/run/swarm-gpu-agent/inventory.json"))
        assert [card["faulty"] for card in inventory["cards"]] == [False, False]
    node.driver.heal()

    node.set_gpus([jetson := as_jetson(gb10)])
    node.docker("rm", "--force", server)
    agent.run("sync", "--restart-docker")
    assert advertised(node) == [f"{KIND}={jetson.uuid}"]
    assert "Up to date" in agent.run("sync").stdout
    task = node.run_container(promised(jetson.uuid), image="plain")
    assert asked_of_toolkit(node, task) == f"NVIDIA_VISIBLE_DEVICES={jetson.uuid}"
    assert answers(agent, task) == [([jetson.uuid], None, None)]
    assert agent.codes() == ["evidence-missing"]


def test_a_container_that_runs_docker_owns_all_use_inside(boot):
    node = boot(toolkit="1.19.0")
    agent, first = Agent(node), node.driver.gpus[0].uuid
    agent.configure(gate=GATE)
    agent.run("sync", "--restart-docker")
    node.docker("save", "--output=/run/plain.tar", "plain")
    mounts = ("/usr:/usr", "/usr/lib:/lib", "/usr/lib64:/lib64", "/run/plain.tar:/plain.tar")
    inner_dockerd = (
        "dockerd --bridge=none --iptables=false --ip-forward=false --storage-driver=vfs "
        "--cgroup-parent=/inner >/log 2>&1"
    )
    # With the host's cgroups, what it starts is not even under its own cgroup.
    for cgroups in ("private", "host"):
        flags = [f"--cgroupns={cgroups}", promised(first), *(f"--volume={m}:ro" for m in mounts)]
        outer = node.docker("run", "-d", "--privileged", *flags, "plain", "sh", "-c", inner_dockerd)

        def inside(*words, check=True, outer=outer):
            return node.run("docker", "exec", outer, "docker", *words, check=check)

        wait_for(lambda: inside("version", check=False).returncode == 0, "the inner dockerd")
        inside("load", "--input=/plain.tar")
        inner = inside("run", "--detach", "plain", "sleep", "4242").stdout.strip()
        pid = int(node.run("pgrep", "--full", "^sleep 4242").stdout)
        cgroup = node.read(f"/proc/{pid}/cgroup")
        assert (inner in cgroup, outer in cgroup) == (True, cgroups == "private")
        node.compute(outer, 0, pid=pid)
        assert (answers(agent, outer), agent.codes()) == ([([first], [first], [first])], [])
        node.compute(outer, 1, pid=pid)
        found = [(f["code"], f["container"]) for f in agent.status()["findings"]]
        assert found == [("wrong-gpu", outer)]
        node.docker("rm", "--force", outer)
