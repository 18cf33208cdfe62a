"""Whose reach and whose use it is. A mistake here would cost an innocent job its life."""

import json
import shlex

from rig.agent import UNIT, Agent, swarm_with_agent
from rig.engine import KIND
from rig.pids import process_in
from rig.toolkit import SWARM_RESOURCE
from rig.wait import wait_for
from tests.node.test_verify import BOTH_NODES, answers

RESTART = {"action": "restart", "grace": "100ms"}
MAKE_JAIL = "mkdir /jail; cp /bin/busybox /jail/sleep"
JAILS = {
    "empty /dev": "mkdir /jail/dev; sleep 600 & exec chroot /jail /sleep 601",
    "no /dev": "sleep 600 & exec chroot /jail /sleep 601",
    "nobody outside": "mkdir /jail/dev; exec chroot /jail /sleep 601",
    "own mounts": "sleep 600 & exec unshare -m sh -c 'mount -t tmpfs x /dev; exec sleep 601'",
}


def main_pid(node, container):
    return node.inspect(container)["State"]["Pid"]


def pid_of(node, command):
    def find():
        return node.run("pgrep", "--full", f"^{command}$", check=False).stdout

    return int(wait_for(find, command))


@BOTH_NODES
def test_reach_is_the_containers_whatever_root_its_first_process_has(boot, old):
    node = boot(len(JAILS), toolkit="1.19.0", old=old)
    node.advertise()
    agent, jailed = Agent(node), {}
    for gpu, (name, script) in zip(node.driver.gpus, JAILS.items(), strict=True):
        flags = ("--detach", "--cap-add=SYS_ADMIN", f"--env={SWARM_RESOURCE}={gpu.uuid}")
        script = f"{MAKE_JAIL}; {script}"
        jailed[name] = node.docker("run", *flags, "plain", "sh", "-c", script), gpu.uuid
    wait_for(lambda: node.run("pgrep", "-cf", "^/?sleep 601", check=False).stdout == "4\n", "jails")

    status = agent.status()
    for name, (container, uuid) in jailed.items():
        assert answers(status, container)[1] == [uuid], name
    assert status["findings"] == []

    container, uuid = jailed["empty /dev"]
    assert node.reachable(container) == {uuid}
    node.revoke(container)
    (finding,) = agent.status()["findings"]
    assert (finding["container"], finding["cause"]) == (container, "access-revoked")


def test_the_outer_hosts_pids_make_use_unknown(boot):
    """A test node is a PID namespace, as a system container is."""
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.create_service("train", replicas=2)
    first, second = (gpu.uuid for gpu in node.driver.gpus)
    tasks = sorted(node.tasks("train"), key=lambda task: node.assigned(task) != [first])
    agent.start(respond=RESTART)

    absent, of_second, of_systemd = 2**22 - 1, main_pid(node, tasks[1]), 1
    variants = [
        ({0: absent, 1: of_systemd}, f"PID {absent}, which does not exist"),
        ({0: of_second, 1: of_systemd}, f"PID {of_second} on GPU 0, whose device"),
    ]
    for count, (pids, sign) in enumerate(variants, start=1):
        for gpu, pid in pids.items():
            node.driver.add_process(gpu, pid, linger=True)
        assert sign in agent.wait_for("finding_opened", count, code="evidence-missing")["message"]
        status = agent.status()
        assert [finding["code"] for finding in status["findings"]] == ["evidence-missing"]
        assert answers(status, tasks[1]) == ([second], [second], None)
        node.driver.clear_processes()
        agent.wait_for("finding_resolved", count, code="evidence-missing")
    assert {finding["code"] for finding in agent.settle()} == {"evidence-missing"}
    assert set(node.tasks("train")) == set(tasks)
    agent.stop()

    node.set_toolkit("1.18.1")  # which gives a CUDA image every GPU
    stray = node.run_container(f"--env={SWARM_RESOURCE}={second}")
    node.compute(stray, 0)
    assert "wrong-gpu" in agent.codes()
    node.revoke(stray)
    assert "wrong-gpu" in agent.codes()


@BOTH_NODES
def test_an_exec_is_told_from_the_job(boot, old):
    node = boot(old=old)
    agent, uuid = Agent(node), node.driver.gpus[0].uuid
    job = "sleep 700 & setsid sleep 701 & (sleep 702 >/dev/null 2>&1 &); wait"
    health = ("--health-cmd=exec sleep 800", "--health-interval=100ms", "--health-timeout=10m")
    task = node.docker(
        "run", "--detach", f"--env={SWARM_RESOURCE}={uuid}", *health, "cuda", "sh", "-c", job
    )
    for script in ("exec sleep 801", "sleep 802; :", "sleep 803 &", "(setsid sleep 804 &)"):
        node.docker("exec", "--detach", task, "sh", "-c", script)
    own = [main_pid(node, task), *(pid_of(node, f"sleep {n}") for n in range(700, 703))]
    execs = [pid_of(node, f"sleep {n}") for n in range(800, 805)]

    def wrong_gpu():
        (finding,) = (each for each in agent.status()["findings"] if each["code"] == "wrong-gpu")
        return finding

    for pid in execs:
        node.compute(task, 1, pid=pid)
    finding = wrong_gpu()
    assert ("from an exec" in finding["message"], set(finding["pids"])) == (True, set(execs))
    for pid in own:
        node.compute(task, 1, pid=pid)
    assert "exec" not in wrong_gpu()["message"]
    assert by_exec(agent) == set(execs)
    if not old:
        with process_in(node, task) as outsider:
            node.compute(task, 1, pid=outsider)
            assert by_exec(agent) == set(execs)


def test_under_its_unit_the_daemon_kills_neither_for_an_exec_nor_for_a_jail(boot):
    node = boot(3, toolkit="1.19.0")
    node.set_toolkit("1.19.0", swarm_resource=f"{SWARM_RESOURCE},EXTRA")
    agent = swarm_with_agent(node)
    agent.configure(respond=RESTART)
    agent.install_units()
    node.run("systemctl", "start", UNIT)
    create = ("service", "create", "--detach", "--no-resolve-image", "--name=jailed")
    script = f"{MAKE_JAIL}; {JAILS['empty /dev']}"
    node.docker(*create, f"--generic-resource={KIND}=1", "plain", "sh", "-c", script)
    pid_of(node, "/sleep 601")
    node.create_service("train", env={"EXTRA": node.driver.gpus[2].uuid}, args=["--user=1000"])
    tasks = (task,) = node.tasks("train")
    node.docker("exec", "--detach", task, "sh", "-c", "(setsid sleep 800 &)")
    node.compute(task, 2, pid=pid_of(node, "sleep 800"))

    def logged(event):
        return [entry for entry in agent.journal() if entry["event"] == event]

    (held,) = wait_for(lambda: logged("restart_withheld"), "a decision")
    assert (held["rule"], node.tasks("train")) == ("exec", tasks)
    assert {entry["service"] for entry in logged("finding_opened")} == {"train"}


def by_exec(agent):
    return {
        use["pid"] for use in json.loads(agent.run("snapshot").stdout)["uses"] if use["by_exec"]
    }


def test_a_service_that_follows_the_advice_gets_a_gpu(boot):
    node = boot(toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.create_service("web", gpus=None, args=["--update-monitor=100ms"])
    (before,) = node.tasks("web")
    node.compute(before)
    (finding,) = agent.status()["findings"]
    node.run(*shlex.split(finding["fix"].split("`")[1]), "--detach")
    (after,) = wait_for(lambda: set(node.tasks("web")) - {before}, "the new task")
    node.compute(after)
    assert (len(node.assigned(after)), agent.codes()) == (1, [])
