"""Sick and healthy nodes from public reports, under the daemon with its gate."""

import json

import pytest

from rig import health
from rig.agent import swarm_with_agent
from rig.wait import wait_for
from tests.node.test_gate import gate_on

CASES = health.cases()


def above_info(document):
    return [finding for finding in document["findings"] if finding["severity"] != "info"]


def start_jobs(agent, jobs):
    """Puts a task to work on each of these GPUs."""
    node = agent.node
    others = [str(index) for index in range(len(node.driver.gpus)) if index not in jobs]
    for index in others:
        agent.run("cordon", index)
    node.create_service("job", replicas=len(jobs))
    for index in others:
        agent.run("uncordon", index)
    for task in node.tasks("job"):
        uuid = node.compute(task)
        index = [gpu.uuid for gpu in node.driver.gpus].index(uuid)
        node.driver.set_work(node.inspect(task)["State"]["Pid"], jobs[index])


def wait_for_readings(agent):
    """Returns `status` once the free GPUs are tested, and five more readings have counted."""
    node = agent.node

    def is_tested(gpu):
        return gpu["state"] != "free" or gpu["health"]["cuda"] != "untested"

    wait_for(lambda: all(map(is_tested, agent.status()["gpus"])), "the CUDA tests")
    # A spare card that overheats from now on shows when five readings have passed.
    node.driver.set_health(-1, clock={"reasons": ["hw-thermal"]})
    spare = node.driver.gpus[-1].uuid
    wait_for(lambda: any(spare in f["gpus"] for f in agent.status()["findings"]), "five readings")
    node.driver.set_health(-1, clock={"reasons": []})
    wait_for(lambda: all(spare not in f["gpus"] for f in agent.status()["findings"]), "their end")
    return agent.status()


def check(agent, case):
    node, expect = agent.node, case["expect"]
    status = wait_for_readings(agent)
    found, gpus = above_info(status), status["gpus"][:-1]
    print(*(f"{each['message']} {each['fix']}" for each in found), sep="\n")
    if expect["finding"] in (None, "trial-failed"):
        assert found == []
        doctor = json.loads(agent.run("doctor", "--try", "--json", check=False).stdout)
        codes = {finding["code"] for finding in above_info(doctor)}
        assert codes == {expect["finding"]} - {None}
        return
    sick = [node.driver.gpus[index].uuid for index in expect["gpus"]]
    is_fault = expect["finding"] == "gpu-fault"
    assert sorted(finding["gpus"] for finding in found) == sorted([uuid] for uuid in sick)
    assert {(finding["code"], finding["severity"]) for finding in found} == {
        (expect["finding"], "critical" if is_fault else "warning")
    }
    assert {finding["cause"] for finding in found} <= set(expect["causes"])
    assert [gpu["uuid"] for gpu in gpus if gpu["state"] == "faulty"] == sick * is_fault


def with_spare(case):
    """The case's cards, and one of another model to which its readings do not apply."""
    count = len(case["gpus"])
    readings = [
        reading | {"gpu": index}
        for reading in case["readings"]
        for index in (range(count) if reading["gpu"] == "all" else [reading["gpu"]])
    ]
    return case | {
        "gpus": [*case["gpus"], {"name": "Spare", "memory_gib": 8}],
        "readings": readings,
    }


@pytest.mark.parametrize("count", sorted({len(case["gpus"]) for case in CASES.values()}))
def test_every_case_with_so_many_gpus(boot, count):
    node = boot(gpus=count + 1)
    agent = swarm_with_agent(node)
    gate_on(agent, health={"interval": "100ms"})
    for name, plain in CASES.items():
        if len(plain["gpus"]) != count:
            continue
        print(name)
        case = with_spare(plain)
        node.driver.set_gpus(health.gpus_of(case))
        jobs = health.apply(node.driver, case)
        agent.start()
        if jobs:
            start_jobs(agent, jobs)
        check(agent, case)
        agent.stop()
        node.run("docker", "service", "rm", "job", check=False)
        wait_for(lambda: not node.tasks("job"), "the jobs to end")
        node.driver.clear_processes()
        node.run("rm", "/run/swarm-gpu-agent/health.json")
