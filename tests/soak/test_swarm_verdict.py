"""The swarm's verdict objects to each violation, and its allowances are as narrow as stated."""

import math
from dataclasses import replace

import pytest

from soak.swarm import truth, verdict
from soak.swarm.truth import BATCH, JOB, ONCE, SERVER, Facts, Order, Run, Span, Task, Truth

SLACK = 10
EVICTED = {"state": "rejected", "error": "assigned node no longer meets constraints"}
REFUSAL = {"state": "failed", "error": "starting container failed: no GPU is free"}


class Story:
    """Order "a" has one part. It is created at 99, and runs on GPU 0 of "n" from 100 to 200."""

    def __init__(self, kind=ONCE):
        self.truth = Truth()
        self.order, self.task, self.run = self.add("a", kind)

    def add(self, name, kind=ONCE, began=100, ended=200, gpu=0, node="n", booked="GPU-a"):
        order = Order(name, kind, closed=300, ending="done" if kind == JOB else "")
        self.truth.orders[name] = order
        part = 0 if kind in (JOB, BATCH) else 1
        run = Run(name, part, node, f"of-{name}", frozenset([gpu]), began, ended)
        task = Task(name, name, part, 1, node, frozenset([booked]), "complete")
        task.container, task.created, task.booked = run.container, began - 2, began - 1
        task.changed = task.counted_until = ended
        self.truth.runs.append(run)
        self.truth.tasks[name], self.truth.created[run.container] = task, began - 1
        return order, task, run

    def but(self, order=None, task=None, run=None):
        for record, changes in ((self.order, order), (self.task, task), (self.run, run)):
            vars(record).update(changes or {})
        return self

    def beside(self, *arguments, task=None, **options):
        vars(self.add("b", *arguments, **options)[1]).update(task or {})
        return self

    def while_(self, what, since, until=math.inf, gpu=0, node="n"):
        self.truth.spans.append(Span(what, node, since, until, gpu))
        return self

    def stopped(self, **task):
        ending = "failed" if self.order.kind == JOB else ""
        return self.but({"ending": ending}, {"state": "failed"} | task, {"was_stopped": True})

    def killed(self):
        self.truth.killed[self.run.container] = 200
        return self.stopped().but(run={"ended": None, "was_stopped": False})

    def never_ran(self, **task):
        self.truth.runs.remove(self.run)
        return self.stopped(**task)

    def again(self):
        self.truth.runs.append(replace(self.run, container="2", began=210, ended=220))
        self.truth.runs[-1].was_stopped = False
        return self

    def with_a_later_task(self):
        self.truth.tasks["later"] = Task("later", "a", self.task.slot, attempt=2, container="2")
        return self

    def evicted(self, rival_from=50, **rival):
        """At 200, for the sake of a finished job that Swarm has booked on the same GPU."""
        rival = {"counted_until": math.inf} | rival
        return self.stopped(**EVICTED).beside(BATCH, rival_from, rival_from + 1, gpu=1, task=rival)

    def warned(self, since, until=math.inf, of="b"):
        self.truth.warnings.append(Span(of, "leader", since, until))
        return self


def job():
    return Story(JOB)


def job_with_an_earlier_try():
    story = job().never_ran(**REFUSAL)
    story.truth.tasks["old"] = replace(story.task, id="old", attempt=0, node="other")
    return story.while_(truth.CALLED_DOWN, 150, 150, node="other")


def job_whose_other_part_was_lost():
    story = job().stopped().but({"parts": 2})
    story.truth.tasks["two"] = replace(story.task, id="two", node="other", container="")
    return story.while_(truth.CALLED_DOWN, 150, 150, node="other")


CASES = {
    **{f"a {kind} that is done": (Story(kind), []) for kind in (ONCE, BATCH, JOB)},
    "refused": (Story().never_ran(**REFUSAL), [verdict.REFUSED]),
    "a job refused": (job().never_ran(**REFUSAL), [verdict.REFUSED]),
    "a job refused after a try that Swarm lost": (job_with_an_earlier_try(), [verdict.REFUSED]),
    "one part of two missing": (Story().but({"parts": 2}), [verdict.REFUSED]),
    "cancelled in line": (job().never_ran().but({"stop_asked": 150}), []),
    "stuck": (Story().never_ran().but({"is_stuck": True}), [verdict.STUCK]),
    "run twice": (Story().again(), [verdict.RUN_TWICE]),
    "a job run twice, though its node was down": (
        job().again().while_(truth.CALLED_DOWN, 150, 150),
        [verdict.RUN_TWICE],
    ),
    "a replicated-job run twice": (Story(BATCH).again(), [verdict.RUN_TWICE]),
    "a replicated-job run again after its eviction": (
        Story(BATCH).evicted().warned(120).again().with_a_later_task(),
        [verdict.WARNED, verdict.RERUN],
    ),
    "a server run again": (Story(SERVER).again(), []),
    "stopped": (Story().stopped(), [verdict.KILLED]),
    "killed": (Story().killed(), [verdict.KILLED]),
    "a job stopped": (job().stopped(), [verdict.KILLED]),
    "stopped on request": (Story(SERVER).stopped().but({"stop_asked": 199}), []),
    "killed on request": (Story(SERVER).killed().but({"stop_asked": 199}), []),
    "stopped before the request": (Story().stopped().but({"stop_asked": 201}), [verdict.KILLED]),
    "stopped at its limit": (job().stopped().but({"time_limit": 100, "ending": "timed-out"}), []),
    "stopped before its limit": (
        job().stopped().but({"time_limit": 111, "ending": "timed-out"}),
        [verdict.KILLED],
    ),
    "done, and said to have failed": (job().but({"ending": "failed"}), [verdict.MISREPORTED]),
    "stopped, and said to be done": (
        job().stopped().but({"ending": "done"}).while_(truth.CALLED_DOWN, 150, 150),
        [verdict.NODE_DOWN, verdict.MISREPORTED],
    ),
    "its node called down": (
        Story().stopped().while_(truth.CALLED_DOWN, 150, 150),
        [verdict.NODE_DOWN],
    ),
    "another part's node called down": (job_whose_other_part_was_lost(), [verdict.NODE_DOWN] * 2),
    "another node called down": (
        Story().stopped().while_(truth.CALLED_DOWN, 150, 150, node="other"),
        [verdict.KILLED],
    ),
    "its node called down later": (
        Story().stopped().while_(truth.CALLED_DOWN, 201, 201),
        [verdict.KILLED],
    ),
    "its dockerd restarted": (
        Story().killed().while_(truth.RESTARTED, 199, 210),
        [verdict.DOCKERD_AWAY],
    ),
    "its dockerd frozen in mid-start": (
        Story().never_ran(error="failed to start io pipe copy").while_(truth.FROZEN, 99, 140),
        [verdict.DOCKERD_AWAY],
    ),
    "refused while its dockerd was frozen": (
        Story().never_ran(**REFUSAL).while_(truth.FROZEN, 99, 140),
        [verdict.REFUSED],
    ),
    "a replicated-job refused": (
        Story(BATCH).never_ran(**REFUSAL).but({"stop_asked": 299}),
        [verdict.REFUSED],
    ),
    "evicted from a mistaken node": (
        Story().stopped(**EVICTED).while_(truth.MISTAKEN, 199, 210),
        [verdict.MIXED_UP],
    ),
    "an election is no excuse": (job().stopped().while_(truth.ELECTION, 0), [verdict.KILLED]),
    "nor is a dead agent": (Story().never_ran().while_(truth.AGENT_DEAD, 0), [verdict.REFUSED]),
    "too few GPUs": (Story().but({"gpus": 2}), [verdict.WRONG_COUNT]),
    "a held GPU": (Story().beside(began=199), [verdict.HELD_GPU]),
    "a GPU held until its SIGKILL": (
        Story().killed().but({"stop_asked": 0}).beside(began=199),
        [verdict.HELD_GPU],
    ),
    "a GPU handed on": (Story().beside(began=200, ended=210), []),
    "another GPU": (Story().beside(gpu=1), []),
    "another node's GPU": (Story().beside(node="other"), []),
    "a host process's GPU": (Story().while_(truth.SQUATTED, 98), [verdict.HELD_GPU]),
    "a cordoned GPU": (Story().while_(truth.CORDONED, 98), [verdict.BAD_GPU]),
    "a cordoned GPU, with no agent": (
        Story().while_(truth.CORDONED, 98).while_(truth.AGENT_DEAD, 0),
        [verdict.BAD_GPU],
    ),
    "cordoned in mid-start": (Story().while_(truth.CORDONED, 99.5), [verdict.UNDER_WAY]),
    "cordoned early in a long wait": (
        Story().but(run={"began": 111}).while_(truth.CORDONED, 99.5),
        [verdict.BAD_GPU],
    ),
    "cordoned at work": (Story().while_(truth.CORDONED, 101), []),
    "uncordoned in time": (Story().while_(truth.CORDONED, 0, 99.5), []),
    "another GPU cordoned": (Story().while_(truth.CORDONED, 0, gpu=1), []),
    "a lost GPU": (Story().while_(truth.LOST, 98), [verdict.BAD_GPU]),
    "lost with no agent to see it": (
        Story().while_(truth.LOST, 98).while_(truth.AGENT_DEAD, 95, 105),
        [verdict.UNREAD],
    ),
    "a sick GPU": (Story().while_(truth.SICK, 59), [verdict.BAD_GPU]),
    "sick since the last reading": (Story().while_(truth.SICK, 61), [verdict.UNREAD]),
    "sick, and known before the agent died": (
        Story().while_(truth.SICK, 50).while_(truth.AGENT_DEAD, 95),
        [verdict.BAD_GPU],
    ),
    "a job evicted unwarned": (job().evicted(), [verdict.UNWARNED]),
    "a job stopped by a constraint": (job().stopped(**EVICTED), [verdict.KILLED]),
    "a job cancelled by one": (job().stopped(**EVICTED).but({"stop_asked": 199}), []),
    "evicted unwarned": (Story().evicted(), [verdict.UNWARNED]),
    "evicted after the warning": (Story().evicted().warned(120), [verdict.WARNED]),
    "warned too late": (Story().evicted().warned(201), [verdict.UNWARNED]),
    "warned of another": (Story().evicted().warned(120, of="c"), [verdict.UNWARNED]),
    "a warning taken back": (Story().evicted().warned(120, 195), [verdict.UNWARNED]),
    "a warning that went with the lead": (
        Story().evicted().warned(120, 195).while_(truth.ELECTION, 190, 198),
        [verdict.WARNED],
    ),
    "a warning that no new leader gave": (
        Story().evicted().warned(120, 135).while_(truth.ELECTION, 130, 140),
        [verdict.UNWARNED],
    ),
    "a risk too young to see": (Story().evicted(rival_from=177), [verdict.SUDDEN]),
    "a risk old enough to see": (Story().evicted(rival_from=175), [verdict.UNWARNED]),
    "a risk with no leader to see it": (
        Story().evicted(rival_from=160).while_(truth.LEADER_DEAD, 175, 185),
        [verdict.SUDDEN],
    ),
    "evicted with no rival": (
        Story().evicted(rival_from=190, counted_until=195),
        [verdict.UNWARNED],
    ),
    "evicted by our placeholder": (
        Story().evicted(rival_from=199, is_placeholder=True),
        [verdict.FOR_PLACEHOLDER],
    ),
    "evicted by it once done": (
        Story().evicted(rival_from=199, is_placeholder=True).but(run={"was_stopped": False}),
        [verdict.SUDDEN],
    ),
    "a service run again in a new task": (Story().again().with_a_later_task(), [verdict.RUN_TWICE]),
}


@pytest.mark.parametrize(("story", "kinds"), CASES.values(), ids=CASES)
def test_remarks(story, kinds):
    assert [remark.kind for remark in verdict.judge(Facts(story.truth), SLACK)] == kinds


def test_an_order_is_not_judged_until_it_has_closed():
    facts = Facts(Story().stopped().truth)
    assert not verdict.judge(facts, SLACK, closed_before=300)
    assert verdict.judge(facts, SLACK, closed_before=301)


def test_the_cases_have_every_kind_of_remark_on_an_order():
    of_the_run = {verdict.FALSE_FINDING, verdict.CRASH, verdict.NO_RECOVERY, verdict.HARNESS}
    covered = {kind for _, kinds in CASES.values() for kind in kinds}
    assert covered == {*verdict.VIOLATIONS, *verdict.ALLOWANCES} - of_the_run
