"""`status` beside the daemon under its unit: who may ask, how fresh it is, and when it is not."""

import json

from rig.agent import CONFIG, UNIT, swarm_with_agent
from rig.product import COMMAND
from rig.terminal import Terminal
from rig.wait import wait_for

AS_MEMBER = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--groups=docker")
NEVER = {"interval": "1h", "resync": "1h"}


def start(agent):
    """It sweeps too seldom to know anything that it was not asked for."""
    agent.configure(verify=NEVER)
    agent.node.run("chmod", "600", CONFIG)
    agent.install_units()
    agent.node.run("systemctl", "start", UNIT)


def as_member(node):
    """This user cannot read the config, so any document is the daemon's."""
    result = node.run(*AS_MEMBER, COMMAND, "status", "--json", check=False)
    assert result.stderr == ""
    return json.loads(result.stdout)


def why_not_the_daemon(agent):
    result = agent.run("status", "--json", check=False)
    assert json.loads(result.stdout)["gpus"]
    return result.stderr


def test_status_asks_the_daemon_and_else_looks_for_itself(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    start(agent)
    assert [gpu["state"] for gpu in as_member(node)["gpus"]] == ["free", "free"]
    wait_for(lambda: not node.driver.clients(), "NVML to be closed again on an idle node")

    outsider = agent.run("status", user="nobody", check=False)
    assert (outsider.stdout, "only root and the docker group" in outsider.stderr) == ("", True)
    imports = agent.run("status", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert {"rich", "msgspec", "docker", "requests", "yaml"}.intersection(imports) == {"rich"}

    # Docker has no event for any of these changes.
    node.create_service("train", args=["--container-label=owner=ada"])
    (task,) = node.tasks("train")
    bystander = node.run_container("--runtime=runc", "--device-cgroup-rule=c 195:* rwm")
    as_member(node)
    uuid = node.compute(task)
    node.driver.set_work(node.inspect(task)["State"]["Pid"], 80)
    node.revoke(task)
    root = f"/proc/{node.inspect(bystander)['State']['Pid']}/root"
    node.run("mknod", f"{root}/dev/nvidia1", "c", "195", "1")
    status = as_member(node)
    rows = {row["id"]: row for row in status["containers"]}
    assert (rows[task]["used"], rows[task]["reachable"]) == ([uuid], [])
    assert (rows[task]["owner"], rows[task]["gpu_memory_bytes"]) == ("ada", 2**30)
    assert rows[bystander]["reachable"] == [node.driver.gpus[1].uuid]
    (gpu,) = (gpu for gpu in status["gpus"] if gpu["uuid"] == uuid)
    assert (gpu["state"], gpu["utilization"]) == ("held", 80)

    agent.configure(verify=NEVER, respond={"action": "dry-run"})
    assert "changed config" in why_not_the_daemon(agent)
    node.run("systemctl", "reload", UNIT)
    wait_for(lambda: not why_not_the_daemon(agent), "the reload")
    assert "dry-run" in str(as_member(node)["notes"])

    node.run("systemctl", "kill", "--kill-whom=main", "--signal=STOP", UNIT)
    assert "did not answer within 1s" in why_not_the_daemon(agent)
    node.run("systemctl", "kill", "--kill-whom=main", "--signal=CONT", UNIT)

    agent.run("pause")
    assert "is paused" in why_not_the_daemon(agent)
    wait_for(lambda: not node.driver.clients(), "NVML to stay closed")
    agent.run("resume")

    with Terminal(node.popen, COMMAND, "status", "--watch") as watch:
        watch.wait_for("from the daemon")
        node.run("systemctl", "stop", UNIT)
        assert "DRIFT" in watch.wait_for("no daemon runs")[0]
        node.run("systemctl", "start", UNIT)
        watch.wait_for("from the daemon")
        watch.type(b"\x03")
        assert (watch.exit_code(), watch.is_restored()) == (0, True)
    assert [entry for entry in agent.journal() if entry["level"] == "error"] == []
