"""The daemon's CUDA test beside jobs, and the life of a fault that a reading shows."""

import json

import pytest

from rig.agent import UNIT, Agent, swarm_with_agent
from rig.driver import make_gpus, split
from rig.jobs import ONCE, Jobs
from rig.prometheus import fetch
from rig.stock import as_member, install, make_stock
from rig.wait import wait_for
from tests.node.test_gate import gate_on

CRASH = "--entrypoint=sh -c 'exit 42'"


def results(agent):
    return [gpu["health"]["cuda"] for gpu in agent.status()["gpus"]]


def contexts(node, index):
    return node.driver.cuda_calls().count(("context", node.driver.gpus[index].uuid))


def protected(node, **sections):
    agent = swarm_with_agent(node)
    gate_on(agent, "--restart-docker", **sections)
    return agent


@pytest.mark.main
def test_under_the_unit_a_gpu_that_breaks_costs_one_job_and_not_the_queue(boot):
    node = make_stock(boot())
    node.init_swarm()
    install(node, "--restart-docker")
    agent = Agent(node)
    wait_for(lambda: results(agent) == ["passed", "passed"], "the tests at the start")
    node.driver.set_health(0, cuda={"wrong_data": True})
    node.create_service("victim", args=[ONCE, CRASH], wait=False)
    jobs = Jobs(node)
    wait_for(lambda: node.docker("ps", "-aq", "--filter=exited=42"), "the crash")
    jobs.submit(4)
    assert jobs.finish() == {(node, node.driver.gpus[1].minor)}

    (fault,) = agent.status()["findings"]
    assert (fault["cause"], fault["gpus"]) == ("cuda-failed", [node.driver.gpus[0].uuid])
    assert (contexts(node, 0), contexts(node, 1)) == (3, 1)  # a failure must repeat
    listed = " ".join(as_member(node, "ls").stdout.split())
    assert all(word in listed for word in ("came back changed", "FAULTY", "35C", "70W"))
    assert "GPU 0 failed a test" in agent.run("history").stdout
    metrics = fetch(node, "http://127.0.0.1:29835/metrics")
    assert f'cause="cuda-failed",gpu="{fault["gpus"][0]}",health="faulty"}} 1' in metrics
    node.write("/run/saved.json", agent.run("snapshot").stdout)
    replayed = agent.run("status", "--json", "--from=/run/saved.json", check=False)
    assert json.loads(replayed.stdout)["findings"] == [fault]

    node.run("systemctl", "restart", UNIT)
    assert agent.status()["findings"] == [fault]
    agent.run("pause")
    node.driver.clear_health()  # as a reset would
    agent.run("resume")
    wait_for(lambda: results(agent) == ["passed", "passed"], "the test after the pause")
    assert "unreserved-use" not in str(agent.journal())


def test_a_fault_leaves_its_job_alone_and_ends_with_its_reading(node):
    agent = protected(node, health={"interval": "200ms"})
    node.create_service("train")
    (task,) = node.tasks("train")
    agent.start()
    wait_for(lambda: results(agent) == ["untested", "passed"], "the free GPU's test")
    node.driver.set_health(0, ecc={"volatile": {"uncorrectable": 1}})
    assert agent.wait_for("finding_opened", cause="ecc-uncorrectable")["victims"] == [task]

    said = agent.run("reset", "faults", "0").stdout
    assert said.startswith("Overruled until it gets worse: GPU 0 has had 1 uncorrectable ECC error")
    agent.wait_for("finding_resolved", code="gpu-fault")
    node.driver.set_health(0, ecc={"volatile": {"uncorrectable": 2}})
    agent.wait_for("finding_opened", count=2, code="gpu-fault")
    assert node.tasks("train") == [task]
    node.docker("service", "rm", "train")
    wait_for(lambda: not node.tasks("train"), "the job to end")
    agent.settle()
    assert node.driver.gpus[0].uuid not in str(node.driver.cuda_calls())

    # The reset clears the count, but CUDA does not come back with it.
    node.driver.set_health(0, ecc={"volatile": {"uncorrectable": 0}}, cuda={"context": 46})
    wait_for(lambda: results(agent)[0] == "failed", "the test before its return")
    node.driver.clear_health()
    wait_for(lambda: agent.status()["gpus"][0]["state"] == "free", "its return")
    assert "overruled" not in str(agent.status()["notes"])


def test_a_task_waits_for_a_test_that_is_under_way(boot):
    node = boot(gpus=1)
    agent = protected(node, nvml={"open_timeout": "5m"})
    node.driver.set_health(0, cuda={"hang": "copy"})
    agent.start()
    wait_for(lambda: contexts(node, 0), "the test to be on the GPU")
    jobs = Jobs(node)
    jobs.submit()
    wait_for(
        lambda: node.run("pgrep", "-f", "swarm-gpu-agent/gate", check=False).stdout, "the gate"
    )
    own_scan = json.loads(agent.run("snapshot").stdout)
    assert (agent.codes(), own_scan["uses"], jobs.runs()) == ([], [], [])
    node.driver.set_health(0, cuda={"hang": None})
    jobs.finish()
    assert (results(agent), contexts(node, 0)) == (["passed"], 1)
    # Only now, since a test yields to the marker, which could be on any GPU.
    assert agent.settle() == []


def test_the_daemon_does_not_wait_for_a_restarting_container_that_waits_for_its_test(boot):
    node = boot(gpus=1)
    agent = protected(node, gpus={"lease": "all"})
    job = node.docker("run", "--detach", "--restart=always", "-eGPU_LEASE=1", "cuda", "false")
    # Docker doubles its delay at each crash, so there is time to start a test in between.
    wait_for(lambda: node.inspect(job)["RestartCount"] >= 6, "a long delay")
    node.driver.set_health(0, cuda={"hang": "copy"})
    agent.start()
    wait_for(lambda: contexts(node, 0), "the test to be on the GPU")
    wait_for(lambda: node.run("pgrep", "-f", "agent[.]gate[.]main", check=False).stdout, "the gate")
    agent.status()
    assert agent.logged("finding_opened") == []
    node.driver.clear_health()
    wait_for(lambda: results(agent) == ["passed"], "the test to end")


def test_without_the_gate_a_test_yields_to_a_task(boot):
    node = boot(gpus=1, toolkit="1.19.0")
    agent = swarm_with_agent(node)
    node.driver.set_health(0, cuda={"hang": "copy"})
    agent.start()
    wait_for(lambda: contexts(node, 0), "the test to be on the GPU")
    node.create_service("train")
    wait_for(lambda: node.run("pgrep", "swarm-gpu-cuda", check=False).returncode, "its end")
    assert (agent.settle(), results(agent)) == ([], ["untested"])


def test_a_hang_is_a_fault_and_a_pause_ends_a_test(node):
    agent = protected(node, nvml={"open_timeout": "5s"})
    node.driver.set_health(0, cuda={"hang": "init"})
    agent.start()
    assert "did not answer" in agent.wait_for("finding_opened", cause="cuda-failed")["message"]
    wait_for(lambda: results(agent) == ["failed", "passed"], "the other GPU's test")
    agent.run("pause")
    node.driver.set_health(0, cuda={"hang": "copy"})
    agent.run("resume")
    wait_for(lambda: contexts(node, 0), "the test to be on the GPU")
    agent.run("pause")
    assert node.run("pgrep", "swarm-gpu-cuda", check=False).stdout == ""


def test_what_gives_no_verdict_and_what_is_left_alone(boot):
    gpus = make_gpus(4)
    node = boot(gpus=[*gpus[:3], split(gpus[3], "3g.40gb", "3g.40gb")])
    agent = protected(node, verify={"exempt": [{"process": "systemd"}]})
    node.driver.set_health(0, compute_mode="exclusive-process")
    node.driver.set_health(1, cuda={"allocate": 2})
    node.driver.add_process(2, 1, "mps")
    agent.start()
    expected = ["passed", "untested", "untested", "passed", "passed"]
    wait_for(lambda: results(agent) == expected, "the tests")
    assert contexts(node, 0) == 0
    assert gpus[2].uuid not in str(node.driver.cuda_calls())
    status = agent.status()
    assert status["findings"] == []
    assert any("GPU 1 gave no verdict" in note and "memory" in note for note in status["notes"])


def test_a_task_does_not_wait_for_the_tests_of_a_whole_large_node(boot):
    node = boot(gpus=9)
    agent = protected(node, gpus={"lease": [node.driver.gpus[8].uuid]}, nvml={"open_timeout": "5m"})
    node.driver.set_health(0, cuda={"hang": "copy"})
    agent.start()
    wait_for(lambda: contexts(node, 0), "the test to be on the GPU")
    node.run("timeout", "30", "docker", "run", "--rm", "-eGPU_LEASE=1", "cuda", "true")
    node.driver.clear_health()
    wait_for(lambda: results(agent) == ["passed"] * 9, "every test")


def test_a_test_that_hangs_does_not_outlive_a_killed_daemon_for_long(boot):
    node = boot(gpus=1)
    agent = protected(node, nvml={"open_timeout": "5s"})
    node.driver.set_health(0, cuda={"hang": "copy"})
    agent.start()
    wait_for(lambda: contexts(node, 0), "the test to be on the GPU")
    agent.signal("KILL")
    wait_for(lambda: node.run("pgrep", "swarm-gpu-cuda", check=False).returncode, "its end")


def test_it_waits_for_the_uvm_module_which_the_first_job_loads(node):
    node.write("/run/devices", "195 nvidia\n")
    node.run("mount", "--bind", "/run/devices", "/proc/devices")
    agent = protected(node)
    agent.start()
    wait_for(lambda: "GPUs 0 and 1 gave no verdict" in str(agent.status()["notes"]), "the note")
    assert node.driver.cuda_calls() == []
    node.run("umount", "/proc/devices")
    wait_for(lambda: results(agent) == ["passed", "passed"], "the tests")


def test_it_can_be_turned_off(node):
    agent = protected(node, health={"cuda_test": False})
    agent.start()
    agent.settle()
    assert (node.driver.cuda_calls(), agent.status()["gpus"][0]["health"]["state"]) == ([], "ok")
