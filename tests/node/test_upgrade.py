"""From each earlier release to this one, and back, with jobs running."""

import json
import shutil

import pytest

from rig.agent import CONFIG, QUICK, UNIT, Agent
from rig.product import COMMAND, VENV, dropped_wheels, earlier_wheel
from rig.prometheus import run_webhook
from rig.rootfs import debian_tree
from rig.wait import wait_for
from tests.node.test_gate import WRAPPER, reach, refusal

FIRST_RELEASE, SECOND_RELEASE = "516a756", "018993e"
OLD = "/opt/earlier"
KMSG = "/var/kmsg"


def add_earlier_release(node, release):
    for wheel in (earlier_wheel(release), *dropped_wheels(debian_tree())):
        shutil.copy(wheel, node.path("/run"))
    script = f"""
        python3 -m venv --without-pip {OLD}
        cp -a {VENV}/lib {OLD}
        {OLD}/bin/python -m pip install -q --no-index --no-deps --force-reinstall /run/*.whl
    """
    node.run("sh", "-ec", script)


def switch_to(agent, venv):
    """As docs/install.md says."""
    node = agent.node
    node.run("ln", "-sf", f"{venv}/bin/{COMMAND}", "/usr/local/bin/")
    agent.run("install", "--json")
    assert node.read(f"/proc/{node.show(UNIT, 'MainPID')}/cmdline").startswith(f"{venv}/bin/")
    assert f"{venv}/bin/python" in node.read(WRAPPER)


@pytest.mark.parametrize("release", [FIRST_RELEASE, SECOND_RELEASE])
def test_an_upgrade_and_the_way_back_disturb_nothing(boot, tmp_path, release):
    node = boot(gpus=4, toolkit="1.19.0")
    uuids = [gpu.uuid for gpu in node.driver.gpus]
    node.advertise(uuids[:2])
    node.init_swarm()
    agent = Agent(node)
    add_earlier_release(node, release)
    # A real host has one boot id. That release takes a container's for another boot on systemd 252.
    node.run("umount", "/proc/sys/kernel/random/boot_id")
    node.write(KMSG, "")
    with run_webhook(node, tmp_path, 8000) as webhook:
        settings = {
            "gate": {"enabled": True},
            "gpus": {"lease": uuids[2:]},
            "paths": {"kernel_log": KMSG},
            "respond": {"action": "restart"},
            "alerts": {"webhooks": [{"url": webhook.url}], "group_wait": "0", "resolve_after": "0"},
        }
        node.write(CONFIG, json.dumps(settings | QUICK))  # with no key that came later
        switch_to(agent, OLD)
        node.create_service("train")
        jobs = [*node.tasks("train"), node.run_container("-eGPU_LEASE=1", "-eGPU_LEASE_NAME=x")]
        for job in jobs:
            node.compute(job)
        node.revoke(jobs[0])
        node.write(KMSG, "4,1,1,-;NVRM: Xid (PCI:0000:4e:00): 79, pid=1\n")
        alerts = sorted([f"unreachable:{jobs[0]}", f"gpu-fault:{uuids[3]}"])
        wait_for(lambda: webhook.findings("finding_opened") == alerts, "both alerts")
        node.write(KMSG, "")
        agent.run("pause")

        def situation():
            status = agent.status()
            found = sorted(f["key"] for f in status["findings"] if f["code"] != "start-failing")
            claims = {container["id"]: container["claim"] for container in status["containers"]}
            pids = [node.inspect(job)["State"]["Pid"] for job in jobs]
            dockerd = node.show("docker", "InvocationID"), node.read(node.daemon_json)
            return status["paused"], found, claims, pids, dockerd

        before = situation()
        assert before[:2] == (True, alerts)
        for venv in (VENV, OLD):
            switch_to(agent, venv)
            assert situation() == before
            assert "GPU 3 is faulty" in refusal(node, "-eGPU_LEASE=1")
            sharer = node.run_container("-eGPU_LEASE=1", "-eGPU_LEASE_NAME=x")
            assert reach(node, sharer) == [2]
            node.docker("rm", "--force", sharer)
            if venv == VENV:  # an alert whose code the first release does not know
                node.create_service("late", gpus=None, env={"GPU_LEASE": 1}, wait=False)
                wait_for(lambda: len(webhook.findings("finding_opened")) == 3, "start-failing")
                node.run("systemctl", "stop", UNIT)
                node.docker("service", "rm", "late")

        agent.run("resume")
        agent.run("reset", "faults")
        ended = alerts[:1] if release == FIRST_RELEASE else [alerts[0], "start-failing:late"]
        wait_for(lambda: webhook.findings("finding_resolved") == ended, "the old alerts to end")
        assert webhook.findings("finding_opened") == sorted([*alerts, "start-failing:late"])
    assert [entry for entry in agent.journal() if entry["level"] == "error"] == []
