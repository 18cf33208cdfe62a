"""What the daemon costs on a node crowded with GPU containers, where little changes."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.results import Result
from benchmarks.scene import DEFAULT_SWEEPS, GPUS, Scene
from rig import api, cpu_and_memory
from rig.agent import Agent
from rig.boot import boot_node
from rig.node import Node
from rig.toolkit import SWARM_RESOURCE
from rig.wait import wait_for

_FEW, _SOME, _MANY = 50, 250, 500
_PROCESSES = 8
_WARM_UP, _WINDOW = 3, 30  # seconds, which take in two full listings
_JOB = ["sh", "-c", f"for i in $(seq {_PROCESSES - 1}); do sleep 86400 & done; wait"]


def crowd(_scene: Scene) -> Iterator[Result]:
    with boot_node(GPUS, toolkit="1.19.0") as node:
        node.advertise()
        costs: dict[int, float] = {}
        for size in (_FEW, _SOME, _MANY):
            gpu, pid = _start_jobs(node, range(max(costs, default=0), size))
            costs[size] = _percent_of_a_core(node, size, gpu, pid)
    limits = {_SOME: 3, _MANY: 10 * costs[_FEW]}
    for size, cost in costs.items():
        measure = f"CPU, {size} GPU containers of {_PROCESSES} processes, of one core"
        target = f"10 times the cost at {_FEW}" if size == _MANY else ""
        yield Result(f"crowd-{size}", measure, cost, "%", limits.get(size), target)


def _start_jobs(node: Node, numbers: range) -> tuple[int, int]:
    """Each has a share of one GPU, and all its processes compute. Returns the last GPU and PID."""

    def start(number: int) -> str:
        gpu = node.driver.gpus[number % GPUS]
        share = {SWARM_RESOURCE: f"{gpu.uuid}::{number // GPUS}"}
        with contextlib.closing(api.connect(node)) as docker:
            # runc is quicker than the stand-in toolkit.
            settings = docker.create_host_config(
                runtime="runc", network_mode="host", devices=list(gpu.own_node())
            )
            made = docker.create_container("plain", _JOB, environment=share, host_config=settings)
            docker.start(made)
        return str(made["Id"])

    with ThreadPoolExecutor(4) as pool:
        containers = list(pool.map(start, numbers))
    for number, container in zip(numbers, containers, strict=True):
        for pid in _processes(node, container):
            node.driver.add_process(number % GPUS, pid)
    return number % GPUS, pid


def _processes(node: Node, container: str) -> list[int]:
    members = f"/sys/fs/cgroup/system.slice/docker-{container}.scope/cgroup.procs"

    def all_of_them() -> list[int]:
        pids = node.run("cat", members).stdout.split()
        return list(map(int, pids)) if len(pids) == _PROCESSES else []

    return list(wait_for(all_of_them, "a job to start its processes"))


def _percent_of_a_core(node: Node, size: int, gpu: int, pid: int) -> float:
    """One process comes or goes each second, so that the rules run in every tick."""
    agent = Agent(node)
    agent.start(verify=DEFAULT_SWEEPS, cluster={"withhold": True})
    time.sleep(_WARM_UP)
    start, before = time.monotonic(), cpu_and_memory.family_cpu_seconds(agent.process.pid)
    for second in range(_WINDOW):
        if second % 2:
            node.driver.add_process(gpu, pid)
        else:
            node.driver.clear_processes(pid)
        time.sleep(max(0, start + second + 1 - time.monotonic()))
    cpu = cpu_and_memory.family_cpu_seconds(agent.process.pid) - before
    elapsed = time.monotonic() - start
    findings = agent.settle()
    assert not findings, f"the node is not healthy, or the agent could not see it: {findings}"
    agent.stop()
    rows = agent.status()["containers"]
    assert sum(bool(row["used"]) for row in rows) == size, "the agent does not see every job"
    return cpu / elapsed * 100
