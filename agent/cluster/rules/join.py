"""Describes one node's GPUs from its agent's answer and Swarm's bookings.

For a task that the agent has seen, its answer counts, since the gate may have chosen another GPU.
Swarm's bookings fill in the rest, and can only ever make a GPU held or unknown.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from agent.allocation.assignment import ALL, canonical, expand, gpu_of
from agent.cluster.overview_records import GpuView, NodeView
from agent.cluster.records import AgentAnswer, AgentGpu, GpuHolder, Swarm, Task
from agent.cluster.rules.bookings import Bookings, KindPool

_MAX_COUNTED = 256  # a count is whatever someone typed into daemon.json


def join(swarm: Swarm, bookings: Bookings, answer: AgentAnswer, kinds: Collection[str]) -> NodeView:
    """Lists a node's GPUs, adding the GPUs and holders that only Swarm knows of."""
    pools = [pool for kind, pool in bookings.pools.items() if kind in kinds]
    gpus = list(answer.gpus)
    for pool in pools:
        gpus += _unlisted(pool, gpus, answer.cordoned)
    booked: list[list[GpuHolder]] = [[] for _ in gpus]
    for task in _unseen(bookings.tasks, answer):
        for place in _places(task, gpus, booked, kinds):
            booked[place].append(_holder(task, swarm))
    return NodeView(
        bookings.node,
        answer,
        tuple(GpuView(gpu, tuple(holders)) for gpu, holders in zip(gpus, booked, strict=True)),
        offered=sum(pool.offered for pool in pools),
        unbooked=sum(pool.free for pool in pools),
        withheld=sum(pool.withheld for pool in pools),
    )


def is_container_of(task: Task, container_id: str, container_name: str) -> bool:
    """Tells whether a container is the task's, by its id or by its name.

    The name is needed because a manager learns a container's id some time after its start.
    """
    return container_id == task.container_id or container_name.endswith(f".{task.id}")


def _named_by(value: str, gpus: Sequence[AgentGpu]) -> list[int]:
    """Lists the positions in `gpus` that a value names. WSL has one value for them all."""
    if gpu_of(value) == ALL:
        return list(range(len(gpus)))
    uuids = [gpu.uuid for gpu in gpus]
    uuid = expand(value, uuids)
    return [] if uuid is None else [uuids.index(uuid)]


def _unlisted(
    pool: KindPool, listed: Sequence[AgentGpu], cordoned: Collection[str]
) -> list[AgentGpu]:
    """Lists the GPUs that Swarm offers and no agent has reported."""
    if pool.values:
        uuids = [canonical(value) for value in pool.gpus if not _named_by(value, listed)]
    elif any(gpu.kind in (pool.kind, None) for gpu in listed):
        uuids = []
    else:
        uuids = [""] * min(pool.offered, _MAX_COUNTED)
    return [
        AgentGpu(
            uuid, "", kind=pool.kind, state="cordoned" if expand(uuid, cordoned) else "unknown"
        )
        for uuid in uuids
    ]


def _unseen(tasks: Iterable[Task], answer: AgentAnswer) -> Iterator[Task]:
    """Yields the tasks with assigned resources for which the agent reports no GPUs.

    They are pulling their image or waiting to restart, or else the agent gave no answer.
    """
    containers = [
        (container["id"], container["name"])
        for container in answer.containers
        if container["assigned"] is not None
    ]
    for task in tasks:
        if task.id in answer.waiting:  # it has no GPU yet, whichever Swarm named
            continue
        if task.assigned and not any(is_container_of(task, *each) for each in containers):
            yield task


def _places(
    task: Task, gpus: Sequence[AgentGpu], booked: Sequence[list[GpuHolder]], kinds: Collection[str]
) -> set[int]:
    """Returns the positions in `gpus` that Swarm booked for a task.

    A count names no GPU, so it is put down against the first that nobody has.
    """
    places: set[int] = set()
    for kind, amount in task.assigned.items():
        if kind not in kinds:
            continue
        if amount.values:
            places.update(place for value in amount.values for place in _named_by(value, gpus))
            continue
        vacant = [
            place
            for place, gpu in enumerate(gpus)
            if gpu.kind in (kind, None) and gpu.state in ("free", "unknown") and not booked[place]
        ]
        places.update(vacant[: amount.count])
    return places


def _holder(task: Task, swarm: Swarm) -> GpuHolder:
    service = swarm.service(task.service_id)
    return GpuHolder(
        task.container_id,
        task.name,
        service=service.name if service else "",
        stack=service.stack if service else None,
        held_since=task.state_since,
    )
