"""What the swarm's users do. None of it takes any notice of the faults."""

import random
from collections.abc import Callable

from soak.swarm.client import Client
from soak.swarm.stage import GPUS
from soak.swarm.truth import BATCH, ONCE, SERVER
from soak.swarm.workload import UNTIL_STOPPED

Episode = Callable[[Client, random.Random], None]
_OWNERS = ("ada", "bob", "cy")


def sweep(client: Client, chance: random.Random) -> None:
    """Short tasks with one try each, wherever there is room."""
    with client.service("sweep", ONCE, chance.randint(6, 12), life=chance.random()) as order:
        client.await_end(order)


def rush(client: Client, chance: random.Random) -> None:
    """More of them than one node has GPUs, so that each is handed on as it comes free."""
    node, life = chance.choice(client.stage.nodes), chance.uniform(0, 0.5)
    with client.service("rush", ONCE, 2 * GPUS, life=life, on=node) as order:
        client.await_end(order)


def wide(client: Client, chance: random.Random) -> None:
    gpus, life = chance.randint(2, 3), chance.random()
    with client.service("wide", ONCE, 3, gpus=gpus, life=life) as order:
        client.await_end(order)


def training(client: Client, chance: random.Random) -> None:
    """Long enough to meet a fault or two."""
    life = client.stage.plan.scaled(chance.uniform(20, 70))
    with client.service("training", ONCE, 2, life=life) as order:
        client.await_end(order)


def finished_job(client: Client, chance: random.Random) -> None:
    """A replicated-job that is left for a while when it is done, as Swarm still counts it."""
    with client.service("finished", BATCH, life=chance.random()) as order:
        client.await_end(order)
        client.stage.rest(chance.uniform(5, 60))


def slow_removal(client: Client, chance: random.Random) -> None:
    """It is removed at work, and keeps its GPUs while it saves."""
    stopping = chance.uniform(2, 15)
    with client.service("slow", SERVER, 2, life=UNTIL_STOPPED, stopping=stopping) as order:
        client.await_start(order)
        client.stage.rest(chance.uniform(0, 10))


def job(client: Client, chance: random.Random) -> None:
    owner, gpus, life = chance.choice(_OWNERS), chance.randint(1, 2), chance.uniform(0, 3)
    with client.job("job", owner, 1, gpus=gpus, life=life) as order:
        client.await_end(order)


def job_in_parts(client: Client, chance: random.Random) -> None:
    owner, parts, life = chance.choice(_OWNERS), chance.randint(2, 3), chance.uniform(0, 8)
    with client.job("parts", owner, parts, gpus=chance.randint(1, 2), life=life) as order:
        client.await_end(order)


def cancelled_job(client: Client, chance: random.Random) -> None:
    """In line, on its way, or at work."""
    owner, parts = chance.choice(_OWNERS), chance.randint(1, 2)
    with client.job("cancelled", owner, parts, gpus=1, life=UNTIL_STOPPED) as order:
        client.stage.rest(chance.uniform(0, 8))
        client.cancel(order)
        client.await_end(order)


def overdue_job(client: Client, chance: random.Random) -> None:
    owner, limit = chance.choice(_OWNERS), round(client.stage.plan.scaled(20)) or 1
    with client.job("overdue", owner, 1, gpus=1, life=UNTIL_STOPPED, limit=limit) as order:
        client.await_end(order)


# Each group has lanes of its own, so that the slow cannot crowd out the quick. With how many lanes,
# and how often each episode is played.
GROUPS: tuple[tuple[int, dict[Episode, int]], ...] = (
    (4, {sweep: 5, rush: 2, wide: 1}),
    (7, {job: 5, job_in_parts: 5, cancelled_job: 1, overdue_job: 1}),
    (3, {training: 3, slow_removal: 8, finished_job: 1}),
)
