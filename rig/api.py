"""A test node's Docker API, from the host. It costs far less than a `docker` command."""

import docker

from rig.node import Node

_API_VERSION = "1.41"  # the newest that Docker 20.10 speaks


def connect(node: Node, timeout: float = 120) -> docker.APIClient:
    socket = f"unix:///proc/{node.init_pid}/root/run/docker.sock"
    api = docker.APIClient(socket, _API_VERSION, timeout)
    api.trust_env = False
    return api
