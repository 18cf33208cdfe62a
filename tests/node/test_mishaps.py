"""Everyday mishaps that the daemon, its units and the cordons must outlast."""

import json

from rig.agent import CONFIG, UNIT, Agent
from rig.wait import wait_for
from tests.node.test_gate import INVENTORY, gate_on, reach, refusal, screen

STATE, RUN = "/var/lib/swarm-gpu-agent", "/run/swarm-gpu-agent"
LEASING = {"gpus": {"lease": "all"}}


def test_a_typo_and_a_reboot_leave_the_last_good_config_in_force(node):
    agent = gate_on(Agent(node), **LEASING)
    agent.run("install")
    job = node.run_container("--restart=always", "-eGPU_LEASE=1")
    good = node.read(CONFIG)
    node.write(CONFIG, good.replace("enabled", "enabeld"))
    node.reboot()
    assert len(reach(node, job)) == 1
    wait_for(lambda: node.show(UNIT, "ActiveState") == "active", "the daemon to start")
    assert (agent.codes(), "Did you mean enabled?" in screen(agent)) == (["config-invalid"], True)
    wait_for(lambda: "config_rejected" in str(agent.journal()), "the daemon's log")
    sync_log = node.run("journalctl", "--boot", "--unit=swarm-gpu-agent-sync.service").stdout
    assert "Going on with the last good config" in sync_log
    assert "last good config" in agent.run("cordon", "1").stderr
    for command in (["sync"], ["install"], ["config", "check"]):
        assert agent.run(*command, check=False).returncode == 78

    node.run("systemctl", "stop", UNIT)
    assert agent.codes() == ["config-invalid"]
    node.write(CONFIG, good)
    assert agent.codes() == []


def test_a_local_user_can_neither_hold_up_the_agent_nor_read_its_alerts(node):
    agent = gate_on(Agent(node), **LEASING)
    private = [f"{STATE}/{name}.json" for name in ("alerts", "outbox")]
    for path in private:  # as an earlier release left them
        node.write(path, '{"version": 1}')
        node.run("chmod", "644", path)
    agent.start()
    for path in (*private, f"{STATE}/last-good-config.json"):
        assert "Permission denied" in node.run("cat", path, user="nobody", check=False).stderr

    folders = (STATE, RUN, "/etc/docker", "/usr/local/lib/swarm-gpu-agent")
    for folder in folders:
        node.popen("flock", folder, "sleep", "600", user="nobody")
        is_free = ("flock", "--nonblock", folder, "true")
        wait_for(lambda ask=is_free: node.run(*ask, check=False).returncode, "the user's lock")
    agent.run("cordon", "0")
    gate_on(agent, verify={"unreserved": "deny"}, advertise={"labels": True}, **LEASING)
    assert reach(node, node.run_container()) == []


def fill(node, folder):
    """Puts the folder's files on a small disk of their own, and fills that."""
    script = f"""
        mkdir /run/kept && cp -a {folder}/. /run/kept && mount -t tmpfs -o size=1m tmpfs {folder}
        cp -a /run/kept/. {folder} && rm -r /run/kept; cat /dev/zero >{folder}/filler; true
    """
    node.run("sh", "-c", script)


def test_cordons_pauses_and_the_inventory_hold_on_a_full_disk(boot):
    node = boot(3)
    agent = gate_on(Agent(node), **LEASING)
    for folder in (STATE, RUN):
        fill(node, folder)
    agent.start()
    assert "holds only until a reboot" in agent.run("cordon", "0").stderr
    node.driver.lose(1)
    wait_for(lambda: agent.status() and '"faulty": true' in node.read(INVENTORY), "the inventory")
    assert "GPU 0 is cordoned; GPU 1 is faulty" in refusal(node, "-eGPU_LEASE=2")
    assert "holds only until a reboot" in agent.run("pause").stderr
    assert (agent.status()["paused"], "cordons.json cannot be" in screen(agent)) == (True, True)

    node.run("rm", f"{STATE}/filler")
    wait_for(lambda: not list(node.path(RUN).glob("unsaved-*")), "the daemon to save them")
    assert node.driver.gpus[0].uuid in node.read(f"{STATE}/cordons.json")


def test_cordons_outlast_a_change_of_the_state_folder(node):
    agent = gate_on(Agent(node), **LEASING)
    agent.start()
    agent.configure(gate={"enabled": True}, paths={"state": "/srv/state"}, **LEASING)
    agent.run("cordon", "0")  # where the running daemon looks
    agent.stop()
    assert "cordons there would lapse" in agent.run("sync", check=False).stderr
    agent.start()
    assert agent.codes() == ["config-invalid"]
    assert "GPU 0 is cordoned" in refusal(node, "-eGPU_LEASE=2")

    agent.stop()
    node.run("cp", "-a", STATE, "/srv/state")
    agent.start()
    assert (agent.codes(), "/srv/state" in node.read(INVENTORY)) == ([], True)
    assert "GPU 0 is cordoned" in refusal(node, "-eGPU_LEASE=2")


def test_a_lost_gpu_that_is_cordoned_is_a_known_state_and_its_lease_takes_nobody_in(node):
    agent = gate_on(Agent(node), **LEASING)
    agent.start()
    shared = ("-eGPU_LEASE=1", "-eGPU_LEASE_NAME=team")
    (index,) = reach(node, node.run_container(*shared))
    node.driver.lose(index)
    agent.wait_for("finding_opened", key="evidence-missing:nvml")
    wait_for(lambda: '"faulty": true' in node.read(INVENTORY), "the inventory")
    assert f"has GPU {index}, which is faulty" in refusal(node, *shared)

    agent.run("cordon", str(index))
    agent.wait_for("finding_resolved", key="evidence-missing:nvml")
    status = json.loads(agent.run("status", "--json").stdout)
    assert (status["verdict"], status["evidence"]) == ("ok", "all-but-lost-gpus")
