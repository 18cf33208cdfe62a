"""Swarms of two nodes, and the steps that make Swarm hand out one GPU twice."""

import pytest

from rig.engine import SWARM_PORT
from rig.process import run_on_host
from rig.wait import wait_for

# From a range reserved for documentation. The link exists only between the two nodes.
MANAGER_ADDRESS = "192.0.2.1"
WORKER_ADDRESS = "192.0.2.2"
LINK = "swarm0"


def form_swarm(manager, worker):
    """Cable two nodes together and make a swarm of them. Neither may be in one yet."""
    in_manager = ["nsenter", f"--target={manager.init_pid}", "--net"]
    peer = ["peer", "name", LINK, "netns", worker.init_pid]
    run_on_host(*in_manager, "ip", "link", "add", LINK, "type", "veth", *peer)
    for node, address in ((manager, MANAGER_ADDRESS), (worker, WORKER_ADDRESS)):
        node.run("ip", "address", "add", f"{address}/24", "dev", LINK)
        node.run("ip", "link", "set", LINK, "up")

    manager.init_swarm(MANAGER_ADDRESS)
    token = manager.docker("swarm", "join-token", "--quiet", "worker")
    worker.docker("swarm", "join", f"--token={token}", f"{MANAGER_ADDRESS}:{SWARM_PORT}")
    _wait_until_ready(manager, worker)


def confuse_manager(manager, worker):
    """Leave a swarm about to double-book: its next task gets the GPU that service "c" holds.

    The worker must advertise four free GPUs and the manager none. Afterwards "b" and "c" run
    on the second and third. A restarted manager counts those tasks instead of reading what
    they hold, so it takes the first two GPUs for busy and the last two for free.
    """
    if manager.docker_release() < 23:
        pytest.skip("a manager on Docker 20.10 evicts every GPU task when it restarts")
    for name in ("a", "b", "c"):
        manager.create_service(name)
    _remove_service(manager, "a")
    manager.restart_docker()
    _wait_until_ready(manager, worker)


def double_book(manager, worker):
    """Return the names of two services that Swarm gave the same GPU. See `confuse_manager`."""
    confuse_manager(manager, worker)
    manager.create_service("d")
    return "c", "d"


def _remove_service(manager, name):
    """A task keeps its GPU until the manager has forgotten it, some time after `service rm`."""
    (task,) = manager.docker("service", "ps", "--quiet", name).split()
    manager.docker("service", "rm", name)

    def is_forgotten():
        return manager.run("docker", "inspect", "--type=task", task, check=False).returncode != 0

    wait_for(is_forgotten, f"the manager to forget the task of {name}")


def _wait_until_ready(manager, worker):
    def is_ready():
        query = ("node", "inspect", "--format={{.Status.State}}", worker.name)
        return manager.run("docker", *query, check=False).stdout.strip() == "ready"

    wait_for(is_ready, "the worker to report to its manager")
