"""What happens to the swarm, one thing after another, while the episodes go on."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator

from rig.product import COMMAND
from soak.swarm import ingredients
from soak.swarm.cast import Cast
from soak.swarm.site import Site
from soak.swarm.stage import Stage
from soak.swarm.truth import MIG, WHOLE, Cordon, Order, Span
from soak.truth import Window

Fault = Callable[[Stage, random.Random], None]
_NO_DOCKER = frozenset(["evidence-missing:docker", "evidence-missing:dockerd-config"])
_SLOWLY = 0.3  # between two questions to a manager


def cordon_free_gpu(stage: Stage, chance: random.Random) -> None:
    site, pool = chance.choice(stage.sites), chance.choice([WHOLE, MIG])
    with Cast(stage, site, "rush") as cast, _withheld(cast, pool, chance):
        _see_through(cast, *_rush(cast, pool))


def cordon_held_gpu(stage: Stage, chance: random.Random) -> None:
    """On a full node. When that GPU's holder ends, Swarm books a job that must wait at the gate."""
    site, pool = chance.choice(stage.sites), chance.choice([WHOLE, MIG])
    size = len(site.truth.pools[pool])
    with stage.alone_at(site), Cast(stage, site, "rush") as cast:
        holder, *others = chance.sample(cast.tasks(size, pool=pool), size)
        cast.compute(holder, holder.assigned)
        with _cordoned(cast, *holder.assigned):
            rush = _rush(cast, pool)
            cast.end(holder)
            for task in others:
                cast.end(task)
            _see_through(cast, *rush)
            _await_placeholders(cast, "holds")
        cast.tasks(size, pool=pool)  # every GPU is to be had again


@contextlib.contextmanager
def _cordoned(cast: Cast, gpu: str) -> Iterator[None]:
    site = cast.site
    site.node.run(COMMAND, "cordon", gpu, timeout=site.patience)
    cordon = Cordon(time.monotonic(), gpu=gpu)
    site.truth.cordons.append(cordon)
    try:
        yield
    finally:
        cordon.until = time.monotonic()
        site.node.run(COMMAND, "uncordon", gpu, timeout=site.patience)
        site.demand(lambda: not cast.placeholders(), "the placeholder to go", _SLOWLY)


@contextlib.contextmanager
def _withheld(cast: Cast, pool: str, chance: random.Random) -> Iterator[None]:
    """The episodes keep away until the placeholder holds, as Swarm could book the GPU till then."""
    with contextlib.ExitStack() as stack:
        with cast.stage.alone_at(cast.site):
            stack.enter_context(_cordoned(cast, chance.choice(sorted(cast.site.truth.pools[pool]))))
            _await_placeholders(cast, "holds")
        yield


def _await_placeholders(cast: Cast, *states: str) -> None:
    cast.site.demand(lambda: cast.placeholders() == [*states], f"placeholders: {states}", _SLOWLY)


def _rush(cast: Cast, pool: str) -> tuple[Order, int]:
    """Twice as many jobs as the pool has GPUs, each with one try. Returns once some must wait."""
    count = 2 * len(cast.site.truth.pools[pool])
    order = cast.order(count, pool=pool, life=1)
    cast.site.wait(lambda: cast.is_queueing(order) or len(cast.runs(order)) == count, 0.1)
    cast.site.truth.seen[ingredients.QUEUE] += cast.is_queueing(order)
    return order, count


def _see_through(cast: Cast, order: Order, count: int) -> None:
    cast.finished(order, count)
    cast.clear()


def demote_leader(stage: Stage, chance: random.Random) -> None:
    @contextlib.contextmanager
    def demoted(leader: Site) -> Iterator[None]:
        manager_in_use, name = stage.manager_in_use.node, leader.node.name

        def is_a_worker() -> bool:
            role = leader.node.docker("info", "--format={{.Swarm.ControlAvailable}}")
            record = stage.nodes(stage.manager_in_use).get(leader)
            return role == "false" and record is not None and "ManagerStatus" not in record

        manager_in_use.docker("node", "demote", name)
        yield
        leader.demand(is_a_worker, "the demotion", _SLOWLY)
        promote = ("docker", "node", "promote", name)
        leader.demand(
            lambda: not manager_in_use.run(*promote, check=False).returncode, "a promotion", 1
        )

    _hold_election(stage, chance, demoted)


def freeze_leader(stage: Stage, chance: random.Random) -> None:
    """Tasks run there, but none is starting, as containerd would fail that start."""

    @contextlib.contextmanager
    def frozen(leader: Site) -> Iterator[None]:
        send = ("systemctl", "kill", "--kill-whom=main", "docker.service", "--signal")
        with stage.alone_at(leader), Cast(stage, leader, "frozen") as cast:
            for task in cast.tasks(2):
                cast.compute(task, task.assigned)
            with _blackout(leader, "dockerd frozen", _NO_DOCKER):
                leader.node.run(*send, "STOP")
                try:
                    yield
                finally:
                    leader.node.run(*send, "CONT")

    _hold_election(stage, chance, frozen)


def restart_leader(stage: Stage, chance: random.Random) -> None:
    """Its own tasks end first, as after a drain. dockerd stays away until another leads."""

    @contextlib.contextmanager
    def stopped(leader: Site) -> Iterator[None]:
        with stage.alone_at(leader), _blackout(leader, "dockerd restarted", _NO_DOCKER):
            leader.node.run("systemctl", "stop", "docker.service")
            try:
                yield
            finally:
                leader.node.restart_docker()

    _hold_election(stage, chance, stopped)


def _hold_election(
    stage: Stage,
    chance: random.Random,
    depose: Callable[[Site], contextlib.AbstractContextManager[None]],
) -> None:
    """Meanwhile jobs wait beside a withheld GPU on a manager, and tasks run on the worker.

    No job ends on that manager until the swarm is whole: Swarm would count it against the node
    once more, and could evict the placeholder.
    """
    worker = stage.worker
    worker.demand(lambda: stage.leader(stage.manager_in_use), "a leader", _SLOWLY)
    leader = stage.leader(stage.manager_in_use)
    stage.manager_in_use, site = chance.sample(
        [each for each in stage.managers if each is not leader], 2
    )
    pool, election = chance.choice([WHOLE, MIG]), Span(time.monotonic())
    for each in stage.sites:
        each.truth.elections.append(election)
    with (
        Cast(stage, site, "rush") as cast,
        _withheld(cast, pool, chance),
        _double_booking(stage),
    ):
        with stage.alone_at(site):
            holders = cast.tasks(len(site.truth.pools[pool]) - 1, pool=pool)
            rush = _rush(cast, pool)
            with depose(leader):
                if worker.wait(
                    lambda: stage.leader(stage.manager_in_use) not in (None, leader), _SLOWLY
                ):
                    leader.truth.seen[ingredients.ELECTION] += 1
            worker.demand(stage.is_whole, "the swarm to be whole again", _SLOWLY)
        for task in holders:
            cast.end(task)
        _see_through(cast, *rush)
    election.until = time.monotonic()


@contextlib.contextmanager
def _double_booking(stage: Stage) -> Iterator[None]:
    """A new leader takes the first UUIDs of a node for the held ones, whichever really are."""
    worker, size = stage.worker, len(stage.worker.truth.pools[WHOLE])
    with stage.alone_at(worker), Cast(stage, worker, "twin") as cast:
        last_two = [gpu.uuid for gpu in worker.node.driver.gpus[size - 2 : size]]
        for task in cast.tasks(size):
            if task.assigned.isdisjoint(last_two):
                cast.end(task)
        worker.demand(lambda: cast.bookings() == 2, "the leader to hear of it", _SLOWLY)
        try:
            yield
            for task in cast.tasks(size - 2):
                cast.compute(task, task.assigned)
            cast.clear()
            (wide,) = cast.tasks(size=size)  # Swarm's list now has those two UUIDs twice
            worker.truth.seen[ingredients.REPEAT] += 0 < len(wide.swarms_pick) < size
        finally:
            cast.clear()
            _recount(stage, cast)


def _recount(stage: Stage, cast: Cast) -> None:
    """Swarm loses UUIDs to a double booking, until the node is updated with no task on it."""
    name = stage.worker.node.name
    stage.worker.demand(lambda: not cast.bookings(), "the worker's tasks to go", _SLOWLY)
    stage.manager_in_use.node.docker(
        "node", "update", f"--label-add=recount={time.monotonic()}", name
    )


def restart_agent(stage: Stage, chance: random.Random) -> None:
    """One hold outlasts the gap, one ends in it, and one begins in it, by the gate alone."""
    site = chance.choice(stage.sites)
    with stage.alone_at(site), Cast(stage, site, "gap") as cast:
        stays, leaves = cast.tasks(2)
        with _blackout(site, "agent restarted"):
            site.agent.terminate()
            site.agent.wait(site.patience)
            cast.end(leaves)
            comes = cast.order()
            site.wait(lambda: cast.runs(comes))
            site.start_agent()
        cast.running(comes)
        site.truth.seen[ingredients.AGENT_RESTART] += cast.is_alive(stays)


@contextlib.contextmanager
def _blackout(site: Site, name: str, explains: frozenset[str] = frozenset()) -> Iterator[None]:
    """It lasts until the agent has resolved what it explains."""
    window = Window(name, time.monotonic(), explains=explains, spoils_kills=True)
    blackout = Span(window.since)
    site.truth.windows.append(window)
    site.truth.blackouts.append(blackout)
    yield
    site.demand(lambda: explains.isdisjoint(site.journal.open_findings()), "the agent to recover")
    window.until = blackout.until = time.monotonic()


ELECTIONS = (demote_leader, freeze_leader, restart_leader)
FAULTS: tuple[Fault, ...] = (*ELECTIONS, cordon_free_gpu, cordon_held_gpu, restart_agent)
