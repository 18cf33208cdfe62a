"""The three answers, held against what containers can really open."""

import json

import pytest

from rig.agent import Agent, swarm_with_agent
from rig.driver import make_gpus
from rig.swarm import double_book, form_swarm
from rig.wait import wait_for

BOTH_NODES = pytest.mark.parametrize("old", [False, True], ids=["cgroup-v2", "cgroup-v1"])


def answers(status, container):
    (row,) = (row for row in status["containers"] if row["id"] == container)
    return row["assigned"], row["reachable"], row["used"]


@BOTH_NODES
def test_two_replicas_on_one_gpu_are_caught(boot, old):
    node = boot(make_gpus(2, minors=[1, 0]), toolkit="1.18.1", old=old)
    agent = Agent(node)
    agent.configure()
    agent.run("sync")
    node.restart_docker()
    node.init_swarm()
    agent.start(verify={"resync": "1h"})  # so that only the start events can tell
    node.create_service("train", replicas=2, env={"TOKEN": "hunter2"})
    first, second = (gpu.uuid for gpu in node.driver.gpus)
    victim, offender = sorted(node.tasks("train"), key=lambda c: node.assigned(c) != [first])
    for task in (victim, offender):
        agent.wait_for("finding_opened", code="over-exposed", container=task)
        assert node.compute(task) == first

    finding = agent.wait_for("finding_opened", code="wrong-gpu")
    assert (finding["container"], finding["service"]) == (offender, "train")
    assert (finding["gpus"], finding["victims"]) == ([first], [victim])
    assert finding["pids"] == [node.inspect(offender)["State"]["Pid"]]
    assert finding["cause"] == "toolkit-ignores-swarm"

    status = agent.status()
    assert answers(status, victim) == ([first], [first, second], [first])
    assert answers(status, offender) == ([second], [first, second], [first])
    assert agent.codes() == ["over-exposed", "over-exposed", "wrong-gpu"]
    snapshot = agent.run("snapshot").stdout
    assert "hunter2" not in snapshot + json.dumps([status, agent.logged()])

    node.docker("service", "rm", "train")
    agent.wait_for("finding_resolved", count=3)
    assert len(agent.logged("finding_opened")) == 3


@pytest.mark.main
def test_a_healthy_node_raises_nothing_through_churn(boot):
    node = boot(3, toolkit="1.19.0")
    agent = swarm_with_agent(node)
    agent.start(verify={"resync": "100ms"})
    node.run("cp", "/bin/sleep", "/run/Xorg")
    xorg = node.popen("/run/Xorg", "600")
    wait_for(lambda: node.run("pgrep", "Xorg", check=False).stdout, "Xorg to start")
    node.driver.add_process(0, int(node.run("pgrep", "Xorg").stdout), "graphics")
    node.run_container("--name=exporter")
    node.create_service("train", replicas=2, args=["--update-monitor=100ms"])
    for task in node.tasks("train"):
        uuid = node.compute(task)
        assert answers(agent.status(), task) == ([uuid], [uuid], [uuid])

    task = node.tasks("train")[0]
    node.docker("pause", task)
    assert agent.status()["verdict"] == "ok"
    node.docker("unpause", task)
    churn = f"for i in 1 2 3 4 5 6; do docker pause {task}; docker unpause {task}; done"
    node.run("sh", "-c", f"{churn}; for i in 1 2 3; do docker run --rm cuda true; done")
    node.docker("kill", task)
    wait_for(lambda: len(set(node.tasks("train")) - {task}) == 2, "the replacement")
    before = set(node.tasks("train"))
    node.docker("service", "update", "--detach", "--force", "train")
    wait_for(lambda: len(set(node.tasks("train")) - before) == 2, "the update")
    node.docker("service", "rm", "train")
    wait_for(lambda: not node.tasks("train"), "the tasks to end")
    assert agent.settle() == []
    assert xorg.poll() is None


@pytest.mark.main
def test_swarms_double_booking_is_caught_on_the_worker(boot):
    manager, worker = boot(0), boot(4, toolkit="1.19.0")
    worker.advertise()
    form_swarm(manager, worker)
    agent = Agent(worker)
    agent.start()
    (earlier,), (later,) = map(worker.tasks, double_book(manager, worker))
    finding = agent.wait_for("finding_opened", code="double-booked")
    assert (finding["container"], finding["gpus"]) == (later, worker.assigned(earlier))
    assert agent.codes() == ["double-booked"]


@BOTH_NODES
def test_revoked_access_is_caught_by_the_sweep(boot, old):
    node = boot(toolkit="1.19.0", old=old)
    agent = swarm_with_agent(node)
    agent.start()
    node.create_service("train")
    (task,) = node.tasks("train")
    assert agent.status()["verdict"] == "ok"
    node.revoke(task)
    finding = agent.wait_for("finding_opened", code="unreachable", container=task)
    assert (finding["gpus"], finding["cause"]) == (node.assigned(task), "access-revoked")
    assert node.reachable(task) == set()


def test_plain_containers_and_host_processes_under_cgroupfs_on_v2(boot):
    node = boot(toolkit="1.19.0")
    node.edit_daemon_json(exec_opts=["native.cgroupdriver=cgroupfs"], cgroup_parent="/jobs")
    agent = swarm_with_agent(node)
    node.create_service("train")
    impostor = ("--label=com.docker.swarm.service.name=train", "--label=com.docker.swarm.task.id=x")
    plain = node.run_container("--user=1000", *impostor)
    node.compute(plain, gpu=0, kind="graphics")
    node.driver.add_process(1, 1)
    found = {(f["container"], f["service"], f["severity"]) for f in agent.status()["findings"]}
    assert found == {(plain, "", "critical"), ("", "", "warning")}
    agent.configure(verify={"unreserved": "allow", "exempt": [{"label": "*.task.id=x"}]})
    assert agent.codes() == []


def test_a_count_is_an_invalid_assignment(node):
    node.advertise([2])
    node.init_swarm()
    node.create_service("train")
    assert Agent(node).codes() == ["invalid-assignment"]


def test_what_cannot_be_seen_is_unknown(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.create_service("train")
    without_root = agent.run("status", user="nobody", check=False)
    assert (without_root.returncode, "sudo" in without_root.stdout) == (3, True)

    hidden = ("systemd-run", "--quiet", "--pipe", "--property=PrivateDevices=yes")
    result = node.run(*hidden, "swarm-gpu-agent", "status", "--json", check=False)
    assert result.returncode == 3
    assert answers(json.loads(result.stdout), node.tasks("train")[0])[1] is None


def test_a_chroot_and_a_pause_are_neither_false_alarms_nor_hiding_places(node):
    agent = swarm_with_agent(node)
    jail = "mkdir /jail; cp /bin/busybox /jail/sleep; exec chroot /jail /sleep 600"
    jailed = node.docker("run", "--detach", "plain", "sh", "-c", jail)
    root = f"/proc/{node.inspect(jailed)['State']['Pid']}/root"
    wait_for(lambda: node.run("ls", root).stdout == "sleep\n", "the chroot")
    assert agent.codes() == []
    node.create_service("train")
    node.docker("pause", *node.tasks("train"))
    assert agent.codes() == ["evidence-missing"]
