"""The node that most figures are taken on: 8 GPUs and 50 containers, 8 of which compute."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from benchmarks import peers
from rig import api
from rig.agent import Agent, swarm_with_agent
from rig.boot import boot_node
from rig.node import Node

GPUS, CONTAINERS = 8, 50
INTERVAL = 1.0
DEFAULT_SWEEPS = {"interval": INTERVAL, "resync": "15s"}


class Scene:
    """Boots on first use, since some rows need no node, or one of their own."""

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        self._has_peers = False

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def agent(self) -> Agent:
        node = self._cleanup.enter_context(boot_node(GPUS, toolkit="1.19.0"))
        agent = swarm_with_agent(node)
        agent.configure(verify=DEFAULT_SWEEPS, cluster={"withhold": True})
        node.create_service("train", replicas=GPUS)
        for task in node.tasks("train"):
            node.compute(task)
            node.driver.set_work(node.inspect(task)["State"]["Pid"], 95)
        start_idle_containers(node, CONTAINERS - GPUS)
        return agent

    @property
    def node(self) -> Node:
        return self.agent.node

    def gpu_pids(self) -> list[int]:
        return [self.node.inspect(task)["State"]["Pid"] for task in self.node.tasks("train")]

    def install_peers(self) -> None:
        if not self._has_peers:
            peers.install(self.node)
        self._has_peers = True

    @contextlib.contextmanager
    def daemon(self) -> Iterator[Agent]:
        self.agent.start()
        yield self.agent
        self.agent.stop()


def start_idle_containers(node: Node, count: int) -> None:
    """Under runc, which is quicker than the stand-in toolkit and the same with no GPU."""

    def start(_number: int) -> None:
        with contextlib.closing(api.connect(node)) as docker:
            settings = docker.create_host_config(runtime="runc", network_mode="host")
            docker.start(docker.create_container("plain", host_config=settings))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(count)))
