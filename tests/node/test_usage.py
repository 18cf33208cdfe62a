"""GPU accounting under a real Swarm, as an operator sees it."""

import json

from rig.agent import swarm_with_agent
from rig.product import COMMAND
from rig.wait import wait_for

STATE = "/var/lib/swarm-gpu-agent"
OF_ANA = ("--container-label=owner=ana", "--container-label=com.docker.stack.namespace=ml")


def ask(agent, *arguments):
    return json.loads(agent.run(*arguments, "--json").stdout)


def test_holds_idleness_and_hours_over_a_crash(boot):
    node = boot(gpus=3, toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.run("mkdir", "--parents", STATE)
    node.run("chmod", "700", STATE)
    node.run("useradd", "--groups=docker", "ada")
    agent.start(usage={"idle_after": "1s"})
    node.create_service("waits", args=["--container-label=swarm-gpu-agent.idle=ok"])
    node.create_service("train", gpus=2, args=OF_ANA)
    (task,) = node.tasks("train")
    pid = node.inspect(task)["State"]["Pid"]
    busy, spare = node.assigned(task)
    node.compute(task, gpu=busy)
    node.driver.set_work(pid, 90)

    def idle_findings():
        return agent.logged("finding_opened", code="idle-reservation")

    def hours_by_gpu():
        return {row["name"]: row["busy_hours"] for row in ask(agent, "usage", "--by=gpu")["rows"]}

    assert "Its owner is ana." in wait_for(idle_findings, "idleness")[0]["message"]
    wait_for(lambda: hours_by_gpu().get(busy), "busy time in the database")
    assert hours_by_gpu()[spare] == 0

    agent.signal("KILL")
    agent.process.wait()
    agent.start()
    again = agent.wait_for("finding_opened", count=2, code="idle-reservation")
    assert (again["gpus"], agent.logged("finding_resolved")) == ([spare], [])
    node.docker("service", "rm", "train")
    agent.wait_for("gpu_released", count=2, service="train")
    agent.stop()
    node.run("systemctl", "stop", "docker.socket", "docker.service")

    history = ask(agent, "history")
    holds = [(h["name"], h["stack"], h["owner"], h["end"] is None) for h in history["holds"]]
    assert holds == [("waits.1", "", "", True), *[("train.1", "ml", "ana", False)] * 2]
    assert len(agent.logged("gpu_assigned")) == 3
    assert {e["service"] for e in history["events"] if e["code"] == "idle-reservation"} == {"train"}
    last = history["holds"][-1]
    then = ask(agent, "history", f"--at={last['end'][:-5]}Z", f"--gpu={last['index']}")
    assert then["holds"] == [last]
    rows = {row["name"]: row for row in ask(agent, "usage", "--by=owner", "--since=1h")["rows"]}
    held = sum(hold["held_hours"] for hold in history["holds"][1:])
    assert abs(rows["ana"]["held_hours"] - held) < 1e-5
    assert 0 < rows["ana"]["busy_hours"] <= held / 2
    assert agent.run("usage", "--by=stack", "--csv").stdout.splitlines()[1].startswith('"ml",0.0')
    for command in ("history", "usage"):
        screen = node.run("runuser", "--user=ada", "--", COMMAND, command).stdout
        assert ("train" in screen, max(map(len, screen.splitlines())) <= 100) == (True, True)


def test_a_full_disk_is_reported_and_loses_nothing(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.run("sh", "-c", f"mkdir -p {STATE} && mount -t tmpfs -o size=1m tmpfs {STATE}")
    agent.start()
    wait_for(lambda: ask(agent, "history")["events"], "the first write")
    node.run("sh", "-c", f"cat /dev/zero >{STATE}/filler", check=False)
    node.create_service("train")
    agent.wait_for("gpu_assigned", service="train")
    assert "full" in agent.wait_for("finding_opened", code="books-failing")["message"]
    assert ask(agent, "history")["holds"] == []

    node.run("rm", f"{STATE}/filler")
    agent.wait_for("finding_resolved", code="books-failing")
    assert [hold["name"] for hold in ask(agent, "history")["holds"]] == ["train.1"]
