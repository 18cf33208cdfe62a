"""`cluster why` on a real swarm: every reason, its fix, and the rule against the scheduler."""

import json
import os
import random
import re
import shlex

import pytest
from click.testing import CliRunner

from agent.cli.scheduling import why
from agent.cluster.records import WITHHELD_LABEL
from agent.cluster.rules.bookings import bookings
from agent.cluster.rules.impossible import why_impossible
from agent.cluster.rules.shortage import Search, why_no_room
from agent.cluster.swarm import read_swarm
from agent.config.schema import Docker
from agent.util.errors import NoAnswerError
from rig.agent import Agent
from rig.engine import KIND
from rig.scheduling import COUNTED, two_nodes
from rig.wait import wait_for

SECRET = "hunter2hunter2"
CASES = int(os.environ.get("SCHEDULER_CASES", 60))


@pytest.fixture
def bench(require_host, monkeypatch):
    require_host(old=False)
    with two_nodes() as bench:
        monkeypatch.setenv("DOCKER_HOST", bench.cluster.docker_host())
        yield bench


def expect(service, reason, words):
    """Returns the fix."""
    result = CliRunner().invoke(why, [service, "--json"], catch_exceptions=False)
    answer = json.loads(result.stdout)
    assert (answer["service"], answer["reason"]) == (service, reason), answer
    assert words in answer["message"]
    assert result.exit_code == (0 if reason in ("running", "finished") else 1)
    return answer["fix"]


def follow(bench, fix):
    """Runs the docker commands in a fix."""
    commands = [shlex.split(command) for command in re.findall(r"`docker ([^`]*)`", fix)]
    assert commands
    for command in commands:
        detach = ["--detach"] if command[0] == "service" else []
        bench.docker(*command[:2], *detach, *command[2:])


def test_every_reason_is_provoked_and_its_fix_works(bench, monkeypatch):
    for scene in (
        never_fits,
        other_resources,
        busy_then_fragmented,
        room_out_of_reach,
        start_first,
        stranded,
        failing,
        global_services_and_jobs,
        no_obstacle_exactly_when_swarm_places_the_task,
        leaked,  # last, as it leaves the scheduler confused
    ):
        scene(bench)
        bench.remove()

    monkeypatch.setenv("DOCKER_HOST", bench.cluster.docker_host(bench.small))
    with pytest.raises(NoAnswerError, match=r"is a worker.* Its managers: 192\.0\.2\.1\."):
        read_swarm(Docker())
    bench.small.docker("swarm", "leave")
    with pytest.raises(NoAnswerError, match="is not in a swarm"):
        read_swarm(Docker())


def test_tasks_that_have_run_and_the_names_of_a_jobs_tasks(bench):
    def create(name, script, *flags):
        flags = ("--detach", "--no-resolve-image", f"--name={name}", *flags)
        bench.docker("service", "create", *flags, "--entrypoint=sh", "plain", "-c", script)

    def wait_until(name, state, count=1):
        wait_for(lambda: len(bench.tasks(name, state)) >= count, f"{name} to be {state}", 60)

    once, soon, job = "--restart-condition=none", "--restart-delay=100ms", "--mode=replicated-job"
    create("loop", "echo out of luck; sleep 1; exit 42", soon)
    wait_until("loop", "failed", 3)
    wait_until("loop", "running")
    fix = expect("loop", "crash-looping", "ended with exit code 42")
    assert "out of luck" in bench.docker(*re.findall(r"`docker ([^`]*)`", fix)[0].split())
    bench.update("loop", "--args=-c 'exec sleep 600'")
    wait_for(lambda: "600" in str([t["Spec"] for t in bench.tasks("loop", "running")]), "the cure")
    expect("loop", "running", "1 task running")

    for name, flags, attempts in (
        ("once", [once], 1),
        ("once-job", [job, once], 1),
        ("twice-job", [job, soon, "--restart-max-attempts=1"], 2),
    ):
        create(name, "exit 42", *flags)
        wait_until(name, "failed", attempts)
        expect(name, "failed", "exit code 42. Swarm has started no other")
    create("done", "true", once)
    wait_until("done", "complete")
    expect("done", "finished", "1 task ended with code 0")

    on_big = f"--constraint=node.hostname=={bench.big.name}"
    create("stopped", "exec sleep 600", "--restart-delay=1h", on_big)
    wait_until("stopped", "running")
    bench.docker("stop", "-t", "0", *bench.big.tasks("stopped"))
    wait_until("stopped", "ready")
    expect("stopped", "running", "1 placed and starting")
    bench.remove()

    with_gpu = (on_big, f"--generic-resource={KIND}=1")
    create("pair", "exec sleep 600", job, "--replicas=2", *with_gpu)
    create("each", "exec sleep 600", "--mode=global-job", *with_gpu)
    wait_until("pair", "running", 2)
    wait_until("each", "running")
    by_manager = {task.container_id: task.name for task in read_swarm(Docker()).tasks if task.holds}
    by_node = {row["id"]: row["task"] for row in Agent(bench.big).status()["containers"]}
    by_docker = bench.docker("service", "ps", "--format={{.Name}}", "pair", "each").split()
    assert by_manager == by_node
    assert sorted(by_manager.values()) == sorted(by_docker)


def never_fits(bench):
    bench.create("typo", kind="gpu", waits=True)
    expect("typo", "unknown-kind", f"No node offers `gpu`; did you mean {KIND}?")
    bench.create("huge", gpus=5, waits=True)
    expect("huge", "exceeds-node", f"the largest node, {bench.big.name}, offers 4")
    bench.create("picky", "--constraint=node.labels.disk==ssd", waits=True)
    fix = expect("picky", "constraint-unmet", "None of them has node.labels.disk.")
    follow(bench, fix.replace("NODE", bench.small.name))
    bench.wait_until_running("picky")
    expect("picky", "running", "1 task running")


def other_resources(bench):
    bench.create("greedy", "--reserve-memory=9000G", waits=True)
    expect("greedy", "other-resources", "reserves 9000.0 GiB of memory")
    bench.create("spread", "--replicas-max-per-node=1", replicas=3, waits=True)
    expect("spread", "other-resources", "its limit for one node")
    bench.create("logs", "--log-driver=none", "--mount=dst=/x,volume-driver=nosuch", waits=True)
    expect("logs", "other-resources", "missing plugin")


def busy_then_fragmented(bench):
    bench.create("fixed", on=bench.small, gpus=2)
    bench.create("web", on=bench.big)
    bench.update("web", f"--constraint-rm=node.hostname=={bench.big.name}")
    bench.create("train", gpus=4, waits=True)
    fix = expect("train", "fragmented", "4 are free, but at most 3 on one node; moving web.1 off")
    follow(bench, fix)
    bench.wait_until_running("train")
    bench.wait_until_running("web")
    bench.create("late", waits=True)
    expect("late", "all-busy", "0 of 7 are free. Held by train.1 (4), fixed.1 (2) and web.1 (1).")


def room_out_of_reach(bench):
    bench.docker("node", "update", "--availability=drain", bench.big.name)
    bench.create("train", gpus=4, waits=True)
    follow(bench, expect("train", "nodes-unavailable", f"{bench.big.name} is drained"))
    bench.wait_until_running("train")
    bench.create("placeholder", f"--label={WITHHELD_LABEL}=1")
    bench.create("three", gpus=3, waits=True)
    expect("three", "withheld", f"{bench.small.name} has 2 free, and 1 withheld")


def start_first(bench):
    bench.create("serve", "--update-order=start-first", gpus=4)
    (old,) = bench.tasks("serve")
    bench.update("serve", "--env-add=VERSION=2")
    bench.wait_until_turned_down("serve")
    follow(bench, expect("serve", "start-first-no-spare", f"on {bench.big.name}"))

    def is_replaced():
        return [task for task in bench.tasks("serve", "running") if task["ID"] != old["ID"]]

    wait_for(is_replaced, "the new version to run")


def stranded(bench):
    bench.create("first", gpus=4)
    bench.create("second", gpus=4, waits=True)
    bench.update("second", "--label-add=team=ml")
    bench.create("nudge", gpus=5, waits=True)  # one more pass of the scheduler
    bench.remove("first")
    follow(bench, expect("second", "stranded", f"though {bench.big.name} has room"))
    bench.wait_until_running("second")


def failing(bench):
    once = ("--restart-condition=none", f"--env=TOKEN={SECRET}")
    bench.big.create_service("broken", args=(*once, f"--entrypoint={SECRET}"), wait=False)
    bench.big.create_service("crash", args=("--restart-delay=1h", "--entrypoint=false"), wait=False)
    wait_for(lambda: bench.tasks("broken", "failed") and bench.tasks("crash", "failed"), "failures")
    assert "doctor --try" in expect("broken", "start-failing", "OCI runtime")
    assert "service logs crash" in expect("crash", "crash-looping", "exit code 1.")
    assert SECRET in bench.tasks("broken")[0]["Status"]["Err"]
    assert SECRET not in repr(read_swarm(Docker()))


def global_services_and_jobs(bench):
    create = ("service", "create", "--detach", "--no-resolve-image")
    four = f"--generic-resource={KIND}=4"
    job = ("--name=job", "--mode=replicated-job", four, "plain", "true")
    bench.docker(*create, *job)
    wait_for(lambda: bench.tasks("job", "complete"), "the job to end")
    expect("job", "finished", "1 task ended with code 0")
    bench.docker(*create, "--name=each", "--mode=global", four, "cuda")
    bench.wait_until_turned_down("each")
    expect("each", "exceeds-node", f"{bench.small.name} does not offer 4 {KIND}")
    bench.docker(*create, "--name=none", "--mode=global", "--constraint=node.role==x", "cuda")
    expect("none", "constraint-unmet", "node.role is manager and worker")


def try_to_leak_a_gpu(bench):
    """A restarted manager takes the task for the holder of the first GPU, and never frees that."""
    bench.remove()
    bench.create("a", on=bench.small)
    bench.create("b", on=bench.small)
    bench.remove("a")
    bench.big.restart_docker()
    bench.cluster.wait_until_ready()
    bench.create("settled", on=bench.small, gpus=None)
    bench.remove("b")
    bench.big.create_service(
        "many", 3, args=[f"--constraint=node.hostname=={bench.small.name}"], wait=False
    )
    wait_for(
        lambda: bench.is_turned_down("many") or len(bench.tasks("many", "running")) == 3,
        "the scheduler",
    )
    return bench.is_turned_down("many")


def leaked(bench):
    # Nothing leaks if the task does hold the first GPU, or if a late node update mends the count.
    if bench.big.docker_release() < 23:  # Such a manager evicts the tasks when it restarts.
        return
    assert any(try_to_leak_a_gpu(bench) for _ in range(4))
    follow(bench, expect("many", "leaked", f"though {bench.small.name} has room"))
    bench.wait_until_running("many", 3)


def no_obstacle_exactly_when_swarm_places_the_task(bench):
    dice, placed, reasons = random.Random(15), 0, set()
    for number in range(CASES):
        if number % 12 == 0:
            bench.remove()
            availability = ("active", "pause", "active", "drain")[number // 12 % 4]
            bench.docker("node", "update", f"--availability={availability}", bench.small.name)
        name, spec = f"s{number}", random_spec(dice, bench)
        swarm = read_swarm(Docker())
        bench.api.create_service(name=name, **spec)
        was_placed = wait_for(lambda name=name: verdicts(bench, name), "the scheduler") == [
            "placed"
        ]
        needs = next(s for s in read_swarm(Docker()).services if s.name == name).needs
        search = Search(needs, swarm, list(bookings(swarm).values()), {})
        obstacle = why_impossible(needs, swarm.nodes) or why_no_room(search)
        assert (obstacle is None) == was_placed, (spec, obstacle, bench.tasks(name))
        placed += was_placed
        assert not any(task.state == "failed" for task in swarm.tasks), "the room must not shift"
        if obstacle:
            reasons.add(obstacle.reason)
            bench.remove(name)
    print(f"Swarm placed {placed} of {CASES}; the others: {sorted(reasons)}")
    assert placed > CASES / 6
    assert len(reasons) >= 6, reasons
    bench.docker("node", "update", "--availability=active", bench.small.name)


def verdicts(bench, name):
    return [
        "placed" if task.get("NodeID") else "turned down"
        for task in bench.tasks(name)
        if task.get("NodeID") or task["Status"].get("Err")
    ]


def random_spec(dice, bench):
    def sometimes(*choices):
        return [dice.choice(choices)] if dice.random() < 0.18 else []

    machine = bench.api.inspect_node(bench.ids[bench.big])["Description"]
    kinds = {
        dice.choice([KIND] * 12 + [KIND.lower(), COUNTED]): dice.choice([0, *[1] * 6, 2, 2, 3, 5])
    }
    kinds |= dict(sometimes((COUNTED, 0), (COUNTED, 1), (COUNTED, 3)))
    generic = [{"DiscreteResourceSpec": {"Kind": k, "Value": n}} for k, n in kinds.items()]
    reservations = {"GenericResources": generic}
    for key in ("NanoCPUs", "MemoryBytes"):
        for share in sometimes(0.4, 0.7, 1):
            reservations[key] = int(machine["Resources"][key] * share)
    constraints = (
        *("node.role==Manager", "NODE.ROLE != manager", "node.labels.zone==east"),
        *("node.labels.Zone==east", "node.labels.zone!=east", "engine.labels.gpus == 3"),
        *("node.ip==192.0.2.0/24", "node.ip!=192.0.2.2", "node.ip!=nonsense", "node.zone!=x"),
        *(f"node.hostname=={bench.big.name.upper()}", f"node.id!={bench.ids[bench.big]}"),
        *("node.platform.os==linux", "node.platform.arch==amd64"),
    )
    platforms = ({"OS": "linux"}, {"OS": "windows"}, machine["Platform"], {"Architecture": "amd64"})
    return {
        "task_template": {
            "ContainerSpec": {"Image": "plain", "StopGracePeriod": 10**8},
            "Resources": {"Reservations": reservations},
            "Placement": {
                "Constraints": sometimes(*constraints) + sometimes(*constraints),
                "Platforms": sometimes(*platforms),
            },
        },
        "endpoint_spec": {
            "Ports": sometimes({"PublishMode": "host", "PublishedPort": 8080, "TargetPort": 80})
        },
    }
