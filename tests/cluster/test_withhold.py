"""Which placeholders a swarm should have. A GPU is a letter here: free, Faulty or Cordoned."""

import random
from dataclasses import replace

import pytest

from agent.cluster.records import (
    WITHHELD_LABEL,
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
from agent.cluster.rules import withhold
from agent.cluster.withholding_records import (
    TRIES_LABEL,
    AddImage,
    AddPlaceholder,
    RemoveImage,
    RemovePlaceholder,
)
from agent.install.rules.removal import plan_placeholder_removal
from rig.scenes import GONE, KIND, UUIDS
from tests.cluster.swarms import served

STATES = {".": "free", "F": "faulty", "C": "cordoned"}


def placeholder(number, node_id="n", kind=KIND, tries=1):
    name, labels = f"gpu-withheld-{node_id}-{number}", {WITHHELD_LABEL: node_id}
    return Service(name, name, Needs({kind: 1}), labels=labels | {TRIES_LABEL: str(tries)})


def scene(gpus, tasks=(), holding=0, waiting=0, replicas=1, count=False, gate=True, names=None):
    """`tasks` has the index of each task's GPU. Swarm's own picks are simply the first values."""
    uuids = [u.replace("GPU", "MIG") for u in UUIDS] if names else UUIDS
    values = [
        f"{u}::{n}" if replicas > 1 else u for u in uuids[: len(gpus)] for n in range(replicas)
    ]
    offer = Amount(len(values), () if count else tuple(values))
    picks = ({KIND: Amount(1, () if count else (value,))} for value in values)
    services = [placeholder(number + 1) for number in range(holding + waiting)]
    booked = [
        Task(f"t{n}", "s", "", 0, "n", "running", container_id=f"c{n}", assigned=next(picks))
        for n in range(len(tasks))
    ]
    booked += [Task(s.id, s.id, "", 0, "n") for s in services[:waiting]]
    booked += [
        Task(s.id, s.id, "", 0, "n", "ready", "ready", assigned=next(picks))
        for s in services[waiting:]
    ]
    listed = tuple(
        AgentGpu(
            uuids[index],
            str(index),
            f"H100 MIG {names[index]}" if names else "H100",
            KIND,
            STATES[letter],
            holders=tuple(GpuHolder(f"c{n}", "") for n, gpu in enumerate(tasks) if gpu == index),
        )
        for index, letter in enumerate(gpus)
    )
    node = SwarmNode("n", "gpu-1", resources={KIND: offer})
    answer = AgentAnswer("ok", gpus=listed, status=served(gate=gate))
    return Swarm((node,), tuple(services), tuple(booked)), answer


def plan(swarm, answer):
    return withhold.plan_withholding(swarm, {"n": answer})


def change(swarm, answer):
    return sum(1 if isinstance(step, AddPlaceholder) else -1 for step in plan(swarm, answer).steps)


def with_offer(swarm, resources):
    return replace(swarm, nodes=(replace(swarm.nodes[0], resources=resources),))


def saying(answer, *findings, answered=(), **document):
    gpus = [
        {"uuid": gpu.uuid, "mig": {}, "processes": [] if index in answered else None}
        for index, gpu in enumerate(answer.gpus)
    ]
    document |= {"findings": [{"key": key} for key in findings], "gpus": gpus}
    return replace(answer, status=answer.status | document)


CHANGES = {
    "healthy": (scene("...."), 0),
    "one faulty, one cordoned": (scene(".FC."), 2),
    "already withheld": (scene(".F", holding=1), 0),
    "one of two recovers": (scene(".F.", holding=2), -1),
    "a task holds it, and a good one is free": (scene("F.", tasks=[0]), 0),
    "a task holds it, and none is free": (scene("F.", tasks=[0, 1]), 0),
    "nobody holds it, and no good one is free": (scene("F.", tasks=[1]), 1),
    "a task holds it, and a placeholder a good one": (scene("F.", tasks=[0], holding=1), -1),
    "a task holds the good one": (scene("F.", tasks=[1], holding=1), 0),
    "replicas": (scene("F.", replicas=3), 3),
    "replicas, one of them held": (scene("F.", tasks=[0], replicas=3), 2),
    "a count": (scene("F..", count=True), 1),
    "a count of replicas": (scene("F.", count=True, replicas=2), 2),
    "MIG instances of one profile": (scene("FF.", names=["1g"] * 3), 2),
    "no gate, but all are out": (scene("FC", gate=False), 2),
    "mixed profiles, but all are out": (scene("FF", names=["1g", "3g"]), 2),
}


@pytest.mark.parametrize(("given", "expected"), CHANGES.values(), ids=CHANGES)
def test_as_much_is_withheld_as_is_out_of_service_and_not_held(given, expected):
    assert (change(*given), plan(*given).obstacles) == (expected, ())


@pytest.mark.parametrize(
    ("options", "why"),
    [({"gate": False}, "the gate is off"), ({"names": ["1g", "3g"]}, "mixes MIG profiles")],
)
def test_where_a_placeholder_could_take_the_wrong_gpu_there_is_none_and_a_reason(options, why):
    (obstacle,) = plan(*scene("F.", **options)).obstacles
    assert why in obstacle.message
    assert [change(*scene("F.", holding=n, **options)) for n in (0, 1)] == [0, -1]


def test_each_kind_is_counted_alone_and_a_gpu_that_is_not_offered_needs_none():
    swarm, answer = scene("F.FF")
    offer = {"big": Amount(2, UUIDS[:2]), "small": Amount(1, UUIDS[2:3]), "VRAM": Amount(320)}
    steps = plan(with_offer(swarm, offer), answer).steps
    assert [(step.name, step.kind, step.reason) for step in steps] == [
        ("gpu-withheld-n-1", "big", "GPU 0 is faulty"),
        ("gpu-withheld-n-2", "small", "GPU 2 is faulty"),
    ]


def test_a_count_that_lacks_a_new_gpu_is_not_cut_below_the_good_ones():
    swarm, answer = scene("F..", count=True)
    assert change(with_offer(swarm, {KIND: Amount(2)}), answer) == 0


@pytest.mark.parametrize(("findings", "expected"), [(["gpu-fault:index-1"], 1), ([], 0)])
def test_a_value_that_the_agent_does_not_list_is_out_only_beside_a_fault(findings, expected):
    swarm, answer = scene(".")
    swarm = with_offer(swarm, {KIND: Amount(2, (UUIDS[0][:12], GONE))})
    assert change(swarm, saying(answer, *findings)) == expected


UNKNOWN = {
    "silent or stale": lambda _: AgentAnswer("unreachable", "It has stalled."),
    "refused": lambda _: AgentAnswer("refused", "No."),
    "not asked": lambda _: AgentAnswer(),
    "starting": lambda answer: replace(answer, gpus=()),
}
PARTLY_KNOWN = {
    "paused": lambda answer: saying(answer, paused=True),
    "NVML is blind": lambda answer: saying(answer, "evidence-missing:nvml"),
    "its cordons cannot be read": lambda answer: saying(answer, "evidence-missing:state"),
    "Docker is silent": lambda a: replace(a, gpus=tuple(replace(g, kind=None) for g in a.gpus)),
}


@pytest.mark.parametrize("spoil", UNKNOWN.values(), ids=UNKNOWN)
def test_on_unknown_evidence_nothing_is_added_or_removed(spoil):
    for swarm, answer in (scene("F."), scene("..", holding=1)):
        planned = plan(swarm, spoil(answer))
        assert (planned.steps, len(planned.obstacles)) == ((), 1)


@pytest.mark.parametrize("spoil", PARTLY_KNOWN.values(), ids=PARTLY_KNOWN)
def test_on_part_of_the_evidence_what_is_known_is_withheld_and_nothing_given_back(spoil):
    scenes = (scene("C."), scene("..", holding=1))
    assert [change(swarm, spoil(answer)) for swarm, answer in scenes] == [1, 0]
    assert [len(plan(swarm, spoil(answer)).obstacles) for swarm, answer in scenes] == [1, 1]


def test_damage_to_an_unrelated_file_stops_nothing():
    swarm, answer = scene("..", holding=1)
    assert change(swarm, saying(answer, "evidence-missing:state", outages_known=True)) == -1


@pytest.mark.parametrize("count", [False, True], ids=["uuids", "count"])
@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("listed", [slice(1, 3), slice(0)], ids=["the others", "none"])
def test_a_cordon_is_known_without_nvml(count, replicas, listed):
    swarm, answer = scene("...", count=count, replicas=replicas)
    answer = replace(answer, gpus=answer.gpus[listed])
    assert change(swarm, saying(answer, cordons=[{"gpu": UUIDS[0]}], replicas=replicas)) == replicas


def test_the_cordon_of_a_card_that_swarm_no_longer_counts_withholds_nothing():
    for swarm, answer in (scene(".."), scene("..", count=True)):
        assert change(swarm, saying(answer, cordons=[{"gpu": GONE}], replicas=1)) == 0


@pytest.mark.parametrize(("version", "changes"), [("29.5.3", [0, -1]), ("29.6.0", [1, 0])])
def test_there_is_no_placeholder_beside_a_finished_job_that_swarm_counts(version, changes):
    def with_job(swarm):
        job = Task("j", "job", "", 0, "n", "complete", "complete", assigned={KIND: Amount(1)})
        boss = SwarmNode("m", "boss", role="manager", engine_version=version)
        return replace(swarm, nodes=(*swarm.nodes, boss), tasks=(*swarm.tasks, job))

    scenes = (scene("C.", [1], holding=holding, count=True) for holding in (0, 1))
    assert [change(with_job(swarm), answer) for swarm, answer in scenes] == changes


def test_the_silence_of_a_lost_gpu_is_no_blindness():
    swarm, answer = scene("F.")
    assert change(swarm, saying(answer, "evidence-missing:nvml", answered=[1])) == 1


def test_one_that_waits_goes_before_one_that_holds():
    (step,) = plan(*scene("F.", tasks=[1], holding=1, waiting=1)).steps
    assert step.name == "gpu-withheld-n-1"


def test_those_of_a_node_or_kind_that_is_gone_go_but_no_service_of_a_user():
    swarm, _ = scene("..")
    users = replace(placeholder(2, "left"), name="mine")
    swarm = replace(swarm, services=(placeholder(1, "left"), placeholder(1, kind="old"), users))
    steps = plan(swarm, AgentAnswer()).steps
    assert [step.name for step in steps] == ["gpu-withheld-left-1", "gpu-withheld-n-1"]


@pytest.mark.parametrize(
    ("tries", "age", "is_made_anew"),
    [(1, 0, True), (2, 9, False), (2, 10, True), (50, 599, False), (50, 600, True)],
)
def test_one_whose_task_was_rejected_is_made_anew_ever_more_slowly(tries, age, is_made_anew):
    swarm, answer = scene("F.", holding=1)
    task = replace(swarm.tasks[0], state="rejected", error="No such image")
    planned = plan(Swarm(swarm.nodes, (placeholder(1, tries=tries),), (task,), age), answer)
    expected = [RemovePlaceholder, AddPlaceholder] if is_made_anew else []
    assert list(map(type, planned.steps)) == expected
    assert all("No such image" in step.reason for step in planned.steps[:1])
    assert all(step.tries == tries + 1 for step in planned.steps[1:])
    assert ["No such image" in o.message for o in planned.obstacles] == [True][: tries - 1]


def test_a_round_is_bounded_and_a_healthy_swarm_needs_no_tasks():
    assert change(*scene("FFF.", replicas=100)) == withhold.MAX_STEPS
    scenes = (scene(".."), scene("F."), scene("..", holding=1))
    assert [withhold.nodes_in_question(s, {"n": a}) for s, a in scenes] == [[], ["n"], ["n"]]


@pytest.mark.parametrize("seed", range(200))
def test_swarm_is_left_with_exactly_the_good_gpus_that_are_free(seed):
    chance = random.Random(seed)
    gpus, replicas = chance.choices("..FC", k=chance.randint(1, 4)), chance.randint(1, 3)
    slots = list(range(len(gpus))) * replicas
    tasks = chance.sample(slots, chance.randint(0, len(slots)))
    free, count = len(slots) - len(tasks), chance.random() < 0.5

    def with_placeholders(number):
        holding = min(number, free)
        return scene(gpus, tasks, holding, number - holding, replicas, count)

    before = chance.randint(0, len(slots))
    after = before + change(*with_placeholders(before))
    good = gpus.count(".") * replicas
    assert after <= len(slots) - good
    assert max(0, free - after) == good - sum(gpus[index] == "." for index in tasks)
    assert plan(*with_placeholders(after)).steps == ()


@pytest.mark.parametrize(
    ("wanted", "is_present", "is_used", "steps"),
    [
        (True, False, False, [AddImage()]),
        (True, True, False, []),
        (False, True, True, []),
        (False, True, False, [RemoveImage()]),
        (False, False, False, []),
    ],
)
def test_the_image_is_there_only_while_it_is_needed(wanted, is_present, is_used, steps):
    assert withhold.plan_image(wanted, is_present, is_used) == steps


@pytest.mark.parametrize(
    ("own", "going", "note"),
    [("a", ["b", "w"], "until a manager with the agent leads"), ("b", ["b"], "gpu-withheld-w-1")],
)
def test_uninstall_removes_only_what_nobody_would_give_back(own, going, note):
    nodes = tuple(SwarmNode(key, key, role="manager", leader=key == "a") for key in "ab")
    swarm = Swarm((*nodes, SwarmNode("w", "w")), (placeholder(1, "b"), placeholder(1, "w")))
    steps, (said,) = plan_placeholder_removal(swarm, own, has_image=False)
    assert [step.hostname for step in steps] == going
    assert note in said


def test_a_placeholder_that_is_given_a_running_tasks_gpu_gives_way():
    swarm, answer = scene("F..", tasks=[1], holding=1)
    job, held = swarm.tasks

    def plan(service, *tasks, now=0):
        seen = replace(swarm, services=(service,), tasks=(job, *tasks), taken_at=now)
        planned = withhold.plan_withholding(seen, {"n": answer})
        added = [step.is_parked for step in planned.steps if isinstance(step, AddPlaceholder)]
        return added, len(planned.steps), len(planned.obstacles)

    colliding = replace(held, assigned=job.assigned)
    assert (withhold.has_collision(swarm), plan(placeholder(1), held)) == (False, ([], 0, 0))
    assert withhold.has_collision(replace(swarm, tasks=(job, colliding)))
    for other in ({"node_id": "m"}, {"state": "complete"}, {"desired_state": "remove"}):
        assert not withhold.has_collision(replace(swarm, tasks=(replace(job, **other), colliding)))
    assert plan(placeholder(1), colliding) == ([False], 2, 0)
    assert plan(placeholder(1, tries=4), colliding) == ([True], 2, 1)
    parked = replace(placeholder(1, tries=5), needs=Needs({KIND: 1}, constraints=("node.id!=n",)))
    assert (plan(parked, now=599), plan(parked, now=600)) == (([], 0, 1), ([False], 2, 0))


@pytest.mark.parametrize(
    ("gpus", "fields", "at_risk"),
    [
        ("F..", {}, {"n"}),
        ("F..", {"holding": 1}, {"n"}),
        ("...", {}, set()),
        ("F..", {"count": True}, set()),
    ],
)
def test_collisions_are_watched_for_only_where_a_placeholder_has_a_uuid(gpus, fields, at_risk):
    swarm, answer = scene(gpus, **fields)
    assert withhold.plan_withholding(swarm, {"n": answer}).at_risk == at_risk


@pytest.mark.parametrize(("counted", "withheld"), [(3, 1), (2, 0)])
def test_an_excluded_gpu_is_withheld_for_as_long_as_dockerd_counts_it(counted, withheld):
    swarm, answer = scene("F..", count=True)
    node = replace(swarm.nodes[0], resources={KIND: Amount(counted)})
    gpus = (replace(answer.gpus[0], kind=""), *answer.gpus[1:])
    answer = replace(answer, gpus=gpus, status=served(gate=True, replicas=1))
    assert (
        len(withhold.plan_withholding(replace(swarm, nodes=(node,)), {"n": answer}).steps)
        == withheld
    )
