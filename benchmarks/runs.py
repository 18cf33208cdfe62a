"""A swarm whose jobs note when their commands begin and end, and on which GPUs."""

import contextlib
import io
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.jobs.records import Mount, Program
from rig.boot import boot_node
from rig.driver import FakeGpu
from rig.node import Node
from rig.queue import OUT, Queue, protected_swarm

_TIMED = (
    "read began _ </proc/uptime; {command}; read ended _ </proc/uptime; "
    'echo "$JOB" $began $ended /dev/nvidia[0-9]* >>/out/times'
)


class Run(NamedTuple):
    name: str
    began: float
    ended: float
    gpus: tuple[str, ...]  # no two nodes have the same device


def now() -> float:
    """Reads the clock of /proc/uptime, which all nodes share with this machine."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@contextlib.contextmanager
def swarm(manager: int, workers: Sequence[int] = ()) -> Iterator[Queue]:
    """Boots nodes with so many GPUs each, and installs the agent with its default config."""
    with contextlib.ExitStack() as nodes:

        def boot(gpus: list[FakeGpu]) -> Node:
            return nodes.enter_context(boot_node(gpus))

        with contextlib.redirect_stdout(io.StringIO()):  # what `install` says would spoil --json
            queue = protected_swarm(boot, [manager], workers)
        yield queue


def timed(name: str, command: str) -> Program:
    """Wraps a shell command, so that it shows in `finished_runs` once it has ended."""
    script = _TIMED.format(command=command)
    return Program("cuda", ("sh", "-c", script), {"JOB": name}, (Mount(OUT, "/out"),))


def finished_runs(queue: Queue) -> list[Run]:
    """Lists the runs by their starts. It starts no process, so polling it disturbs no figure."""
    runs = []
    for node in queue.nodes:
        path = f"/proc/{node.init_pid}/root{OUT}/times"
        with contextlib.suppress(FileNotFoundError), open(path) as lines:
            for name, began, ended, *gpus in map(str.split, lines):
                runs.append(Run(name, float(began), float(ended), tuple(gpus)))
    return sorted(runs, key=lambda run: run.began)
