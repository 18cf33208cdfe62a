"""The order of the line, the filling of gaps, and placement."""

import itertools
import random
from dataclasses import replace

import pytest

from agent.cluster.records import Swarm
from agent.jobs.records import Attempt, Request
from agent.jobs.rules.pools import why_never
from tests.cluster.swarms import GIB, uuid
from tests.jobs.queues import Paper

HOUR = 3600


def test_a_second_owner_does_not_wait_behind_a_backlog():
    paper = Paper(n=2)
    for number in range(5):
        paper.submit(f"ann{number}")
    assert list(paper.dispatch()) == ["ann0", "ann1"]
    paper.submit("bob0", owner="bob")
    paper.submit("bob1", owner="bob")
    assert paper.line() == ["bob0", "bob1", "ann2", "ann3", "ann4"]
    paper.end("ann0")
    assert (list(paper.dispatch()), paper.line()[0]) == (["bob0"], "ann2")


@pytest.mark.parametrize(
    ("holders_limit", "fillers_limit", "goes_first"),
    [
        (HOUR, HOUR, True),
        (HOUR, HOUR + 1, False),
        (HOUR, None, False),
        (None, 1, False),  # the holder could end this instant
    ],
)
def test_a_later_job_goes_first_only_if_it_ends_in_time(holders_limit, fillers_limit, goes_first):
    paper = Paper(n=4)
    paper.submit("holder", 2, time=holders_limit)
    paper.dispatch()
    paper.submit("large", 4, "bob")
    paper.submit("filler", time=fillers_limit, owner="cat")
    assert list(paper.dispatch()) == ["filler"] * goes_first


def test_a_later_job_takes_gpus_that_the_first_does_not_wait_for():
    paper = Paper(large=4, other=4, small=2)
    paper.occupy("web", "large", 0)
    paper.occupy("db", "other", 0, 1)
    paper.submit("first", 4)
    for name in "abcde":
        paper.submit(name, owner=name)
    assert sorted(gpu for (gpu,) in paper.dispatch().values()) == [
        *("other-2", "other-3", "small-0", "small-1")
    ]
    line = paper.plan()
    assert "waits for 1 GPU to come free on large. Something other" in line.reasons["first"]
    assert "kept for first" in line.reasons["e"]


def test_a_job_waits_where_jobs_end_and_not_behind_a_service():
    paper = Paper(a=4, b=4)
    paper.occupy("web", "a", 0)
    paper.submit("holder", 4)
    paper.dispatch()
    paper.submit("first", 4)
    paper.submit("small", owner="bob")
    paper.submit("later")
    assert paper.dispatch() == {"small": ["a-1"], "later": ["a-2"]}


def test_a_service_that_stays_does_not_stall_the_line():
    paper = Paper(n=4)
    paper.occupy("web", "n", 0)
    paper.submit("large", 4)
    paper.submit("small")
    assert paper.dispatch() == {}
    paper.now += 601
    assert (list(paper.dispatch()), paper.line()) == (["small"], ["large"])
    paper.end("web")
    paper.now += 601  # a job is waited for, however long it has run
    paper.submit("later", owner="bob")
    assert paper.dispatch() == {}


def test_a_ready_nodes_spare_gpus_are_not_kept():
    paper = Paper(a=3, b=2)
    paper.occupy("web", "b", 0, 1)
    paper.submit("pair", 2, nodes=2)
    paper.submit("x", owner="x")
    paper.submit("y", owner="y")
    assert list(paper.dispatch()) == ["x"]


def test_two_jobs_of_two_nodes_do_not_take_one_each():
    paper = Paper(a=2, b=2, c=2)
    paper.submit("one", 2, nodes=2)
    paper.submit("two", 2, "bob", nodes=2)
    (launch,) = paper.plan().launches
    assert (launch.job.name, launch.constraints) == ("one", ("node.id!=c",))


def test_jobs_that_share_a_node_meet_at_different_ports():
    paper = Paper(a=3, b=3)
    paper.submit("one", nodes=2)
    paper.dispatch()
    paper.submit("two", nodes=2)
    paper.submit("three", nodes=2)
    paper.dispatch()
    assert len({record.attempt.port for record in paper.records.values()}) == 3


def test_small_jobs_are_packed():
    paper = Paper(a=4, b=4)
    paper.occupy("web", "b", 0)
    for name in "xyz":
        paper.submit(name)
    paper.submit("whole", 4)
    assert [gpus[0][0] for gpus in paper.dispatch().values()] == ["b", "b", "b", "a"]


@pytest.mark.parametrize("state", ["faulty", "cordoned", "unknown", "held"])
def test_a_gpu_that_is_not_free_gets_no_job(state):
    paper = Paper(n=2)
    paper.gpus[uuid("n", 0)] = {"state": state}
    paper.submit("x")
    paper.submit("y")
    assert paper.dispatch() == {"x": ["n-1"]}


@pytest.mark.parametrize("mishap", ["silent", "drained", "faulty"])
def test_a_job_that_no_node_can_take_now_holds_nobody_up(mishap):
    paper = Paper(large=4, small=1)
    if mishap == "silent":
        paper.silent.add("large")
    elif mishap == "drained":
        paper.nodes["large"] = replace(paper.nodes["large"], availability="drain")
    else:
        paper.gpus[uuid("large", 0)] = {"state": "faulty"}
    paper.submit("stuck", 4)
    paper.submit("own")
    paper.submit("other", owner="bob")
    assert (paper.line(), next(iter(paper.dispatch()))) == (["stuck", "own", "other"], "own")


def test_only_the_gate_can_choose_among_unlike_gpus():
    paper = Paper(n=2)
    paper.gpus[uuid("n", 1)] = {"name": "NVIDIA L4", "memory_bytes": 24 * GIB}
    paper.submit("picky", model="*L4")
    paper.submit("large", min_memory=40 * GIB)
    assert [each.allowed for each in paper.plan().launches] == [(uuid("n", 1),), (uuid("n", 0),)]
    paper.ungated.add("n")
    assert paper.dispatch() == {}


def test_a_job_that_came_back_goes_first_and_to_another_node():
    paper = Paper(a=1, b=1)
    paper.submit("old", owner="bob")
    paper.submit("back")
    tried = {"attempt": Attempt(1, 0, (), is_gated=True), "avoid": ("a",), "setbacks": 1}
    paper.records["back"] = replace(paper.records["back"], **tried)
    assert paper.dispatch() == {"back": ["b-0"], "old": ["a-0"]}
    assert paper.records["back"].attempt.number == 2


def test_a_gap_filler_whose_room_was_taken_does_not_pass_the_job_that_is_next():
    paper = Paper(n=2)
    paper.submit("large", 2, "bob")
    paper.submit("filler")
    paper.records["filler"] = replace(paper.records["filler"], attempt=Attempt(1, 0, (), True))
    assert list(paper.dispatch()) == ["large"]


def test_gpus_of_a_job_that_swarm_has_yet_to_place_are_not_given_again():
    paper = Paper(n=2)
    paper.submit("x")
    paper.dispatch()
    paper.tasks["x"] = []
    paper.submit("y")
    paper.submit("z")
    assert paper.dispatch() == {"y": ["n-1"]}


@pytest.mark.parametrize(
    ("fields", "silent", "words"),
    [
        ({"gpus": 4}, set(), None),
        ({"gpus": 2, "nodes": 2}, set(), None),
        ({"gpus": 5}, set(), "no node has more than 4"),
        ({"gpus": 3, "nodes": 2}, set(), "the swarm has 1"),
        ({"model": "*L4"}, set(), "No node has 1 GPU named like '*L4'"),
        ({"model": "*L4"}, {"b"}, None),
        ({"min_memory": 81 * GIB}, set(), "81.0 GiB or more"),
    ],
)
def test_what_no_node_could_ever_meet(fields, silent, words):
    paper = Paper(a=4, b=2)
    paper.gpus[uuid("a", 0)] = {"state": "faulty"}  # it may be mended
    answers = {name: paper._answer(name, ()) for name in paper.nodes.keys() - silent}
    never = why_never(Request("ann", **fields), Swarm(tuple(paper.nodes.values())), answers)
    assert words in never[0] if words else never is None


def random_job(paper, chance, name):
    """Submits one, and returns for how long it will run."""
    sizes = sorted(len(each.resources["NVIDIA-GPU"].values) for each in paper.nodes.values())
    nodes = chance.choice([1, 1, 1, len(sizes)])
    gpus = chance.choice([1, 1, 1, chance.randint(1, sizes[-nodes])])
    seconds = chance.randint(1, 6) * 100
    limit = chance.choice([None, seconds, 2 * seconds])
    paper.submit(name, gpus, chance.choice("abc"), nodes=nodes, time=limit)
    return seconds


def run_for_ever(seed):
    """Yields the swarm, what has just started, and the line before that, under endless work."""
    chance = random.Random(seed)
    paper = Paper(**{f"n{n}": chance.choice([2, 4]) for n in range(chance.randint(1, 3))})
    seconds, ends, numbers = {}, {}, itertools.count()
    while True:
        while len(paper.records) < 14:
            name = f"job{next(numbers)}"
            seconds[name] = random_job(paper, chance, name)
        line, started = paper.line(), paper.dispatch()
        ends |= {name: paper.now + seconds[name] for name in started}
        yield paper, started, line
        first = min(ends, key=ends.get)
        paper.now = ends.pop(first)
        paper.end(first)


@pytest.mark.parametrize("seed", range(12))
def test_no_job_starves_however_many_come_after_it(seed):
    waiting = None
    for step, (paper, started, _) in enumerate(itertools.islice(run_for_ever(seed), 200)):
        if step == 20:
            waiting = set(paper.line())
        if waiting is not None:
            waiting -= set(started)
            if not waiting:
                return
    pytest.fail(f"{waiting} never started")


@pytest.mark.parametrize("seed", range(12))
def test_no_gpu_has_two_jobs_and_none_idles_that_a_job_may_use(seed):
    for paper, _, _ in itertools.islice(run_for_ever(seed), 40):
        held = [
            gpu
            for own in paper.tasks.values()
            for t in own
            for gpu in t.assigned["NVIDIA-GPU"].values
        ]
        assert len(held) == len(set(held))
        line = paper.plan()
        assert line.launches == ()
        if not line.order:
            continue
        # GPUs may idle only on the nodes that the first job waits for, or if they are too few.
        first, *rest = line.order
        kept = line.reasons[first.name].partition(" come free on ")[2]
        free = {
            name: len(set(each.resources["NVIDIA-GPU"].values) - set(held))
            for name, each in paper.nodes.items()
        }
        assert sum(count >= first.request.gpus for count in free.values()) < first.request.nodes
        for job in rest:
            roomy = [name for name in free if name not in kept and free[name] >= job.request.gpus]
            assert len(roomy) < job.request.nodes


@pytest.mark.parametrize("seed", range(25))
def test_jobs_that_go_first_do_not_delay_the_one_that_is_next(seed):
    """With exact limits, it starts no later than it would if nothing came after it."""

    def start_of_first(with_others):
        chance, paper = random.Random(seed), Paper(a=4, b=4)
        for number in range(4):
            paper.submit(f"old{number}", chance.randint(1, 3), time=chance.randint(1, 9) * 100)
            if not paper.dispatch():
                paper.records.popitem()
        paper.submit("first", 4, "bob", nodes=chance.randint(1, 2))
        for number in range(12 * with_others):
            limit = chance.choice([None, chance.randint(1, 9) * 100])
            paper.submit(f"new{number}", chance.randint(1, 2), f"user{number}", time=limit)
        while "first" not in paper.dispatch():
            running = {name: paper.records[name] for name in paper.tasks}
            ends = {n: r.attempt.at + (r.request.time or 10**6) for n, r in running.items()}
            paper.now = min(ends.values())
            for name in (name for name in ends if ends[name] == paper.now):
                paper.end(name)
        return paper.now

    assert start_of_first(with_others=True) == start_of_first(with_others=False)
