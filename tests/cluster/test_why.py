"""Each sentence of `cluster why`. tests/node/test_why.py holds the reasons against real Swarm."""

from dataclasses import replace

import pytest

from agent.cluster.records import WITHHELD_LABEL, Amount, Platform
from agent.cluster.rules.service_names import service_named
from agent.cluster.rules.why import explain
from agent.gpus import wiped
from agent.util.errors import AgentError
from tests.cluster.swarms import (
    GIB,
    KIND,
    NOW,
    answer,
    holder,
    named,
    needs,
    node,
    running,
    served,
    service,
    swarm,
    waiting,
)

A, B = node("a", labels={"zone": "east"}), node("b", labels={"disk": "ssd"})
A_FULL = (A, *holder("big", "a", 0, 1, 2, 3))
TRAIN = service()
HOLD = holder("hold", "a", 3, labels={WITHHELD_LABEL: ""})
TWO_KINDS = {"resources": {KIND: 1, "VRAM": 8}}
WITH_VRAM = [replace(n, resources=n.resources | {"VRAM": Amount(8)}) for n in (A, B)]
UPDATED = {"was_updated": True, "updated_at": NOW - 10}
ARM = (Platform("linux", "arm64"),)


def wait(*parts, task=None, of=None, **wants):
    """The swarm of these parts, where train.1 waits."""
    train = service("train", needs(**wants), **of or {})
    return swarm(*parts, train, waiting(train, **task or {}))


def user(name, on, *numbers, assigned=None, **wants):
    of = service(name, needs(len(numbers), **wants))
    return of, running(of, on, *numbers, **{"assigned": assigned} if assigned else {})


def failed(error, state="failed", **fields):
    ended = {"id": "old", "state": state, "desired_state": "shutdown", "error": error}
    return running(TRAIN, "a", 0, **ended | fields)


def crashes(count, code=42, **fields):
    """Tasks that each lasted ten seconds. The first ended two minutes ago."""
    found = []
    for number in range(count):
        times = {"created_at": NOW - 130 + 10 * number, "state_since": NOW - 120 + 10 * number}
        task = failed(f"task: non-zero exit ({code})", id=f"old{number}", exit_code=code, **times)
        found.append(replace(task, **fields))
    return found


def done(**fields):
    return failed("", "complete", exit_code=0, **fields)


def up_for(seconds):
    return running(TRAIN, "a", 0, state_since=NOW - seconds)


JOB = service(mode="replicated-job")
NEXT = running(TRAIN, "a", 0, state="ready", desired_state="ready")  # in its restart delay
FIRST_ON_A, FIRST_ON_B = ({"slot": 0, "node_id": on, "name": f"train.{on}"} for on in "ab")
UNHEALTHY = "task: non-zero exit (143): dockerexec: unhealthy container"

# For each reason, swarms with words of the message or the fix.
CASES = {
    "unknown-kind": [
        (wait(A, resources={"gpu": 1}), "offers `gpu`; did you mean NVIDIA-GPU?"),
        (wait(*WITH_VRAM, resources={"vram": 1}), "did you mean VRAM?"),
        (wait(node("a", 0)), "or any other generic resource. Run `swarm-gpu-agent doctor`"),
        (
            wait(A, node("b", resources={"h100": named("GPU-x")}), resources={"fast": 1}),
            "The swarm has NVIDIA-GPU and h100.",
        ),
        (wait(A, gpus=None, named=(f"{KIND}=GPU-x",)), "NVIDIA-GPU=GPU-x by name"),
    ],
    "exceeds-node": [
        (wait(A, node("b", 6), gpus=8), "needs 8 NVIDIA-GPU, but the largest node, b, offers 6"),
        (
            wait(A, node("b", resources={"VRAM": Amount(8)}), **TWO_KINDS),
            "needs 1 NVIDIA-GPU and 8 VRAM, and no one node offers all",
        ),
        (
            wait(A, node("cpu", 0), of={"mode": "global"}, task={"node_id": "cpu"}),
            "cpu does not offer 1 NVIDIA-GPU. Add a constraint",
        ),
    ],
    "constraint-unmet": [
        (wait(A, of={"mode": "global"}, task={"node_id": "gone"}), "a node that has left"),
        (wait(A, constraints=("node.labels.zone==west",)), "zone is east."),
        (wait(A, constraints=("node.labels.x == a b",)), "--label-add 'x=a b' NODE"),
        (wait(A, constraints=("node.label.zone==east",)), "not know the key"),
        (wait(A, node("cpu", 0), constraints=("node.hostname==cpu",)), "holds only on cpu"),
        (
            wait(A, B, constraints=("node.labels.zone==east", "node.labels.disk==ssd")),
            "meets `node.labels.zone==east` and `node.labels.disk==ssd` at once",
        ),
        (wait(A, platforms=ARM), "for linux/arm64. Use an image that is built for linux/x86_64."),
        (
            wait(A, node("b", platform=ARM[0]), constraints=("node.id==a",), platforms=ARM),
            "and its image's platform at once",
        ),
    ],
    "other-resources": [
        (wait(*A_FULL, memory_bytes=65 * GIB), "has more than 64.0 GiB"),
        (wait(A, nano_cpus=9 * 10**9), "reserves 9 CPUs, but no node"),
        (
            wait(A, *user("db", "a", 0, memory_bytes=64 * GIB - 2**29), memory_bytes=GIB),
            "are free, but a has 512 MiB of memory unreserved, and the task reserves 1.0 GiB.",
        ),
        (
            wait(A, *user("db", "a", 0, nano_cpus=75 * 10**8), gpus=None, nano_cpus=10**9),
            "No node has room: a has 0.5 CPUs unreserved, and the task reserves 1 CPU.",
        ),
        (
            wait(A, *user("db", "a", 0, host_ports=("80/tcp",)), host_ports=("80/tcp",)),
            "a has given port 80/tcp to db.1",
        ),
        (
            wait(*map(node, "abcd"), *(running(TRAIN, n, slot=n) for n in "abcd"), max_per_node=1),
            "which is its limit for one node; and 2 more nodes likewise.",
        ),
        (wait(A, task={"state": "new"}), "networks have free addresses"),
        (wait(A, task={"error": "missing plugin"}), "says: missing plugin."),
    ],
    "all-busy": [
        (wait(*A_FULL), "needs 1 NVIDIA-GPU, and 0 of 4 are free. Held by big.1 (4)."),
        (wait(*A_FULL, gpus=0), "needs 1 NVIDIA-GPU"),
        (wait(*A_FULL, B, constraints=("node.id==a",)), "constraints rule out 4 more."),
        (
            wait(A, *HOLD, *holder("two", "a", 0, 1), gpus=3),
            "1 of 4 is free. Held by two.1 (2). Withheld as faulty or cordoned: 1.",
        ),
        (wait(*A_FULL, of=UPDATED), "so Swarm may overlook it then"),
        (wait(*A_FULL, of={"start_first": True}), "Wait for a task to end"),
    ],
    "fragmented": [
        (
            wait(A, B, *holder("web", "a", 0), *holder("two", "b", 0, 1), gpus=4),
            "5 are free, but at most 3 on one node; moving web.1 off a would make room. "
            "Run `docker service update --constraint-add 'node.hostname!=a' web`",
        ),
        (
            wait(A, node("b", 2), *holder("x", "a", 0), *holder("y", "a", 1), gpus=4),
            "moving x.1 and y.1 off a",
        ),
        (
            wait(  # each of the two could move, but not both
                *(A, node("b", 1), node("c", 1)),
                *user("x", "a", 0, constraints=("node.id!=c",)),
                *user("y", "a", 1, constraints=("node.id!=c",)),
                gpus=4,
            ),
            "at most 2 on one node. Wait for a task",
        ),
        (
            wait(A, node("b", 1), *holder("job", "a", 0, mode="replicated-job"), gpus=4),
            "at most 3 on one node. Wait for a task",
        ),
        (
            wait(
                *WITH_VRAM,
                *A_FULL[1:],
                *user("ram", "b", assigned={"VRAM": Amount(8)}),
                **TWO_KINDS,
            ),
            "each is free on another",
        ),
    ],
    "nodes-unavailable": [
        (
            wait(*A_FULL, node("b", availability="pause"), node("c", state="down")),
            "b is paused and c is down. If its maintenance is over, run "
            "`docker node update --availability active b`.",
        ),
        (
            wait(
                *A_FULL,
                node("b", 1, state="down"),
                running(TRAIN, "b", 0, desired_state="shutdown"),
            ),
            "b is down. Bring b back",
        ),
        (
            wait(node("a", 1, availability="pause"), *holder("x", "a", 0)),
            "No node for it takes tasks: a is paused.",
        ),
        (swarm(node("a", availability="drain"), service(mode="global", replicas=None)), "drained"),
    ],
    "withheld": [(wait(A, *HOLD, gpus=4), "a has 3 free, and 1 withheld: out of service.")],
    "start-first-no-spare": [
        (
            wait(node("a", 1), running(TRAIN, "a", 0), of={"start_first": True}),
            "the only room for it, on a. Run `docker service update --update-order stop-first",
        ),
    ],
    "stranded": [
        (wait(A, of=UPDATED), "train.1 has waited 1m30s, though a has room. Swarm drops"),
        (wait(A, running(TRAIN, "a", 0, slot=2), of=UPDATED), "also restarts its 1 running task."),
    ],
    "leaked": [
        (wait(A), "GPUs there that no task holds"),
        (wait(A, of=UPDATED | {"update_started_at": NOW - 91}), "count again"),
    ],
    "start-failing": [
        (swarm(A, TRAIN, failed("OCI runtime")), "no other in its place. Run `swarm-gpu-agent"),
        (swarm(A, TRAIN, failed("No such image", "rejected")), "Give a what it lacks"),
        (swarm(TRAIN, failed("starting container failed", exit_code=127)), "a node that has left"),
        (swarm(A, TRAIN, *crashes(3), failed("OCI runtime"), NEXT), "failed on a: OCI runtime"),
        (
            swarm(A, TRAIN, failed("OCI runtime"), waiting(TRAIN, created_at=NOW)),
            "train.1 is scheduled, but failed on a: OCI runtime. Run",
        ),
    ],
    "crash-looping": [
        (
            swarm(A, TRAIN, *crashes(1), NEXT),
            "train.1 ran on a, and ended with exit code 42. Swarm keeps starting it again. See its "
            "output with `docker service logs train`.",
        ),
        (swarm(A, TRAIN, *crashes(3), up_for(5)), "At least 3 tasks have crashed in the last 2m"),
        (swarm(A, TRAIN, *crashes(3, created_at=0), up_for(90)), "exit code 42"),
        (swarm(A, TRAIN, *crashes(3, 137), NEXT), "(exit code 137): it ran out of memory, or"),
        (swarm(A, TRAIN, *crashes(1, 143, error=UNHEALTHY), NEXT), "failed its health check"),
        (swarm(A, TRAIN, *crashes(1, 137, error=UNHEALTHY), NEXT), "failed its health check"),
        (swarm(A, B, JOB, *crashes(1, **FIRST_ON_A), replace(NEXT, **FIRST_ON_B)), "train.a ran"),
    ],
    "failed": [
        (swarm(A, TRAIN, *crashes(1)), "exit code 42. Swarm has started no other in its place."),
        (swarm(A, TRAIN, *crashes(4)), "`docker service logs train`"),
        (swarm(A, TRAIN, *crashes(1, 143)), "was told to stop (exit code 143)"),
        (swarm(A, TRAIN, *crashes(1, exit_code=None)), "and failed: task: non-zero exit (42)."),
        (swarm(A, JOB, *crashes(1), *crashes(1, slot=2), done(slot=3)), "2 tasks have failed"),
    ],
    "finished": [
        (swarm(A, TRAIN, done()), "1 task ended with code 0."),
        (swarm(A, JOB, *crashes(3), done(), done(slot=2)), "2 tasks ended"),
        (swarm(A, B, JOB, *crashes(1, **FIRST_ON_A), done(**FIRST_ON_B)), "1 task ended"),
    ],
    "running": [
        (swarm(A, TRAIN, *crashes(2), up_for(5)), "1 task running"),
        (swarm(A, TRAIN, *crashes(3), up_for(90)), "1 task running"),
        (swarm(A, TRAIN, *crashes(3, state_since=NOW - 601), up_for(5)), "1 task running"),
        (swarm(A, TRAIN, *crashes(3, outdated=True), up_for(5)), "1 task running"),
        (swarm(A, TRAIN, *crashes(3, slot=2), up_for(5)), "1 task running"),
        (swarm(A, TRAIN, *crashes(3, 143), NEXT), "1 placed and starting"),
        (swarm(A, TRAIN, *crashes(1, 137), NEXT), "1 placed and starting"),
        (swarm(A, TRAIN, *crashes(3, state="shutdown"), NEXT), "1 placed and starting"),
        (swarm(A, TRAIN, done(), done(), done(), NEXT), "1 placed and starting"),
        (swarm(A, TRAIN, failed("x"), running(TRAIN, "a", 0)), "waits: 1 task running."),
        (swarm(A, TRAIN, failed("x", slot=2), running(TRAIN, "a", 0)), "1 task running"),
        (
            swarm(A, TRAIN, failed("x", outdated=True), running(TRAIN, "a", 0, state="preparing")),
            "0 tasks running, and 1 placed and starting.",
        ),
        (swarm(A, service(replicas=0), failed("x")), "scaled to 0"),
        (wait(A, of={"labels": {WITHHELD_LABEL: ""}}), "the agent's placeholder"),
    ],
    None: [
        (wait(A, task={"created_at": NOW - 1}), "Swarm has yet to look"),
        (wait(A, of={"update_state": "updating"}, task={"outdated": True}), "yet to reach it"),
        (wait(A, task={"error": ""}), "Swarm says: nothing."),
        (swarm(A, TRAIN, done(), failed("", "shutdown")), "were shut down"),
        (swarm(A, TRAIN), "no task for it yet"),
        (
            swarm(A, TRAIN, failed("", "shutdown")),
            "were shut down, and Swarm has started no others",
        ),
    ],
}


@pytest.mark.parametrize(
    ("reason", "scene", "words"),
    [(reason, *case) for reason, cases in CASES.items() for case in cases],
)
def test_reasons(reason, scene, words):
    found = explain(scene.service("train"), scene, {})
    assert words in f"{found.message} {found.fix}"
    assert found.reason == reason
    assert bool(found.fix) == (reason not in ("running", "finished"))


def test_the_agents_name_the_withheld_gpu_and_the_idle_holder():
    scene = wait(A, *HOLD, gpus=4)
    found = explain(scene.service("train"), scene, {"a": answer("a", states={1: "cordoned"})})
    assert found.message.endswith("1 withheld: GPU 1 is cordoned.")
    scene = wait(*A_FULL)
    found = explain(scene.service("train"), scene, {"a": answer("a", held={0: "big.1"}, idle=7200)})
    assert found.fix.endswith("big.1 has been idle for 2h.")


@pytest.mark.parametrize("fix", ["Raise its limit.", "See `docker service logs train`."])
def test_the_agent_tells_more_of_a_crash_loop(fix):
    scene = swarm(A, TRAIN, *crashes(3, 137), NEXT)

    def why(of):
        finding = {"code": "crash-looping", "service": of, "message": "No memory.", "fix": fix}
        answers = {"a": replace(answer("a"), status=served(findings=[finding]))}
        return explain(TRAIN, scene, answers)

    assert (why("train").reason, why("train").message) == ("crash-looping", "On a: No memory.")
    assert why("train").fix.startswith(fix)
    assert why("train").fix.count("`docker service logs train`") == 1
    assert why("another") == explain(TRAIN, scene, {})


@pytest.mark.parametrize(
    ("scene", "on", "kind", "is_told"),
    [
        (wait(A, *HOLD, gpus=4), "a", KIND, True),
        (swarm(A, B, TRAIN, failed("unknown device")), "a", KIND, True),
        (swarm(A, B, TRAIN, failed("unknown device")), "b", KIND, False),
        (swarm(A, B, TRAIN, failed("unknown device")), "a", "another", False),
        (swarm(A, TRAIN, *crashes(1)), "a", KIND, False),
    ],
)
def test_the_agent_tells_of_mig_instances_that_are_gone(scene, on, kind, is_told):
    finding = {"key": wiped.finding_key(kind), "message": "Gone.", "fix": "Create them."}
    answers = {on: replace(answer(on), status=served(findings=[finding]))}
    found = explain(scene.service("train"), scene, answers)
    assert (found.message.endswith("On a: Gone."), found.fix == "Create them.") == (is_told,) * 2


def test_a_service_is_found_by_name_or_id():
    scene = swarm(replace(service("ml_train"), id="abc1"), replace(service("web"), id="abd2"))
    assert [service_named(name, scene).id for name in ("ML_train", "abd")] == ["abc1", "abd2"]
    for name, hint in (
        ("train", "Similar: ml_train"),
        ("ab", "ml_train and web"),
        ("", r"'\. See"),
    ):
        with pytest.raises(AgentError, match=hint):
            service_named(name, scene)
