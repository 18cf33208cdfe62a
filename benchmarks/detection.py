"""How soon drift is in the log. The node and the harness share one clock."""

import contextlib
import random
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from benchmarks.results import Result, p95
from benchmarks.scene import GPUS, INTERVAL, Scene
from rig import api
from rig.toolkit import SWARM_RESOURCE

_STARTS = 50
_ROUNDS_OF_USE = 7
_GENV = {"genv's stated poll, which sees only use": 10_000.0}


def exposure(scene: Scene) -> Iterator[Result]:
    """From the time stamp of Docker's start event to that of the log line."""
    node, delays = scene.node, []
    promise = {SWARM_RESOURCE: node.driver.gpus[0].uuid}
    node.set_toolkit("1.18.1")  # which ignores the promise
    with scene.daemon() as agent, contextlib.closing(api.connect(node)) as docker:
        events = docker.events(decode=True, filters={"type": "container", "event": "start"})
        for _ in range(_STARTS):
            container = docker.create_container("cuda", environment=promise)["Id"]
            docker.start(container)
            event = next(event for event in events if event["Actor"]["ID"] == container)
            time.sleep(0.1)  # reading the log would compete with the agent for a core
            entry = agent.wait_for("finding_opened", code="over-exposed", container=container)
            delays.append((_logged_at(entry) - event["timeNano"] / 1e9) * 1e3)
            docker.remove_container(container, force=True)
    node.set_toolkit("1.19.0")
    measure = f"Start event to `over-exposed`, p95 of {len(delays)}"
    yield Result("exposure", measure, p95(delays), "ms", 50, beside=_GENV)


def use(scene: Scene) -> Iterator[Result]:
    """Each task takes its neighbour's GPU too, at a random point of the agent's interval."""
    node, chance, delays = scene.node, random.Random(1), []
    uuids = [gpu.uuid for gpu in node.driver.gpus]
    own = {task: uuids.index(*node.assigned(task)) for task in node.tasks("train")}
    pids = dict(zip(own, scene.gpu_pids(), strict=True))
    for task in own:  # Without the node, the agent would rightly doubt NVML's PIDs.
        for path, numbers in node.driver.gpus[(own[task] + 1) % GPUS].own_node().items():
            node.docker("exec", task, "mknod", path, "c", *numbers)
    with scene.daemon() as agent:
        for count in range(1, _ROUNDS_OF_USE + 1):
            began = {}
            for task, pid in pids.items():
                time.sleep(chance.uniform(0, 2 * INTERVAL / GPUS))
                began[task] = time.time()
                node.driver.add_process((own[task] + 1) % GPUS, pid)
            for task in pids:
                entry = agent.wait_for("finding_opened", count, code="wrong-gpu", container=task)
                delays.append((_logged_at(entry) - began[task]) * 1e3)
            node.driver.clear_processes()
            for task, pid in pids.items():
                node.driver.add_process(own[task], pid)
            agent.wait_for("finding_resolved", count * GPUS, code="wrong-gpu")
    measure = f"First use to `wrong-gpu`, p95 of {len(delays)}"
    limit = INTERVAL * 1e3 + 200
    yield Result("use", measure, p95(delays), "ms", limit, "interval + 200 ms", _GENV)


def _logged_at(entry: dict[str, Any]) -> float:
    return datetime.fromisoformat(entry["timestamp"].replace("Z", "+00:00")).timestamp()
