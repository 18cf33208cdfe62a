"""Nodes as the packages of Docker and the toolkit leave them, and what a user then types."""

import json

from rig.agent import Agent
from rig.wait import wait_for

MEMBER = "ada"


def make_stock(node, toolkit="1.18.1"):
    """No runtime is registered, and the toolkit's file is as shipped."""
    node.set_toolkit(toolkit, swarm_resource=None)
    node.edit_daemon_json(runtimes=None, default_runtime=None)
    node.restart_docker()
    return node


def without_nvidia(node):
    libraries = "/usr/lib/*/libnvidia-ml.so.1 /usr/lib/*/libcuda.so.1"
    toolkit = "/usr/bin/nvidia-* /etc/nvidia-container-*"
    node.run("sh", "-c", f"rm -r {libraries} {toolkit} /dev/nvidiactl /dev/nvidia-uvm")
    node.edit_daemon_json(runtimes=None, default_runtime=None)
    node.restart_docker()
    return node


def install(node, *options):
    """Returns the last line that it printed."""
    done = Agent(node).run("install", *options, timeout=120)
    print(done.stdout, done.stderr)  # pytest shows this if the test fails
    return done.stdout.splitlines()[-1]


def as_member(node, *words, check=False):
    """Runs `docker gpu` as a user who is in the docker group, and has nothing else."""
    if node.run("id", MEMBER, check=False).returncode:
        node.run("useradd", "--groups=docker", MEMBER)
    return node.run("runuser", f"--user={MEMBER}", "--", "docker", "gpu", *words, check=check)


def agents_seen_from(node):
    """What `docker gpu ls` says of each node's agent, by host name."""
    listed = json.loads(as_member(node, "ls", "--json").stdout or '{"nodes": []}')
    return {each["hostname"]: each["agent"] for each in listed["nodes"]}


def wait_until_heard(asker, *nodes):
    __tracebackhide__ = True
    try:
        wait_for(
            lambda: {agents_seen_from(asker).get(node.name) for node in nodes} == {"ok"},
            "every agent to answer",
            timeout=60,
        )
    except AssertionError as error:
        raise AssertionError(f"{error}\n{as_member(asker, 'doctor')}") from None
