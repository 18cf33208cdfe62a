"""Joins Swarm's counts, the agents' answers and the running jobs into pools of GPUs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agent.allocation.assignment import names_mig_device
from agent.cluster.records import AgentAnswer, Answers, Swarm, SwarmNode
from agent.cluster.rules import fit, offers
from agent.cluster.rules.bookings import Bookings, bookings, gpu_kinds
from agent.cluster.scheduling_records import GpuQuery
from agent.jobs.records import STOP_GRACE, Job, Request
from agent.jobs.rules.progress import start_of
from agent.model.phrases import counted

# When a GPU comes free, where no time limit tells.
ANY_MOMENT = -math.inf  # a job has it
NOT_BY_ITSELF = math.inf  # something else has it, such as a service
_LASTING = 600.0  # a service that has had a GPU for so long is taken to stay


@dataclass
class Pool:
    """Holds one node's GPUs of one kind that are in service, by their positions in its answer."""

    node: SwarmNode
    kind: str
    answer: AgentAnswer
    free: list[int] = field(default_factory=list)
    busy: dict[int, float] = field(default_factory=dict)  # with the time at which each comes free
    lasting: set[int] = field(default_factory=set)  # the busy ones that are not worth waiting for

    @property
    def is_gated(self) -> bool:
        """Tells whether the node has the gate in force."""
        return self.answer.status is not None and self.answer.status["gate"]

    def suited_to(self, query: GpuQuery) -> frozenset[int]:
        """Returns the GPUs that would do, free or not. A pool that may give others has none."""
        gpus = {at: self.answer.gpus[at] for at in (*self.free, *self.busy)}
        suited = frozenset(at for at, gpu in gpus.items() if offers.is_wanted(gpu, query))
        # Only the gate can choose among a kind's GPUs, and it swaps no instance for another size.
        can_choose = self.is_gated and not any(names_mig_device(g.uuid) for g in gpus.values())
        return suited if can_choose or len(suited) == len(gpus) else frozenset()


def pools_of(swarm: Swarm, answers: Answers, jobs: Sequence[Job]) -> list[Pool]:
    """Lists the pools of the nodes that take tasks, and whose agents have answered."""
    on_node: dict[str, list[tuple[Job, tuple[str, ...]]]] = {}
    for job in jobs:
        attempt, over = job.record.attempt, {p.node_id for p in job.parts if not p.holds}
        if attempt is not None and job.record.phase not in ("queued", "ended"):
            for seat in attempt.seats:
                if seat.node_id not in over:
                    on_node.setdefault(seat.node_id, []).append((job, seat.gpus))
    return [
        pool
        for node_id, booked in bookings(swarm).items()
        if booked.node.takes_tasks and node_id in answers
        for pool in _pools(booked, answers[node_id], on_node.get(node_id, []), swarm.taken_at)
    ]


def _pools(
    booked: Bookings, answer: AgentAnswer, jobs: Sequence[tuple[Job, tuple[str, ...]]], now: float
) -> Iterator[Pool]:
    until: dict[str, float] = {}
    for job, chosen in jobs:
        seen = [g.uuid for g in answer.gpus if any(h.service == job.name for h in g.holders)]
        until |= dict.fromkeys(seen or chosen, end_of(job, now))
    for kind, counts in booked.pools.items():
        pool = Pool(booked.node, kind, answer)
        for at, gpu in enumerate(answer.gpus):
            if gpu.kind != kind or gpu.state in ("faulty", "cordoned", "excluded"):
                continue
            if gpu.state == "free" and gpu.uuid not in until:
                pool.free.append(at)
            else:
                pool.busy[at] = until.get(gpu.uuid, NOT_BY_ITSELF)
                is_old = any(now - (each.held_since or now) > _LASTING for each in gpu.holders)
                if is_old and gpu.uuid not in until:
                    pool.lasting.add(at)
        # Swarm may have booked a task that has yet to show on the node, or the other way round.
        unplaced = sum(
            job.request.gpus
            for job, _ in jobs
            if kind in job.service.needs.resources
            and all(part.node_id != booked.node.id for part in job.parts)
        )
        while len(pool.free) > max(0, counts.free - unplaced):
            pool.busy[pool.free.pop()] = ANY_MOMENT
        if pool.free or pool.busy:
            yield pool


def end_of(job: Job, now: float) -> float:
    """Returns when a job that was let go will have ended, by its time limit."""
    if job.request.time is None or job.record.phase != "placed":
        return ANY_MOMENT
    return (start_of(job, now) or now) + job.request.time + STOP_GRACE


def why_never(request: Request, swarm: Swarm, answers: Answers) -> tuple[str, str] | None:
    """Gives the cause and the fix if no nodes could ever meet a request, even when mended and idle.

    A node whose agent is silent is taken to have the GPUs that are asked for.
    """
    of_gpus = gpu_kinds(swarm, answers)
    sizes = {
        kind: [_size(node, kind, answers.get(node.id), request.query) for node in swarm.nodes]
        for kind in of_gpus
    }
    if not sizes:
        fix = "Run `swarm-gpu-agent install` on a node that has some, or see `docker gpu doctor`."
        return "No node offers GPUs.", fix
    large = max(sum(size >= request.gpus for size in each) for each in sizes.values())
    if large >= request.nodes:
        return None
    most, wanted = max(map(max, sizes.values())), describe(request)
    if large:
        cause = f"It needs {request.nodes} nodes with {wanted} each, and the swarm has {large}."
        return cause, f"Ask for --nodes {large}, or for fewer GPUs on each."
    if most:
        return f"It needs {wanted} on one node, and no node has more than {most}.", (
            f"Ask for --gpus {most}, and spread it with --nodes."
        )
    return f"No node has {describe(request, count=1)} that a job could be sure to get.", (
        "`docker gpu ls` shows the models. Each MIG size needs a kind of its own in `gpus.kinds`, "
        "and without the gate each model does too."
    )


def _size(node: SwarmNode, kind: str, answer: AgentAnswer | None, query: GpuQuery) -> int:
    offered = fit.offer(node, kind)
    if answer is None or not answer.gpus:
        return offered
    listed = [at for at, gpu in enumerate(answer.gpus) if gpu.kind == kind]
    if not (query.model or query.min_memory) and len(listed) < offered:
        # It has lost one, unless these are replicas.
        listed_all = answer.status is not None and answer.status.get("replicas", 1) > 1
        if not listed_all:
            return offered
    return len(Pool(node, kind, answer, listed).suited_to(query))


def describe(request: Request, count: int | None = None) -> str:
    """Puts one node's share of a request into words, as in "2 GPUs like '*H100*'"."""
    words = counted(request.gpus if count is None else count, "GPU")
    if request.model:
        words += f" named like {request.model!r}"
    if request.min_memory:
        words += f" of {fit.memory(request.min_memory)} or more"
    return words
