"""One team's jobs, replayed through plain Swarm and through the queue."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import docker
from docker.types import ContainerSpec, Mount, Resources, RestartPolicy, TaskTemplate

from agent.jobs import spec
from agent.jobs.records import Program, Request
from benchmarks import runs
from benchmarks.results import Result
from benchmarks.scene import Scene
from rig import api
from rig.engine import KIND
from rig.wait import wait_for

_NODES, _LARGE = 2, 4  # a large job takes a whole node
_SECOND_OWNER = "bob"
# Each owner, the sizes of their jobs, and the seconds between which those are sent.
_TEAM = (
    ("ann", [1] * 24, (0, 1)),
    (_SECOND_OWNER, [1, 2, 1, 2], (2, 40)),
    ("cat", [_LARGE, 2, _LARGE], (2, 30)),
)
_LIMIT = 1.25  # times the job's length


class _Job(NamedTuple):
    sent: float
    name: str
    seconds: float
    request: Request


class _Figures(NamedTuple):
    wait: float
    large_wait: float
    second_wait: float
    use: float


_Submit = Callable[[docker.APIClient, str, Request, Program], object]


def replay(_scene: Scene) -> Iterator[Result]:
    workload = _workload()
    plain, queued = _replay(workload, _create_service), _replay(workload, spec.create)
    rows = (
        ("replay-wait", f"The longest wait of {len(workload)} mixed jobs", "s"),
        ("replay-large", f"The same, of the {_LARGE}-GPU jobs", "s"),
        ("replay-second", "The same, of an owner behind another's backlog", "s"),
        ("replay-use", "The GPUs' use, until the last job's end", "%"),
    )
    for (name, measure, unit), ours, swarms in zip(rows, queued, plain, strict=True):
        yield Result(name, measure, ours, unit, beside={"plain Swarm": swarms})


def _workload() -> list[_Job]:
    chance, workload = random.Random(1), []
    for owner, sizes, span in _TEAM:
        for number, gpus in enumerate(sizes):
            seconds = round(chance.uniform(8, 16), 1)
            request = Request(owner, gpus, time=seconds * _LIMIT)
            workload.append(_Job(chance.uniform(*span), f"{owner}{number}", seconds, request))
    return sorted(workload)


def _create_service(client: docker.APIClient, name: str, request: Request, job: Program) -> None:
    """Creates a service that runs once, which is how to run a job without the queue."""
    mounts = [Mount(each.target, each.source, "bind") for each in job.mounts]
    task = TaskTemplate(
        ContainerSpec(job.image, args=list(job.command), env=job.environment, mounts=mounts),
        Resources(generic_resources={KIND: request.gpus}),
        RestartPolicy("none"),
    )
    client.create_service(task, name)


def _replay(workload: Sequence[_Job], submit: _Submit) -> _Figures:
    with runs.swarm(_LARGE, [_LARGE] * (_NODES - 1)) as queue:
        start, sent = runs.now(), {}
        with contextlib.closing(api.connect(queue.manager)) as client:
            for job in workload:
                time.sleep(max(0, start + job.sent - runs.now()))
                sent[job.name] = runs.now()
                submit(client, job.name, job.request, runs.timed(job.name, f"sleep {job.seconds}"))
        wait_for(lambda: len(runs.finished_runs(queue)) >= len(sent), "every job", timeout=300)
        finished = runs.finished_runs(queue)
    sizes = sorted((job.name, job.request.gpus) for job in workload)
    assert sorted((run.name, len(run.gpus)) for run in finished) == sizes, "not each ran once"
    waits = {run.name: run.began - sent[run.name] for run in finished}
    used = sum(len(run.gpus) * (run.ended - run.began) for run in finished)
    offered = _NODES * _LARGE * (max(run.ended for run in finished) - start)
    return _Figures(
        wait=max(waits.values()),
        large_wait=max(waits[job.name] for job in workload if job.request.gpus == _LARGE),
        second_wait=max(waits[job.name] for job in workload if job.request.owner == _SECOND_OWNER),
        use=used / offered * 100,
    )
