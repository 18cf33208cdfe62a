"""How the cost of a sweep grows from 50 real containers to 500."""

import contextlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.results import Result
from benchmarks.scene import GPUS, Scene, start_idle_containers
from rig import api, cpu_and_memory
from rig.agent import Agent
from rig.boot import boot_node
from rig.driver import make_gpus, split
from rig.node import Node
from rig.toolkit import SWARM_RESOURCE
from rig.wait import wait_for

_FEW, _MANY = 50, 500
_PERIOD, _WINDOW = 1.0, 15
_CALL = re.compile(r'msg="Calling [A-Z]+ (?:/v[\d.]+)?([^\s?"]+)')
_LISTING = "/containers/json"


class _Cost(NamedTuple):
    milliseconds: float
    calls: float


def sweep(_scene: Scene) -> Iterator[Result]:
    """One container in nine computes on a device of its own, at either size."""
    gpus = [split(gpu, *["1g.10gb"] * 7) for gpu in make_gpus(GPUS)]
    with boot_node(gpus, toolkit="1.19.0") as node:
        devices = list(node.driver.devices())
        node.advertise(devices)
        costs, holders, idlers = [], [], 0
        for size in (_FEW, _MANY):
            for device in devices[len(holders) : round(len(devices) * size / _MANY)]:
                holders.append(node.run_container(f"--env={SWARM_RESOURCE}={device}"))
                node.compute(holders[-1], device)
            start_idle_containers(node, size - len(holders) - idlers)
            idlers = size - len(holders)
            costs.append(_cost(node, size, holders[0]))
    few, many = costs
    what, fewer = f"{_MANY} containers and {len(devices)} MIG devices", f"at {_FEW}"
    cpu, calls = {fewer: few.milliseconds}, {fewer: few.calls}
    limit = 10 * few.milliseconds
    yield Result(
        "sweep", f"CPU for a sweep, {what}", many.milliseconds, "ms", limit, "10 times", cpu
    )
    measure, target = "Docker calls in that sweep", "none for an unchanged container"
    yield Result("sweep-calls", measure, many.calls, "calls", few.calls, target, calls)


def _cost(node: Node, size: int, holder: str) -> _Cost:
    """A GPU process comes or goes in each period, so that the rules run in every sweep too."""
    agent, state = Agent(node), node.inspect(holder)["State"]
    with contextlib.closing(api.connect(node)) as docker:
        assert len(docker.containers(quiet=True)) == size
    helper = int(node.run("pgrep", "--parent", state["Pid"]).stdout)
    with _logging_calls(node):
        agent.start(verify={"interval": _PERIOD, "resync": _PERIOD})
        wait_for(lambda: _has_tested_free_devices(agent), "the CUDA tests at its start", 120)
        agent.settle()
        cursor = _journal(node, "--lines=1")[0]["__CURSOR"]
        before = cpu_and_memory.family_cpu_seconds(agent.process.pid)
        for period in range(_WINDOW):
            if period % 2:
                node.driver.clear_processes(helper)
            else:
                node.driver.add_process(0, helper, instance=node.driver.gpus[0].instances[0])
            time.sleep(_PERIOD)
        cpu = cpu_and_memory.family_cpu_seconds(agent.process.pid) - before
        lines = (str(entry["MESSAGE"]) for entry in _journal(node, f"--after-cursor={cursor}"))
        calls = Counter(path for line in lines for path in _CALL.findall(line))
        assert not agent.settle(), "the node is not healthy, or the agent could not see it"
        agent.stop()
    node.driver.clear_processes(helper)
    sweeps = calls[_LISTING]
    # Rounded, as either end of the window can cut a sweep in two.
    return _Cost(cpu / sweeps * 1e3, round(calls.total() / sweeps))


def _has_tested_free_devices(agent: Agent) -> bool:
    free = (gpu for gpu in agent.status()["gpus"] if gpu["state"] == "free")
    return all(gpu["health"]["cuda"] == "passed" for gpu in free)


@contextlib.contextmanager
def _logging_calls(node: Node) -> Iterator[None]:
    """In debug mode, dockerd itself logs each call that it gets."""

    def switch(debug: bool) -> None:
        node.edit_daemon_json(debug=debug)
        node.run("systemctl", "reload", "docker.service")
        wanted = json.dumps(debug)
        wait_for(lambda: node.docker("info", "--format={{.Debug}}") == wanted, "dockerd's reload")

    switch(True)
    yield
    switch(False)


def _journal(node: Node, which: str) -> list[dict[str, object]]:
    lines = node.run("journalctl", "--unit=docker.service", "--output=json", which).stdout
    return [json.loads(line) for line in lines.splitlines()]
