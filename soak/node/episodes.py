"""The lives that tasks lead in the soak: healthy, guilty, or tempting but not to be killed."""

import random
import time
from collections.abc import Callable

from soak.node.cast import Cast


def healthy(cast: Cast, chance: random.Random) -> None:
    for task in cast.tasks(2):
        cast.compute(task, task.assigned)
    time.sleep(chance.uniform(0, 0.5))


def fleeting(cast: Cast, chance: random.Random) -> None:
    """They exit by themselves, around the time of the agent's first look."""
    cast.tasks(2, command=["sleep", f"{chance.uniform(0, 0.2):.3f}"])


def exposed(cast: Cast, _chance: random.Random) -> None:
    for task in cast.tasks(2, extra=cast.stage.spare):
        cast.expect(task)


def offender(cast: Cast, _chance: random.Random) -> None:
    (task,) = cast.tasks(extra=cast.stage.spare)
    cast.condemn(task)
    cast.compute(task, [cast.stage.spare])
    cast.expect_kill(task)


def pile_up(cast: Cast, _chance: random.Random) -> None:
    """Both see every GPU, and both compute on the first one's."""
    victim, intruder = cast.tasks(2, extra="all")
    cast.compute(victim, victim.assigned)
    cast.condemn(intruder)
    cast.compute(intruder, victim.assigned)
    cast.expect(victim)
    cast.expect_kill(intruder)


def cut_off(cast: Cast, _chance: random.Random) -> None:
    (task,) = cast.tasks()
    cast.condemn(task)
    cast.revoke(task)
    cast.expect_kill(task)


def cut_off_at_work(cast: Cast, _chance: random.Random) -> None:
    (task,) = cast.tasks()
    cast.compute(task, task.assigned)
    cast.revoke(task)
    cast.expect_mercy(task)


def greedy(cast: Cast, _chance: random.Random) -> None:
    """It strays, but is at work on its own GPU too."""
    (task,) = cast.tasks(extra=cast.stage.spare)
    cast.compute(task, [*task.assigned, cast.stage.spare])
    cast.expect_mercy(task)


def opted_out(cast: Cast, _chance: random.Random) -> None:
    (task,) = cast.tasks(extra=cast.stage.spare, labels={"swarm-gpu-agent.restart": "false"})
    cast.compute(task, [cast.stage.spare])
    cast.expect_mercy(task)


def paused(cast: Cast, _chance: random.Random) -> None:
    (task,) = cast.tasks(extra=cast.stage.spare)
    cast.expect(task)  # once it is paused, its reach cannot be checked
    cast.pause(task)
    cast.compute(task, [cast.stage.spare])
    cast.expect_mercy(task)
    task.may_be_killed_from = time.monotonic()
    cast.unpause(task)


def squatter(cast: Cast, _chance: random.Random) -> None:
    (task,) = cast.tasks(extra="all", reserves=False)
    cast.compute(task, [cast.stage.spare])
    cast.expect(task)


def twin(cast: Cast, _chance: random.Random) -> None:
    """A second container is promised a task's GPU."""
    (task,) = cast.tasks()
    second = cast.container(task.assigned)

    def is_clear_case() -> bool:
        """With a third holder, the finding need not name this one."""
        both_live = cast.is_alive(task) and cast.is_alive(second)
        return both_live and cast.stage.truth.rivals(second) == [task]

    drift = cast.plant(second, "double-booked", task.assigned, second.since)
    cast.stage.wait(lambda: cast.was_found(second, drift) or not is_clear_case())
    drift.cut_short = not is_clear_case()
    drift.stood_until = second.since  # a third holder may yet take the finding over


# With how often each is played.
EPISODES: dict[Callable[[Cast, random.Random], None], int] = {
    healthy: 4,
    fleeting: 3,
    exposed: 2,
    offender: 1,
    pile_up: 1,
    cut_off: 1,
    cut_off_at_work: 1,
    greedy: 1,
    opted_out: 1,
    paused: 1,
    squatter: 1,
    twin: 1,
}
