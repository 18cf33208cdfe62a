"""`doctor --try` on real nodes: what it finds, whom it spares, and what it leaves."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from agent.allocation.trial import LABEL
from rig import health
from rig.agent import Agent, swarm_with_agent
from rig.driver import make_gpus, split, under_wsl
from rig.product import COMMAND
from rig.wait import wait_for
from tests.node.test_gate import INVENTORY, gate_on

RUNTIME = "/usr/bin/nvidia-container-runtime"
HOOK, HOLD, HELD = "/run/hook", "/run/hold", "/run/held"
# As the real runtime does, it adds a hook for runc to run. It can also hold up a trial's start.
WRAPPER = f"""#!/usr/bin/python3 -IS
import json, os, sys, time
if "create" in sys.argv:
    path = sys.argv[sys.argv.index("--bundle") + 1] + "/config.json"
    spec = json.load(open(path))
    if "trial" in spec["process"]["args"][0]:
        hook = {{"path": open("{HOOK}").read(), "env": ["PATH=/usr/sbin:/usr/bin"]}}
        spec.setdefault("hooks", {{}})["createContainer"] = [hook]
        json.dump(spec, open(path, "w"))
        while os.path.exists("{HOLD}"):
            open("{HELD}", "w").close()
            time.sleep(0.02)
os.execv("/usr/bin/whole-runtime", sys.argv)
"""
# What the toolkit's hook does in the container's root, where runc runs it.
LDCONFIG = """#!/bin/sh -e
test -d swarm-gpu-agent-trial
chroot . /sbin/ldconfig -f /etc/ld.so.conf -C /etc/ld.so.cache
test -s etc/ld.so.cache
"""


def wrap_runtime(node):
    node.run("cp", RUNTIME, "/usr/bin/whole-runtime")
    node.write(RUNTIME, WRAPPER)
    node.write("/usr/bin/update-ldcache", LDCONFIG)
    node.run("chmod", "+x", "/usr/bin/update-ldcache")
    node.write(HOOK, "/usr/bin/update-ldcache")


def left(node):
    """The containers, and the images."""
    listings = (("ps", "--all"), ("images", "--all"))
    return [len(node.docker(*each, "-q", f"--filter=label={LABEL}").split()) for each in listings]


def tried(agent, *flags, **options):
    """Each fault's message by its code, and the notes of the trials that passed."""
    result = agent.run("doctor", "--try", "--json", *flags, check=False, **options)
    assert result.stdout, result.stderr
    document = json.loads(result.stdout)
    assert result.returncode == {"ok": 0, "faults": 1, "unknown": 3}[document["verdict"]]
    faults = {each["code"]: f"{each['message']} {each['fix']}" for each in document["findings"]}
    return faults, [note for note in document["notes"] if note.startswith("A trial passed")]


def passes(agent, *flags):
    faults, notes = tried(agent, *flags)
    assert "trial" not in str(faults)
    assert all(note.endswith("CUDA started in it.") for note in notes)
    assert left(agent.node) == [0, 0]
    return notes


def fails(agent):
    """The message and the fix of the one failure."""
    faults, notes = tried(agent)
    assert (notes, left(agent.node)) == ([], [0, 0])
    return faults["trial-failed"]


def probes(node):
    return node.run("pgrep", "-f", "cuda_probe.py init", check=False).stdout.split()


@contextmanager
def held_trial(node):
    """A doctor whose container stands between the gate and runc until the block ends."""
    node.write(HOLD, "")
    # Under nohup, the signals that the test sends would be ignored.
    command = ("env", "--default-signal", COMMAND, "doctor", "--try")
    doctor = node.popen(*command, stdout=subprocess.PIPE)
    wait_for(node.path(HELD).exists, "the trial to reach the runtime")
    yield doctor
    node.run("rm", HOLD)


def ended(node, doctor):
    said = " ".join(doctor.communicate(timeout=60)[0].split())
    node.run("rm", HELD)
    return said


@pytest.mark.parametrize("old", [False, True], ids=["node", "old-node"])
def test_what_a_trial_finds(boot, old):
    node = boot(old=old)
    agent = Agent(node)
    node.docker("rmi", *node.docker("images", "--format={{.Repository}}").split())
    assert "advertises no GPU" in tried(agent)[0]["evidence-missing"]

    node.advertise()
    assert "was given GPU 0, but reached GPUs 0 and 1" in tried(agent)[0]["trial-failed"]
    node.set_toolkit("1.19.0", swarm_resource=None)
    (note,) = passes(agent, "--fix")
    assert "was given GPU 0, and reached it and no other" in note

    wrap_runtime(node)
    node.write(HOOK, "/gone/nvidia-ctk")
    failure = tried(agent)[0]["trial-failed"]
    assert "/gone/nvidia-ctk: no such file" in failure
    assert "Reinstall the NVIDIA Container Toolkit" in failure
    assert left(node) == [0, 0]

    node.write(HOOK, "/usr/bin/update-ldcache")
    node.run("sh", "-c", "for f in /etc/subuid /etc/subgid; do echo daemon:200000:65536 >$f; done")
    node.edit_daemon_json(userns_remap="daemon")
    node.restart_docker()
    assert len(passes(agent)) == 1


def test_a_trial_is_in_nobodys_way_and_leaves_nothing(boot):
    node = boot(toolkit="1.19.0")
    agent, (for_swarm, for_lease) = Agent(node), (gpu.uuid for gpu in node.driver.gpus)
    wrap_runtime(node)
    gate_on(agent, "--restart-docker", gpus={"lease": [for_lease]})
    node.init_swarm()
    agent.start()
    before = agent.settle()

    with held_trial(node) as doctor:
        node.create_service("train")
        leased = node.run_container("-eGPU_LEASE=1")
    assert ended(node, doctor).count("A trial passed") == 2
    assert [node.reachable(c) for c in (*node.tasks("train"), leased)] == [{for_swarm}, {for_lease}]

    for name in ("INT", "HUP", "TERM"):
        with held_trial(node) as doctor:
            node.run("kill", f"-{name}", node.pid_of(doctor))
        assert (ended(node, doctor), left(node)) == ("", [0, 0])
        assert doctor.returncode != 0

    with held_trial(node) as first:
        second = node.popen(COMMAND, "doctor", "--try", stdout=subprocess.PIPE)
        wait_for(lambda: left(node) == [2, 2], "both trials")
    assert second.communicate(timeout=60)[0].count("A trial passed") == 2
    assert (ended(node, first).count("A trial passed"), left(node)) == (2, [0, 0])

    with held_trial(node) as doctor:
        node.run("kill", "-KILL", node.pid_of(doctor))
    ended(node, doctor)
    wait_for(lambda: node.docker("ps", "-q", f"--filter=label={LABEL}"), "the orphan to run")
    assert agent.settle() == before
    wait_for(lambda: left(node) == [0, 1], "the orphan to go by itself", timeout=60)
    assert len(passes(agent)) == 2

    node.write(HOOK, "/gone/nvidia-ctk")
    assert "trial-failed" in tried(agent)[0]
    assert (agent.settle(), agent.logged("start_failed")) == (before, [])


def test_mig_replicas_wsl_and_no_trial_at_all(boot):
    first, second = make_gpus(2)
    node = boot([split(first, "1g.10gb", "1g.10gb"), second], toolkit="1.19.0")
    agent = Agent(node)
    gate_on(agent, "--restart-docker", gpus={"replicas": 2})
    notes = " ".join(passes(agent))
    assert ("given GPU 0:0, and" in notes, "given GPU 1, and" in notes) == (True, True)

    node.write(INVENTORY, node.read(INVENTORY).replace('"faulty": false', '"faulty": true'))
    assert "is faulty" in tried(agent)[0]["trial-failed"]
    assert not node.path(INVENTORY).with_name("refusals").exists()

    faults, notes = tried(agent, user="nobody")
    assert ("Without root" in faults["evidence-missing"], notes) == (True, [])
    assert agent.run("doctor", "--try", "--from=saved.json", check=False).returncode == 2
    node.run("systemctl", "stop", "docker.service")
    faults, notes = tried(agent)
    assert ("Docker is not running" in faults["evidence-missing"], notes) == (True, [])

    node = boot([under_wsl(gpu) for gpu in make_gpus(2)], toolkit="1.19.0")
    node.advertise(["all"])
    (note,) = passes(Agent(node))
    assert "the one device that WSL has" in note


@pytest.mark.main
def test_a_stale_cdi_spec_is_named_and_its_step_cures_it(boot):
    case = health.cases()["uvm-major-changed"]
    node = boot(health.gpus_of(case), toolkit="1.19.0")
    agent = swarm_with_agent(node)
    health.apply(node.driver, case)
    assert "The cause is cdi-spec-stale" in fails(agent)
    node.driver.clear_health()

    spec = "/etc/cdi/gpus.yaml"
    node.run("nvidia-ctk", "cdi", "generate", "--device-name-strategy=uuid", f"--output={spec}")
    node.set_toolkit("1.19.0", mode="cdi")
    assert len(passes(agent)) == 1
    node.reload_uvm()
    failure = fails(agent)
    assert ("CUDA starts on the host" in failure, "is cdi-spec-stale" in failure) == (True, True)
    assert agent.run("status", check=False).returncode == 0
    command = failure.split("`")[1]
    assert command.endswith(spec)
    node.run("sh", "-c", command)
    assert len(passes(agent)) == 1


def test_cuda_is_started_beside_a_job_and_its_faults_are_told_apart(boot):
    node = boot(make_gpus(1), toolkit="1.19.0")
    agent, driver = Agent(node), node.driver
    node.set_toolkit("1.19.0", mode="legacy")
    gate_on(agent, "--restart-docker")
    node.init_swarm()
    node.create_service("train")
    (task,) = node.tasks("train")
    node.compute(task)
    driver.set_health(0, compute_mode="exclusive-process")
    assert len(passes(agent)) == 1

    driver.set_health(0, container={"uvm": "missing"})
    assert "CUDA starts on the host. The container has no /dev/nvidia-uvm" in fails(agent)
    driver.set_health(0, container={"uvm": None}, cuda={"init": 802})
    assert "On the host, too, CUDA could not start (error 802" in fails(agent)
    driver.set_health(0, cuda={"init": 2})
    assert "unknown whether CUDA starts" in agent.run("doctor", "--try", check=False).stdout
    driver.set_health(None, cuda="missing")
    document = json.loads(agent.run("doctor", "--try", "--json", check=False).stdout)
    assert (document["trial"], document["cuda"]) == ("passed", "unknown")
    assert {step for step, _ in driver.cuda_calls()} == {"init"}


def test_a_hang_in_cuda_ends_the_trial_and_leaves_nothing(boot):
    node = boot(toolkit="1.19.0")
    agent, (first, second) = Agent(node), node.driver.gpus
    gate_on(agent, "--restart-docker", gpus={"lease": [second.uuid]})
    node.driver.set_health(None, cuda={"hang": "init"})
    assert "but CUDA did not answer in time" in fails(agent)
    assert (node.driver.cuda_calls(), probes(node)) == ([("init", first.uuid)], [])

    node.driver.set_health(None, container={"uvm": "missing"})
    assert "On the host, too, CUDA did not answer in time" in fails(agent)
    assert (node.driver.cuda_calls(), probes(node)) == ([("init", first.uuid)] * 3, [])


@pytest.mark.main
def test_trials_at_once_do_not_trip_over_each_others_images(boot):
    agent = swarm_with_agent(boot(toolkit="1.19.0"))
    with ThreadPoolExecutor(4) as pool:
        trials = list(
            pool.map(lambda _: agent.run("doctor", "--try", "--json", check=False), range(8))
        )
    assert [(each.stderr, json.loads(each.stdout)["trial"]) for each in trials] == [
        ("", "passed")
    ] * 8
    notes = [json.loads(each.stdout)["notes"] for each in trials]
    assert "trial" not in agent.node.docker("images"), notes
