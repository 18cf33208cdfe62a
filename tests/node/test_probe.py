"""The access check costs a job nothing.

On cgroup v2, whoever enters a container's device cgroup is under all its limits. Test nodes have
no v2 controllers, so the agent is shown a v1 controller's hierarchy in place of `devices`.
"""

import json

import pytest

from rig.agent import Agent, swarm_with_agent
from rig.process import run_on_host
from rig.product import COMMAND
from rig.sandbox import ENVIRONMENT
from rig.toolkit import SWARM_RESOURCE
from rig.wait import wait_for
from tests.node.test_verify import answers

CGROUPS = "/sys/fs/cgroup"


class Job:
    def __init__(self, node, flag, script):
        self.node, self.gpu = node, node.driver.gpus[0].uuid
        promise = f"--env={SWARM_RESOURCE}={self.gpu}"
        self.id = node.docker("run", "--detach", promise, flag, "plain", "sh", "-c", script)

    def file(self, controller, name):
        return f"{CGROUPS}/{controller}/docker/{self.id}/{controller}.{name}"

    def number(self, controller, name, key=None):
        words = self.node.read(self.file(controller, name)).split()
        return int(words[words.index(key) + 1 if key else 0])

    def look(self, controller):
        """Its reach and the findings' messages, to an agent that enters that hierarchy."""
        script = f'mount --bind {CGROUPS}/{controller} {CGROUPS}/devices && exec "$@"'
        status = ("sh", COMMAND, "status", "--json")
        result = self.node.run("unshare", "--mount", "sh", "-c", script, *status, check=False)
        document = json.loads(result.stdout)
        return answers(document, self.id)[1], " ".join(f["message"] for f in document["findings"])

    def assert_left_alone(self, controller, why):
        reach, messages = self.look(controller)
        assert (reach, why in messages) == (None, True), messages

    def assert_checked(self, controller):
        assert self.look(controller) == ([self.gpu], "")

    def remove(self):
        self.node.docker("rm", "--force", self.id)


@pytest.fixture
def node(boot):
    node = boot(toolkit="1.19.0", old=True)
    node.advertise()
    return node


def test_the_check_stays_out_of_a_cgroup_that_is_near_a_limit(node):
    forks = "for i in $(seq 28); do sleep 600 & done; while :; do (:); done"
    job = Job(node, "--pids-limit=30", forks)
    wait_for(lambda: job.number("pids", "current") == 30, "the job to fill its limit")
    job.look("pids")
    assert node.run("docker", "logs", job.id).stderr == ""  # where a failed fork would show
    job.assert_left_alone("pids", "near its pids limit")
    assert Agent(node).codes() == []  # On plain v1, the check is under no limit.
    node.write(job.file("pids", "max"), "100")
    job.assert_checked("pids")
    node.write(f"{CGROUPS}/pids/docker/pids.max", "31")
    job.assert_left_alone("pids", f"near the pids limit of {CGROUPS}/devices/docker")
    node.write(f"{CGROUPS}/pids/docker/pids.max", "max")
    job.remove()

    fill = "dd if=/dev/zero of=/dev/shm/ballast bs=1M count=28; exec sleep 600"
    job = Job(node, "--memory=32m", fill)
    wait_for(lambda: job.number("memory", "usage_in_bytes") > 28 * 2**20, "memory to fill")
    job.assert_left_alone("memory", "near its memory limit")
    node.docker("exec", job.id, "rm", "/dev/shm/ballast")
    job.assert_checked("memory")
    job.remove()

    job = Job(node, "--cpus=0.1", "while :; do :; done")
    wait_for(lambda: job.number("cpu", "stat", "nr_throttled") >= 20, "the job to be throttled")
    assert job.look("cpu") == (None, "")  # To be throttled is normal, so it alerts nobody.


def test_reach_is_seen_under_nsenter(boot):
    node = boot(toolkit="1.19.0")
    swarm_with_agent(node)
    node.create_service("train")
    path = f"PATH={ENVIRONMENT['PATH']}"
    enter = ["nsenter", "--all", f"--target={node.init_pid}", "env", "-i", path]
    (task,) = json.loads(run_on_host(*enter, COMMAND, "status", "--json"))["containers"]
    assert task["reachable"] == node.assigned(node.tasks("train")[0])
