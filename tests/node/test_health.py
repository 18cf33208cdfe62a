"""Faulty GPUs. The node has no kernel log of its own, so a file stands in for it."""

from rig.agent import UNIT, Agent, swarm_with_agent
from rig.wait import wait_for

KMSG = "/run/kmsg"


def log_xid(node, sequence, code):
    with node.path(KMSG).open("a") as log:
        log.write(f"4,{sequence},1000,-;NVRM: Xid (PCI:0000:18:00): {code}, pid=1\n")


def test_a_lost_gpu_is_named_until_it_answers_again(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.create_service("train")
    agent.start()
    node.driver.lose(0, code=999)
    fault = agent.wait_for("finding_opened", code="gpu-fault")
    assert (fault["gpus"], fault["victims"]) == ([node.driver.gpus[0].uuid], node.tasks("train"))
    assert agent.status()["findings"][0]["gpus"] == fault["gpus"]
    node.driver.heal()
    agent.wait_for("finding_resolved", code="gpu-fault")


def test_an_xid_outlasts_the_daemon_and_the_log_until_it_is_cleared(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    log_xid(node, 1, 13)
    agent.start(paths={"kernel_log": KMSG})
    assert agent.codes() == []
    log_xid(node, 2, 79)
    assert "GPU 0 logged Xid 79" in agent.wait_for("finding_opened", code="gpu-fault")["message"]
    agent.stop()
    node.write(KMSG, "")
    agent.start()
    agent.wait_for("finding_opened", count=2, code="gpu-fault")

    assert agent.run("reset", "faults", "1").stdout == "There was no fault to clear.\n"
    assert "Cleared Xid 79" in agent.run("reset", "faults", "0").stdout
    agent.wait_for("finding_resolved", code="gpu-fault")
    log_xid(node, 3, 79)
    agent.wait_for("finding_opened", count=3, code="gpu-fault")


def test_a_card_that_fails_its_probe_after_a_reboot_is_a_lasting_fault(boot):
    node = boot(toolkit="1.19.0")
    agent, log = Agent(node), "/var/kmsg"
    kept, failing = node.driver.gpus
    node.write(log, "")
    agent.configure(paths={"kernel_log": log})
    agent.run("install")
    wait_for(node.path("/var/lib/swarm-gpu-agent/cards.json").exists, "the cards to be noted")
    node.run("systemctl", "stop", UNIT)
    node.write(log, "4,7,1,-;nvidia: probe of 0000:2a:00.0 failed with error -1\n")
    node.reboot(gpus=[kept])

    wait_for(lambda: node.show(UNIT, "StatusText") == "critical, 1 open findings", "the daemon")
    assert failing.uuid not in node.read(node.daemon_json)
    said = node.run("journalctl", "--unit=swarm-gpu-agent-sync", "--output=cat").stdout
    assert f"({failing.uuid[:12]}) failed its probe" in said
    node.write(log, "")
    (fault,) = agent.status()["findings"]
    assert (fault["code"], fault["gpus"]) == ("gpu-fault", [failing.uuid])
    assert "Cleared the failed probe" in agent.run("reset", "faults", "0000:2a:00.0").stdout
    assert agent.codes() == []
