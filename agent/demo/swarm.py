"""Simulates a swarm under the real rules of `cluster status` and `cluster why`."""

import contextlib
import io
import textwrap
import time
import uuid
from dataclasses import replace
from typing import cast

import click

from agent.allocation.assignment import DEFAULT_KIND
from agent.cluster.document import cluster_document
from agent.cluster.records import (
    AgentAnswer,
    AgentGpu,
    Amount,
    GpuHolder,
    Needs,
    Service,
    Swarm,
    SwarmNode,
    Task,
)
from agent.cluster.rules.overview import overview
from agent.cluster.scheduling_documents import why_document
from agent.cluster.scheduling_screens import print_why
from agent.cluster.screen import cluster_blocks
from agent.host import installation
from agent.status.records import ServedStatus
from agent.util.screen import WIDTH, show

_GIB, _HOUR = 2**30, 3600
_MODEL, _GPUS_EACH = "NVIDIA H100 80GB HBM3", 4
# By node and GPU: the task, its owner, and for how many hours it has been idle.
_HOLDERS = {
    "gpu-1": {0: ("train.1", "ada", 0), 1: ("train.2", "ada", 0), 2: ("train.3", "ada", 0)},
    "gpu-2": {0: ("notebook.1", "bob", 5)},
}
_WAITING = Service("finetune", "finetune", Needs({DEFAULT_KIND: 4}))


def show_swarm() -> None:
    """Prints both screens for two nodes, neither of which has room for a task of four GPUs."""
    now = time.time()
    swarm = _swarm(now)
    seen = overview(swarm, {node.id: _answer(node, now) for node in swarm.nodes})
    click.echo("\n$ swarm-gpu-agent cluster status")
    show(cluster_blocks(cluster_document(seen), WIDTH))
    click.echo(f"\n$ swarm-gpu-agent cluster why {_WAITING.name}")
    with contextlib.redirect_stdout(io.StringIO()) as told:  # it leaves folding to the terminal
        print_why(why_document(_WAITING, swarm, seen.waiting[0].explanation, seen.waiting[0].tasks))
    for line in told.getvalue().splitlines():
        click.echo(textwrap.fill(line, WIDTH, break_on_hyphens=False))


def _swarm(now: float) -> Swarm:
    one = Needs({DEFAULT_KIND: 1})
    nodes, tasks = [], []
    for hostname, holders in _HOLDERS.items():
        values = tuple(f"GPU-{uuid.uuid4()}" for _ in range(_GPUS_EACH))
        nodes.append(
            SwarmNode(hostname, hostname, resources={DEFAULT_KIND: Amount(len(values), values)})
        )
        for index, (name, _, _) in holders.items():
            task = Task(
                id=name,
                service_id=name.partition(".")[0],
                name=name,
                node_id=hostname,
                state="running",
                needs=one,
                assigned={DEFAULT_KIND: Amount(1, (values[index],))},
                container_id=name,
            )
            tasks.append(task)
    tasks.append(Task("new", _WAITING.id, "finetune.1", needs=_WAITING.needs, created_at=now - 750))
    services = (
        _WAITING,
        Service("notebook", "notebook", one),
        Service("train", "train", one, replicas=3),
    )
    return Swarm(tuple(nodes), services, tuple(tasks), now)


def _answer(node: SwarmNode, now: float) -> AgentAnswer:
    gpus, containers = [], []
    for index, value in enumerate(node.resources[DEFAULT_KIND].values):
        gpu = AgentGpu(value, str(index), _MODEL, DEFAULT_KIND, "free", 80 * _GIB, 0, 0)
        if index in _HOLDERS[node.id]:
            name, owner, idle = _HOLDERS[node.id][index]
            holder = GpuHolder(
                name, name, owner=owner, held_since=now - 7.5 * _HOUR, idle_seconds=idle * _HOUR
            )
            gpu = replace(
                gpu,
                state="held",
                memory_used_bytes=36 * _GIB,
                utilization=0 if idle else 97,
                holders=(holder,),
            )
            containers.append({"id": name, "name": name, "assigned": [value]})
        gpus.append(gpu)
    # Of the document, `cluster status` reads only these.
    status = {"containers": containers, "findings": [], "cordons": []}
    node_facts = {"gate": True, "version": installation.version()}
    return AgentAnswer("ok", gpus=tuple(gpus), status=cast(ServedStatus, {**status, **node_facts}))
