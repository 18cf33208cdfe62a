"""A test node's Docker API, from the host. It costs far less than a `docker` command."""

import docker

from tests.rig.node import Node


def connect(node: Node, timeout: float = 120) -> docker.APIClient:
    api = docker.APIClient(f"unix:///proc/{node.init_pid}/root/run/docker.sock", "1.45", timeout)
    api.trust_env = False
    return api
