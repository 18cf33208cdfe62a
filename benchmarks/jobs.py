"""What a long line costs: the time of `jobs`, the leader's CPU, and the gaps between jobs."""

import contextlib
import random
import statistics
import time
from collections.abc import Iterator, Sequence

from agent.jobs import spec
from agent.jobs.records import Request
from benchmarks import runs
from benchmarks.results import Result
from benchmarks.scene import GPUS, Scene
from rig import api, cpu_and_memory
from rig.agent import UNIT
from rig.node import Node
from rig.process import own_pid
from rig.queue import Queue
from rig.stock import MEMBER
from rig.wait import wait_for

_IN_LINE, _OWNERS = 1000, 5
_GAPS = 24
_SUBMITTED = _IN_LINE + _GAPS + 3 * GPUS  # so that the line is as long at the last gap
_LISTINGS = 9
_WARM_UP, _WINDOW = 5, 30  # seconds, which take in one full listing
_BLOCKER = "blocker"


def jobs(_scene: Scene) -> Iterator[Result]:
    with runs.swarm(GPUS) as queue:
        _fill_line(queue)
        cpu = _percent_of_a_core(queue.manager)
        listing = statistics.median(_seconds_to_list(queue) for _ in range(_LISTINGS))
        queue.manager.docker("exec", *queue.manager.tasks(_BLOCKER), "killall", "sleep")
        enough = 1 + GPUS + _GAPS
        wait_for(lambda: len(runs.finished_runs(queue)) >= enough, "the jobs to run", timeout=300)
        at_once, singly = _gaps(runs.finished_runs(queue))
        assert len(queue.line()) >= _IN_LINE, "the line has become too short"
    line = f"{_IN_LINE:,} jobs in line"
    yield Result("jobs-list", f"`docker gpu jobs`, {line}", listing, "s", 1)
    for name, what, gaps in (
        ("jobs-gap", "A GPU's idle time between two jobs", singly),
        ("jobs-gap-at-once", f"The same, when {GPUS} GPUs come free at once", at_once),
    ):
        median = {"median": statistics.median(gaps)}
        yield Result(name, f"{what}, worst of {len(gaps)}", max(gaps), "s", 3, beside=median)
    yield Result("jobs-cpu", f"The leader's CPU, {line} and blocked, of one core", cpu, "%")


def _fill_line(queue: Queue) -> None:
    """Queues jobs of one GPU behind one that holds them all. The API is quicker than `run`."""
    chance = random.Random(1)
    with contextlib.closing(api.connect(queue.manager)) as docker:
        spec.create(docker, _BLOCKER, Request(MEMBER, GPUS), runs.timed(_BLOCKER, "sleep 86400"))
        queue.wait_for(_BLOCKER, "running")
        for number in range(_SUBMITTED):
            name, request = f"job{number}", Request(f"owner{number % _OWNERS}", time=3600)
            program = runs.timed(name, f"sleep {chance.uniform(4, 16):.1f}")
            spec.create(docker, name, request, program)


def _percent_of_a_core(leader: Node) -> float:
    inside = int(leader.show(UNIT, "MainPID"))
    pid = next(pid for pid in cpu_and_memory.children(leader.init_pid) if own_pid(pid) == inside)
    time.sleep(_WARM_UP)
    start, before = time.monotonic(), cpu_and_memory.family_cpu_seconds(pid)
    time.sleep(_WINDOW)
    return (cpu_and_memory.family_cpu_seconds(pid) - before) / (time.monotonic() - start) * 100


def _seconds_to_list(queue: Queue) -> float:
    start = time.monotonic()
    listed = queue.manager.run("runuser", f"--user={MEMBER}", "--", "docker", "gpu", "jobs")
    seconds = time.monotonic() - start
    assert listed.stdout.count("queued #") == _SUBMITTED, "`jobs` does not show the whole line"
    return seconds


def _gaps(finished: Sequence[runs.Run]) -> tuple[list[float], list[float]]:
    """Returns the idle times of the GPUs after the blocker, and those after the other jobs."""
    at_once: list[float] = []
    singly: list[float] = []
    last: dict[str, runs.Run] = {}
    for run in finished:
        for gpu in run.gpus:
            if before := last.get(gpu):
                assert before.ended <= run.began, f"{before.name} and {run.name} shared {gpu}"
                (at_once if before.name == _BLOCKER else singly).append(run.began - before.ended)
            last[gpu] = run
    return at_once, singly
