"""Each field case on a booted node: doctor names its causes, and its steps leave it clean."""

import json

import pytest

from rig.agent import Agent
from rig.product import COMMAND
from tests.doctor import obedient
from tests.doctor.booted_case import become
from tests.doctor.cases import NAMES, ON_PAPER, read_case

# A healthy case that its files describe whole has no step to follow, and is judged on paper.
CASES = [name for name in NAMES if read_case(name)[0]["causes"] or name not in ON_PAPER]
PACKAGED = ("snap-docker", "nixos-store-files")
# Docker 20.10 would not start with their daemon.json, which is from a later one.
TOO_NEW_FOR_20_10 = ("empty-daemon-json", "userns-remap")
SHARES = 3  # of the cases, each on one node


def doctor(node, name, *options):
    in_lxc = ("unshare", "--user", "--map-root-user") if name == "healthy-lxc-no-cgroups" else ()
    result = node.run(*in_lxc, COMMAND, "doctor", "--json", *options, check=False)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def codes(document):
    return sorted(finding["code"] for finding in document["findings"])


def nothing_writes_its_files(node, name, case):
    folders = sorted({path.rpartition("/")[0] for path in case["paths"].values()})

    def files():
        return node.run("find", *folders, "/etc/docker", "-type", "f", "-ls").stdout

    before, agent = files(), Agent(node)
    doctor(node, name, "--fix")
    agent.configure(gpus={"exclude": [case["gpus"][0]["uuid"]]})
    result = agent.run("sync", check=False)
    assert (result.returncode, "daemon.json is a file" in result.stderr) == (1, True)
    agent.start()
    agent.wait_for("advertise_failed")
    agent.stop()
    agent.configure()
    assert files() == before


def a_task_gets_its_gpu(node):
    """As Swarm starts one, for the last GPU on offer."""
    offered = json.loads(node.docker("info", "--format={{json .GenericResources}}"))
    named = [each["NamedResourceSpec"] for each in offered if "NamedResourceSpec" in each]
    kind, uuid = named[-1]["Kind"], named[-1]["Value"]
    limit = "--ulimit=memlock=65536"  # A case may ask for more than a test node can give.
    task = node.run_container(limit, f"--env=DOCKER_RESOURCE_{kind.upper()}={uuid}")
    assert node.reachable(task) == {node.driver.gpus[0].uuid if uuid == "all" else uuid}
    node.docker("rm", "--force", task)


def mend(node, name):
    case = become(node, name)
    found = doctor(node, name)
    assert codes(found) == sorted(case["causes"])
    if name in PACKAGED:
        nothing_writes_its_files(node, name, case)
    if not found["steps"]:
        return
    while "run doctor again" in found["steps"][0]["text"]:
        obedient.follow(node, found["steps"][0]["text"])
        found = doctor(node, name)
    for step in found["steps"]:
        obedient.follow(node, step["text"])
    assert doctor(node, name)["findings"] == []
    if name != "userns-remap":  # whose dockerd has a store of its own, with no image in it
        a_task_gets_its_gpu(node)


@pytest.mark.parametrize("share", range(SHARES))
def test_doctors_steps_leave_each_case_clean(node, share, subtests):
    for name in CASES[share::SHARES]:
        with subtests.test(name):
            if name in TOO_NEW_FOR_20_10 and node.docker_release() < 23:
                pytest.skip("the case is from a later Docker")
            mend(node, name)
