"""Stock hosts with no config and no token, on which `install` is the whole set-up."""

import json
import os
import re
import signal
import subprocess

import pytest

from rig.agent import CONFIG, UNIT, Agent
from rig.cluster import form_cluster
from rig.jobs import Jobs
from rig.product import COMMAND, VENV
from rig.stock import MEMBER, as_member, install, make_stock, wait_until_heard, without_nvidia
from rig.wait import wait_for
from tests.node.test_gate import WRAPPER

READY = "This node is ready."
PLUGIN = "/usr/local/lib/docker/cli-plugins/docker-gpu"


def default_runtime(node):
    return node.docker("info", "--format={{.DefaultRuntime}}")


def each_has_its_own_gpu(node, service):
    reach = [node.reachable(task) for task in node.tasks(service)]
    return {len(gpus) for gpus in reach} == {1} and len(set.union(*reach)) == len(reach)


def owners_on(node):
    return {
        hold["owner"] for hold in json.loads(Agent(node).run("history", "--json").stdout)["holds"]
    }


def owners_charged(manager):
    usage = json.loads(as_member(manager, "usage", "--by=owner", "--json").stdout)
    return [row["name"] for row in usage["rows"]]


@pytest.mark.main
def test_install_on_each_node_is_the_whole_set_up(boot):
    manager = without_nvidia(boot(gpus=0))
    early, late = make_stock(boot()), make_stock(boot())
    assert install(early).endswith("The agent follows once it joins a swarm.")
    form_cluster([manager], [early, late])
    assert install(late) == f"{READY} Its GPUs are protected by the gate."
    assert install(manager) == READY
    wait_until_heard(manager, manager, early, late)

    manager.create_service("train", replicas=4, args=["--label=owner=ana"])
    assert [each_has_its_own_gpu(node, "train") for node in (early, late)] == [True, True]
    assert early.reachable(early.run_container()) == set()  # a CUDA image, as under runc
    screen = as_member(manager, "ls", check=True).stdout
    print(screen)
    assert screen.startswith("Swarm: OK   4 GPUs on 2 nodes, 0 free"), screen
    doctor = json.loads(as_member(manager, "doctor", "--json", check=True).stdout)
    facts = {n["hostname"]: (n["version"], n["gate"], n["toolkit"]) for n in doctor["nodes"]}
    release = Agent(late).run("--version").stdout.split()[-1]
    assert (facts[late.name], facts[manager.name]) == (
        (release, True, "1.18.1"),
        (release, False, None),
    )
    for node in (early, late):
        wait_for(lambda node=node: owners_on(node) == {"ana"}, "the service's owner")
    manager.docker("service", "rm", "train")
    wait_for(lambda: owners_charged(manager) == ["ana"], "the hours, all of them hers")
    late.run("useradd", "--groups=docker", MEMBER)
    assert "ana" in late.run("runuser", f"--user={MEMBER}", "--", COMMAND, "history").stdout
    outsider = late.run("runuser", "--user=nobody", "--", COMMAND, "usage", check=False)
    assert (outsider.returncode, "in the docker group" in outsider.stderr) == (3, True)

    said = as_member(manager, "cordon", late.name, "0", "--reason=fan", check=True).stdout
    assert said.startswith(f"{late.name}: Cordoned GPU 0")
    (cordon,) = Agent(late).status()["cordons"]
    assert (cordon["reason"], cordon["by"]) == ("fan", f"{MEMBER}@{manager.name}")
    jobs = Jobs(manager, early, late)
    jobs.submit(10)
    assert (late, 0) not in jobs.finish()
    wait_for(lambda: "gpu-withheld" in manager.docker("service", "ls"), "a placeholder")
    assert f"fan (by {MEMBER}@" in as_member(manager, "history", "--json", check=True).stdout
    mistake = as_member(manager, "cordon", late.name, "7")
    assert (mistake.returncode, "No GPU here is known as '7'" in mistake.stderr) == (1, True)
    assert "Uncordoned GPU 0" in as_member(manager, "uncordon", late.name, "0", check=True).stdout

    late.set_toolkit("1.17.9")
    done = as_member(manager, "doctor")
    print(done.stdout)
    assert (done.returncode, "reload-revokes-access" in done.stdout) == (1, True)
    for node in (manager, early, late):
        assert [entry for entry in Agent(node).journal() if entry["level"] == "error"] == []


def test_a_busy_node_is_left_one_command_and_keeps_its_containers(boot):
    node = make_stock(boot())
    node.init_swarm()
    agent, web = Agent(node), node.run_container(image="plain")
    started = node.show("docker", "InvocationID")
    rehearsed, done = (agent.run("install", *flags).stdout for flags in (["--dry-run"], []))
    assert re.findall(r"(?m)^Would (.*)\.$", rehearsed) == re.findall(r"(?m)^-> (.*)", done)
    assert done.endswith("One command is left: `swarm-gpu-agent install --restart-docker`\n")
    assert (node.show("docker", "InvocationID"), node.docker("ps", "-q")) == (started, web[:12])
    assert install(node, "--restart-docker").startswith(READY)

    a_pasted_snippet_is_taken_and_a_bad_one_fails_the_reload(node)
    a_broken_python_stops_no_task_whose_gpu_is_free(agent)
    a_hangup_leaves_the_daemon_running(node)

    install(node, "--watch-only")
    assert (default_runtime(node), "wait: 5m" in node.read(CONFIG)) == ("runc", True)
    agent.run("uninstall")
    assert not node.path(PLUGIN).exists()


def a_pasted_snippet_is_taken_and_a_bad_one_fails_the_reload(node):
    good = node.read(CONFIG) + "gate:\n  wait: 5m\n"
    node.write(CONFIG, good + "verfy: {}\n")
    assert node.run("systemctl", "reload", UNIT, check=False).returncode == 1
    wait_for(lambda: "Did you mean verify" in str(Agent(node).journal()), "the cause")
    node.write(CONFIG, good)
    assert node.run("systemctl", "reload", UNIT).stderr == ""  # and so urges no daemon-reload
    wait_for(lambda: "config_reloaded" in str(Agent(node).journal()), "the reload")


def a_broken_python_stops_no_task_whose_gpu_is_free(agent):
    node = agent.node
    (main,) = node.run("sh", "-c", f"ls {VENV}/lib/*/*/agent/gate/main.py").stdout.split()
    wait_for(lambda: node.run("docker", "node", "ls", check=False).returncode == 0, "the swarm")
    source = node.read(main)
    node.write(main, source + "\nimport something_that_an_upgrade_removed\n")
    node.create_service("train", replicas=2)
    assert each_has_its_own_gpu(node, "train")
    assert agent.codes() == ["gate-failing"]
    assert "Python failed" in node.run("journalctl", "--identifier=swarm-gpu-gate").stdout
    node.write(main, source)
    agent.run("doctor", "--try")
    assert agent.codes() == []
    node.docker("service", "rm", "train")


def a_hangup_leaves_the_daemon_running(node):
    node.run("touch", CONFIG)  # so that the daemon is outdated
    with node.popen(COMMAND, "install", stdout=subprocess.PIPE) as process:
        assert "stop the outdated daemon" in process.stdout.readline()
        process.stdout.close()
        os.killpg(process.pid, signal.SIGHUP)
    assert node.show(UNIT, "ActiveState") == "active"


def test_where_the_gate_cannot_go_status_says_why_and_no_default_changes(boot):
    node = make_stock(boot(toolkit="1.19.0"), "1.19.0")
    agent = Agent(node)
    agent.node.write(CONFIG, "advertise: {write: false}\n")
    before = node.read(node.daemon_json)
    assert install(node).endswith("one command is left: `swarm-gpu-agent install`")
    (line,) = (note for note in agent.status()["notes"] if note.startswith("The gate is off"))
    assert "another tool owns" in line
    assert (node.read(node.daemon_json), node.path(WRAPPER).exists()) == (before, False)

    # As a user who may not read the config.
    node.run("chmod", "600", CONFIG)
    node.init_swarm()
    node.run("systemctl", "stop", UNIT)
    assert f"may not read {CONFIG}" in " ".join(as_member(node, "ls").stdout.split())
