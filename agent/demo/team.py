"""Simulates a team's swarm for `demo --board`. The real rules make the documents from it."""

import random
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from agent.allocation.assignment import DEFAULT_KIND
from agent.board.documents import MOST_HOLDS, Source
from agent.board.server import serve
from agent.cluster.document import cluster_document
from agent.cluster.records import (
    AgentAnswer,
    AgentGpu,
    Amount,
    Answers,
    GpuHolder,
    Needs,
    Service,
    Swarm,
    SwarmNode,
    Task,
)
from agent.cluster.rules.overview import overview
from agent.cluster.rules.usage import coverage, history_rows, usage_rows
from agent.demo import week
from agent.gpus.symptoms import RESET
from agent.host import installation
from agent.jobs import label
from agent.jobs.document import jobs_document
from agent.jobs.records import Attempt, Record, Request, Seat
from agent.model.assessment import Finding
from agent.model.documents import Document, finding_document
from agent.model.findings import new_finding
from agent.status.records import HealthJson, ServedStatus
from agent.util.say import say

_GIB, _HOUR = 2**30, 3600
_H100, _A100, _L40S = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA L40S"


class Work(NamedTuple):
    """Describes a task that holds GPUs."""

    service: str
    owner: str
    gpus: Sequence[int]
    hours: float  # for which it has run
    load: int  # percent; at 0 it has been idle for most of that time
    limit: float | None = None  # in hours, if it is a job of the queue


class Node(NamedTuple):
    """Describes a node, with what runs on it and what ails it."""

    model: str
    gpus: int
    works: Sequence[Work]
    faulty: int | None = None
    hot: int | None = None
    is_silent: bool = False


NODES = {
    "gpu-1": Node(_H100, 8, [Work("pretrain", "ada", range(8), 19, 96, limit=24)]),
    "gpu-2": Node(
        _H100,
        8,
        [Work("finetune", "chen", range(4), 3.2, 88, limit=8), Work("notebook", "bob", [4], 7, 0)],
        faulty=6,
    ),
    "gpu-3": Node(
        _A100,
        8,
        [Work("sweep", "dara", range(3), 1.4, 71, limit=4), Work("whisper", "eli", [3, 4], 52, 43)],
        hot=1,
    ),
    "gpu-4": Node(_L40S, 4, [Work("render", "eli", [0], 9, 64)]),
    "gpu-5": Node(_L40S, 4, [Work("embed", "bob", [0, 1], 30, 55)], is_silent=True),
}
_QUEUED = {
    "ablation": Request("dara", 8, time=6 * _HOUR, model="*H100*"),
    "eval-70b": Request("ada", 4, time=2 * _HOUR, min_memory=60 * _GIB),
}
_WAITING = Service(
    "serve", "serve", Needs({DEFAULT_KIND: 2}, constraints=("node.hostname==gpu-1",))
)


def show_board(address: tuple[str, int]) -> None:
    """Serves the board of the simulated swarm."""
    say("SIMULATED: the real board and rules, on a swarm with no real GPU or Docker.")
    team = Team(NODES)
    serve(Source(team.status, team.history, team.usage), address, ())


class Team:
    """Answers as a swarm and its agents would. Only the load and the clock move."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._start = time.time()

    def status(self) -> Document:
        """Returns the document of `cluster status`."""
        swarm = self._swarm()
        answers = self._silence() | {name: self._answer(name) for name in self._answering()}
        jobs = jobs_document(swarm, answers)["jobs"]
        return cluster_document(overview(swarm, answers)) | {"jobs": jobs}

    def history(self, since: float) -> Document:
        """Returns as much of `cluster history` as the board draws."""
        swarm, answers = self._swarm(), self._records(week.history, since)
        return history_rows(swarm, answers, MOST_HOLDS) | coverage(swarm, answers)

    def usage(self, since: float) -> Document:
        """Returns as much of `cluster usage --by owner` as the board draws."""
        swarm, answers = self._swarm(), self._records(week.usage, since)
        return {"rows": usage_rows(swarm, answers, "owner")} | coverage(swarm, answers)

    def _records(
        self, tell: Callable[[Sequence[week.Hold], float], Document], since: float
    ) -> Answers:
        answers = self._silence()
        for name in self._answering():
            holds = [hold for gpu in self._gpus(name) for hold in week.holds(gpu, self._start)]
            answers[name] = AgentAnswer("ok", document=tell(holds, since))
        return answers

    def _answering(self) -> list[str]:
        return [name for name, node in self._nodes.items() if not node.is_silent]

    def _silence(self) -> dict[str, AgentAnswer]:
        silent = AgentAnswer("unreachable", "Its agent did not answer within 2 s.")
        return {name: silent for name, node in self._nodes.items() if node.is_silent}

    def _swarm(self) -> Swarm:
        nodes, services = [], [_WAITING]
        tasks = [Task("new", "serve", "serve.1", needs=_WAITING.needs, created_at=self._ago(0.2))]
        for name, node in self._nodes.items():
            values = _uuids(name, range(node.gpus))
            nodes.append(
                SwarmNode(name, name, resources={DEFAULT_KIND: Amount(len(values), values)})
            )
            for work in node.works:
                services.append(self._service(name, work))
                tasks.append(self._task(name, work))
        for age, (name, request) in enumerate(_QUEUED.items(), 1):
            labels = _job_labels(name, Record(request))
            services.append(Service(name, name, labels=labels, created_at=self._ago(0.7 / age)))
        return Swarm(tuple(nodes), tuple(services), tuple(tasks), time.time())

    def _service(self, node: str, work: Work) -> Service:
        name, start, labels = work.service, self._ago(work.hours), {}
        if work.limit is not None:
            request = Request(work.owner, len(work.gpus), time=work.limit * _HOUR)
            attempt = Attempt(1, start, (Seat(node, node, _uuids(node, work.gpus)),), is_gated=True)
            labels = _job_labels(name, Record(request, "placed", attempt))
        needs = Needs({DEFAULT_KIND: len(work.gpus)})
        return Service(name, name, needs, labels=labels, created_at=start)

    def _task(self, node: str, work: Work) -> Task:
        name, count = f"{work.service}.1", len(work.gpus)
        return Task(
            id=name,
            service_id=work.service,
            name=name,
            node_id=node,
            state="running",
            needs=Needs({DEFAULT_KIND: count}),
            assigned={DEFAULT_KIND: Amount(count, _uuids(node, work.gpus))},
            container_id=name,
            state_since=self._ago(work.hours),
            force_update=1,
        )

    def _answer(self, name: str) -> AgentAnswer:
        node = self._nodes[name]
        tasks = {f"{work.service}.1": _uuids(name, work.gpus) for work in node.works}
        status = {  # of the document, `cluster status` reads only these
            "containers": [{"id": key, "name": key, "assigned": tasks[key]} for key in tasks],
            "findings": [finding_document(finding) for finding in _findings(name, node)],
            "cordons": [],
            "gate": True,
            "version": installation.version(),
        }
        return AgentAnswer("ok", gpus=tuple(self._gpus(name)), status=cast(ServedStatus, status))

    def _gpus(self, name: str) -> Iterator[AgentGpu]:
        node = self._nodes[name]
        memory = (48 if node.model == _L40S else 80) * _GIB
        works = {index: work for work in node.works for index in work.gpus}
        for index, value in enumerate(_uuids(name, range(node.gpus))):
            gpu = AgentGpu(value, str(index), node.model, DEFAULT_KIND, "free", memory, 0, 0)
            if index == node.faulty:
                gpu = replace(gpu, state="faulty")
            elif index in works:
                gpu = self._held(gpu, works[index], memory)
            yield replace(gpu, health=_health(node, index, gpu.utilization or 0))

    def _held(self, gpu: AgentGpu, work: Work, memory: int) -> AgentGpu:
        used = memory * (45 + work.load // 2) // 100
        holder = GpuHolder(
            container=f"{work.service}.1",
            name=f"{work.service}.1",
            service=work.service,
            owner=work.owner,
            gpu_memory_bytes=used,
            held_since=self._ago(work.hours),
            idle_seconds=0 if work.load else time.time() - self._ago(work.hours * 0.8),
        )
        load = work.load + random.randint(-3, 3) if work.load else 0
        return replace(
            gpu, state="held", memory_used_bytes=used, utilization=load, holders=(holder,)
        )

    def _ago(self, hours: float) -> float:
        return self._start - hours * _HOUR


def _uuids(node: str, indexes: Sequence[int]) -> tuple[str, ...]:
    return tuple(f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}')}" for index in indexes)


def _job_labels(name: str, record: Record) -> dict[str, str]:
    return {label.JOB: label.dump(record, name), label.OPEN: ""}


def _health(node: Node, index: int, load: float) -> HealthJson:
    state, cause, celsius = "ok", "", 31 + int(load * 0.4)
    if index == node.faulty:
        state, cause = "faulty", "ecc-uncorrectable"
    elif index == node.hot:
        state, cause, celsius = "degraded", "thermal-slowdown", 89
    return {
        "state": state,
        "cause": cause,
        "cuda": "passed",
        "temperature_celsius": celsius,
        "power_watts": 70 + int(load * 3),
    }


def _findings(name: str, node: Node) -> Iterator[Finding]:
    if node.faulty is not None:
        message = f"GPU {node.faulty} has had 2 uncorrectable ECC errors since its reset."
        yield new_finding("gpu-fault", name, message, RESET.format(index=node.faulty))
    if node.hot is not None:
        yield new_finding("gpu-degraded", name, f"GPU {node.hot} is slowed by heat, at 89 C.")
    for work in node.works:
        if not work.load:
            message = f"{work.service}.1 has done no work for hours. Its owner is {work.owner}."
            yield new_finding("idle-reservation", work.service, message, service=work.service)
