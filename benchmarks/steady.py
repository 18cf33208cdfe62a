"""What the daemon costs while 8 GPUs work, beside nvitop-exporter over the same minute."""

import contextlib
import subprocess
import time
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.results import Result
from benchmarks.scene import CONTAINERS, INTERVAL, Scene
from rig import cpu_and_memory
from rig.process import CommandError
from rig.prometheus import fetch
from rig.wait import wait_for

_WINDOW, _WARM_UP = 60, 3
_PEER, _PORT = "nvitop-exporter", 5050
_MEMORY_SAMPLES = 5


def steady(scene: Scene) -> Iterator[Result]:
    """Processes share the pages of Python itself, so each one's PSS is read while it is alone."""
    scene.install_peers()
    options = ("--bind-address=127.0.0.1", f"--port={_PORT}", "--hostname=node")
    exporter = scene.node.popen(
        peers.EXPORTER, *options, f"--interval={INTERVAL}", stderr=subprocess.DEVNULL
    )
    pids = scene.gpu_pids()
    wait_for(lambda: _lists(scene, pids), f"{_PEER} to list every GPU process", 60)
    peer_memory = _pss(exporter.pid)
    with scene.daemon() as agent:
        time.sleep(_WARM_UP)
        (own_cpu,) = _percent_of_a_core(agent.process.pid)
        scene.node.driver.charge_costs()
        cpu, peer_cpu = _percent_of_a_core(agent.process.pid, exporter.pid)
        assert _lists(scene, pids), f"{_PEER} has stopped working"
        exporter.kill()
        exporter.wait()
        assert not agent.run("status").stderr, "the daemon does not answer"  # that takes memory too
        memory = _pss(agent.process.pid)
        assert scene.node.driver.clients(), "the agent does not have NVML open"

    measure = f"Steady CPU, {CONTAINERS} containers, of one core"
    yield Result("cpu", measure, cpu, "%", peer_cpu / 2, f"half of {_PEER}", {_PEER: peer_cpu})
    yield Result("cpu-own", "The same, without the driver's costs", own_cpu, "%", 0.5)
    beside = {_PEER: peer_memory, "node-problem-detector's limit": 80}
    yield Result("memory", "Memory, PSS", memory, "MiB", 60, beside=beside)


def _lists(scene: Scene, pids: list[int]) -> bool:
    with contextlib.suppress(CommandError):
        metrics = fetch(scene.node, f"http://127.0.0.1:{_PORT}/metrics")
        return all(f'pid="{pid}"' in metrics for pid in pids)
    return False


def _percent_of_a_core(*pids: int) -> list[float]:
    before = [cpu_and_memory.family_cpu_seconds(pid) for pid in pids]
    time.sleep(_WINDOW)
    after = [cpu_and_memory.family_cpu_seconds(pid) for pid in pids]
    return [(end - start) / _WINDOW * 100 for start, end in zip(before, after, strict=True)]


def _pss(pid: int) -> float:
    """The median of a few, as a child may be there for a moment."""
    samples = []
    for _ in range(_MEMORY_SAMPLES):
        samples.append(cpu_and_memory.family_pss(pid))
        time.sleep(0.2)
    return sorted(samples)[_MEMORY_SAMPLES // 2]
