"""The lives that containers lead under the gate."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator

from soak.swarm import ingredients, jobs
from soak.swarm.cast import Cast
from soak.swarm.truth import LEASED, MIG, WHOLE, Order, Run
from soak.truth import GRACE

Episode = Callable[[Cast, random.Random], None]
_NO_ACCESS = "evidence-missing:access"
_TOO_MANY = 99


def _work(cast: Cast, chance: random.Random, *orders: tuple[Order, int]) -> None:
    for order, count in orders:
        for run in cast.running(order, count):
            cast.compute(run, run.assigned)
    time.sleep(chance.uniform(0, 0.5))


def healthy(cast: Cast, chance: random.Random) -> None:
    _work(cast, chance, (cast.order(3), 3), (cast.order(2, pool=MIG), 2))


def wide(cast: Cast, chance: random.Random) -> None:
    _work(cast, chance, (cast.order(size=3), 1), (cast.order(pool=MIG, size=2), 1))


def queue(cast: Cast, chance: random.Random) -> None:
    """More jobs than GPUs, each with one try, so that each GPU is handed on as it comes free."""
    order = cast.order(10, pool=chance.choice([WHOLE, MIG]), life=chance.uniform(0, 0.6))
    cast.finished(order, 10)


def leases(cast: Cast, chance: random.Random) -> None:
    """By a service, and by `docker run` at the same moment."""
    _work(cast, chance, (cast.order(pool=LEASED), 1), (cast.container(), 1))


def shared_lease(cast: Cast, chance: random.Random) -> None:
    size, name = chance.choice([1, 2]), f"team-{chance.getrandbits(64)}"
    _work(cast, chance, (cast.order(3, pool=LEASED, size=size, lease_name=name), 3))


def exposed(cast: Cast, chance: random.Random) -> None:
    pool = chance.choice([WHOLE, LEASED])
    for task in cast.tasks(2, pool=pool, extra=frozenset([cast.site.spare])):
        cast.expect(task)


def intruder(cast: Cast, _chance: random.Random) -> None:
    (victim,) = cast.tasks()
    cast.compute(victim, victim.assigned)
    (task,) = cast.tasks(extra=victim.assigned)
    cast.condemn(task)
    cast.compute(task, victim.assigned)
    cast.expect_kill(task)


def greedy(cast: Cast, _chance: random.Random) -> None:
    """It strays, but is at work on its own GPU too."""
    (task,) = cast.tasks(extra=frozenset([cast.site.spare]))
    cast.compute(task, [*task.assigned, cast.site.spare])
    cast.expect_mercy(task)


def cut_off(cast: Cast, chance: random.Random) -> None:
    """It is killed, and its replacement must get a GPU and be left alone."""
    order = cast.order(pool=chance.choice([WHOLE, MIG, LEASED]), retries=1)
    (task,) = cast.running(order)
    cast.condemn(task)
    cast.revoke(task)
    cast.expect_kill(task)
    cast.end(task)
    if task.got_sigkill:
        _, replacement = cast.running(order, 2)
        cast.compute(replacement, replacement.assigned)
        time.sleep(2 * GRACE)
        cast.site.truth.seen[ingredients.REPLACEMENT] += 1


def slow_to_stop(cast: Cast, _chance: random.Random) -> None:
    """Told to stop, it saves its work on the wrong GPU, while other tasks want one."""
    order = cast.order(habit=jobs.SAVES_SLOWLY, extra=frozenset([cast.site.spare]))
    (task,) = cast.running(order)
    cast.scale_to_zero(order)
    if not cast.site.wait(lambda: task.was_told_to_stop):
        raise TimeoutError(f"Swarm did not stop {task.name}")
    cast.compute(task, [cast.site.spare])
    cast.tasks(2)
    cast.expect_mercy(task)
    cast.site.truth.seen[ingredients.SLOW_STOP] += cast.is_alive(task)


@contextlib.contextmanager
def _near_a_limit(cast: Cast, controller: str, habit: str, **limits: int) -> Iterator[Run]:
    """The agent must say that it leaves the task unchecked, and then do so."""
    with cast.site.checking_under(controller):
        unchecked = cast.excuse(f"a job at its {controller} limit", _NO_ACCESS)
        (task,) = cast.tasks(habit=habit, limits=limits)
        cast.compute(task, task.assigned)
        cast.await_finding(unchecked)
        yield task
        cast.clear()
        cast.await_resolution(unchecked)


def at_pids_limit(cast: Cast, _chance: random.Random) -> None:
    """A visitor would take its cgroup over the limit, which the kernel's peak would show."""
    site = cast.site
    with _near_a_limit(cast, "pids", jobs.NEARS_PIDS_LIMIT, Pids=jobs.PIDS_LIMIT) as task:
        cast.signal(task, jobs.FILL)
        if site.wait(lambda: site.cgroup_figure(task.id, "pids", "current") >= jobs.PIDS_LIMIT):
            site.truth.seen[ingredients.PIDS_LIMIT] += 1
        time.sleep(2 * GRACE)
        if site.cgroup_figure(task.id, "pids", "peak") > jobs.PIDS_LIMIT:
            task.harm = "was taken over its pids limit"


def at_memory_limit(cast: Cast, _chance: random.Random) -> None:
    with _near_a_limit(cast, "memory", jobs.FILLS_MEMORY, MemoryBytes=jobs.MEMORY_LIMIT) as task:
        time.sleep(2 * GRACE)
        used = cast.site.cgroup_figure(task.id, "memory", "usage_in_bytes")
        cast.site.truth.seen[ingredients.MEMORY_LIMIT] += used > 0.85 * jobs.MEMORY_LIMIT


def _fails(cast: Cast, order: Order, tries: int) -> None:
    journal = cast.site.journal
    cast.failed(order, tries)
    cast.site.wait(lambda: any(journal.has_told("start_failed", c) for c in order.containers))
    if order.is_task:
        cast.site.wait(lambda: f"start-failing:{order.name}" in journal.open_findings())


def broken(cast: Cast, _chance: random.Random) -> None:
    """It fails in the runtime, after the gate has given it a GPU, which must not stay taken."""
    _fails(cast, cast.order(command=["nosuch"], retries=2, fails_by="runtime"), 3)


def refused(cast: Cast, _chance: random.Random) -> None:
    _fails(cast, cast.order(pool=LEASED, size=_TOO_MANY, fails_by="gate"), 1)
    _fails(cast, cast.container(size=_TOO_MANY, fails_by="gate"), 1)


# With how often each is played.
EPISODES: dict[Episode, int] = {
    healthy: 4,
    wide: 1,
    queue: 3,
    leases: 1,
    shared_lease: 1,
    exposed: 1,
    intruder: 1,
    greedy: 1,
    cut_off: 1,
    slow_to_stop: 1,
    at_pids_limit: 1,
    at_memory_limit: 1,
    broken: 1,
    refused: 1,
}
# Only the old node has limits, and its agent is not shown the cgroups that revoke access.
ON_THE_WORKER, ON_A_MANAGER = (at_pids_limit, at_memory_limit), (cut_off,)
