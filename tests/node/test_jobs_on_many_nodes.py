"""The job queue across nodes: placement, jobs in several parts, and all that can go wrong."""

import random
from dataclasses import replace

import pytest

from rig.agent import UNIT, Agent
from rig.manual import blocks, follow
from rig.queue import protected_swarm
from rig.wait import wait_for

MEET = (
    'echo "$JOB" /dev/nvidia[0-9]* >>/out/runs; echo $PET_NODE_RANK of $PET_NNODES; '
    "if [ $PET_NODE_RANK = 0 ]; then nc -l -p $PET_MASTER_PORT </dev/null; else "
    # From a file, as nc leaves without sending if the other side hangs up before it has input.
    "echo hello from $(hostname -i) >/hi; until nc -w 2 $PET_MASTER_ADDR $PET_MASTER_PORT </hi; "
    "do sleep 0.2; done 2>/dev/null; fi"
)


def names(queue):
    return sorted(name for name, *_ in queue.runs())


@pytest.mark.main
def test_jobs_in_several_parts(boot):
    queue = protected_swarm(boot, [2], [2, 2])
    queue.manager.docker("network", "create", "--driver=overlay", "mesh")
    queue.submit("one", "--nodes=2", "--gpus=2", script=MEET)
    queue.submit("two", "--nodes=2", "--gpus=2", "--network=mesh", script=MEET)
    queue.gpu("wait", "one", "two")
    second = next(node for node in queue.nodes if node.name == queue.jobs()["one"]["nodes"][1])
    address = queue.cluster.address(second)
    assert queue.gpu("logs", "one").stdout == f"[0] 0 of 2\n[0] hello from {address}\n[1] 1 of 2\n"
    assert "[0] hello from 10." in queue.gpu("logs", "two").stdout

    script = 'trap "exit 7" TERM; [ $PET_NODE_RANK = 2 ] && { sleep 1; exit 42; }; sleep 600 & wait'
    failed = queue.gpu(*queue.flags("three", "--nodes=3", script=script), check=False)
    assert (failed.returncode, "exit code 42 on" in failed.stderr) == (42, True)
    assert not any(node.tasks("three") for node in queue.nodes)

    # One node lacks the image, so the other's part must not begin.
    queue.manager.docker("tag", "cuda", "localhost:0/only-here")
    queue.submit("four", "--nodes=3", image="localhost:0/only-here")
    assert "could not be pulled" in queue.wait_for("four", "failed")["reason"]
    assert names(queue) == ["one", "one", "two", "two"]


def test_the_manuals_commands(boot):
    queue = protected_swarm(boot, [2], [2])
    programs = (
        "cd /bin; printf '#!/bin/sh\\necho $0 $1\\n' | tee python >torchrun; chmod +x py* tor*"
    )
    for node in queue.nodes:
        node.docker("run", "--name=base", "plain", "sh", "-c", programs)
        for image in ("pytorch/pytorch", "trainer"):
            node.docker("commit", "base", image)
    (script,) = blocks("jobs.md")
    said = follow(queue.manager, script)
    assert said.startswith("/bin/python train.py\nbig\n")
    assert "[1] /bin/torchrun train.py\n" in said
    assert queue.jobs()["big"]["state"] == "done"


def test_placement_beside_services_and_unlike_gpus(boot):
    queue = protected_swarm(boot, [4], [2])
    large, small = queue.nodes
    gpus = large.driver.gpus
    large.driver.set_gpus([*gpus[:3], replace(gpus[3], name="NVIDIA L4")])
    large.driver.set_topology(
        [
            ["X", "SYS", "NV4", "SYS"],
            ["SYS", "X", "SYS", "SYS"],
            ["NV4", "SYS", "X", "SYS"],
            ["SYS"] * 3 + ["X"],
        ]
    )
    large.run("systemctl", "restart", UNIT)
    for name, *flags in (["packed"], ["linked", "--gpus=2"], ["picky", "--model=*L4"]):
        queue.submit(name, *flags)
        queue.wait_for(name, "running")
    assert queue.runs() == [
        ("linked", large, [0, 2]),
        ("picky", large, [3]),
        ("packed", small, [4]),
    ]

    queue.submit("whole", "--gpus=2")
    large.create_service("web", replicas=2)
    queue.submit("after")
    assert queue.line() == ["whole", "after"]
    queue.gpu("cancel", "after")
    large.docker("service", "scale", "--detach", "web=3")
    queue.end("packed")
    wait_for(lambda: len(small.tasks("web")) == 2, "the waiting service to take the room first")
    assert queue.line() == ["whole"]
    queue.end("linked")
    queue.wait_for("whole", "running")
    assert ("whole", large, [0, 2]) in queue.runs()


def requeued(queue, name):
    entries = Agent(queue.manager).journal()
    return [
        e["message"] for e in entries if (e["event"], e.get("service")) == ("job_requeued", name)
    ]


def slow_registry(node):
    """Makes pulls of the returned image hang on this node, until the returned process is ended."""
    listen = "import socket, time; s = socket.create_server(('127.0.0.1', 5999)); time.sleep(600)"
    return node.popen("python3", "-c", listen)


SLOW = "127.0.0.1:5999/slow"


def with_slow_pull(queue, node):
    for each in queue.nodes:
        each.docker("tag", "cuda", SLOW)
    registry = slow_registry(node)
    wait_for(lambda: ":5999" in node.run("ss", "-ltn").stdout, "the registry")
    return lambda: node.run("kill", node.pid_of(registry))


def test_a_part_that_the_gate_refuses_takes_its_job_back_in_line(boot):
    queue = protected_swarm(boot, [1], [1])
    leader, worker = queue.nodes
    end_the_pull = with_slow_pull(queue, worker)
    queue.submit("pair", "--nodes=2", image=SLOW)
    queue.submit("later", "--nodes=2", "--owner=other")
    wait_for(lambda: Agent(leader).status()["waiting"], "one part to wait for the other")
    Agent(worker).run("cordon", "0")
    end_the_pull()
    wait_for(lambda: requeued(queue, "pair"), "its return", timeout=60)
    assert "is cordoned" in queue.jobs()["pair"]["reason"]
    assert (queue.line(), names(queue)) == (["pair", "later"], [])
    wait_for(lambda: Agent(leader).status()["gpus"][0]["state"] == "free", "the other GPU")
    Agent(worker).run("uncordon", "0")
    queue.end("pair", "later")
    queue.gpu("wait", "pair", "later")
    assert [name for name, node, _ in queue.runs() if node is worker] == ["pair", "later"]


def test_a_node_that_is_cut_off_runs_no_job_twice(boot):
    queue = protected_swarm(boot, [1], [2])
    leader, worker = queue.nodes
    leader.docker("swarm", "update", "--dispatcher-heartbeat=1s")
    queue.submit("first")
    queue.submit("begun")
    assert queue.wait_for("begun", "running")["nodes"] == [worker.name]
    end_the_pull = with_slow_pull(queue, worker)
    queue.submit("pulling", image=SLOW)
    wait_for(lambda: "being pulled" in queue.jobs()["pulling"]["reason"], "the pull")
    worker.run("ip", "link", "set", "swarm0", "down")
    end_the_pull()  # and so it goes on to start the task
    wait_for(lambda: requeued(queue, "pulling"), "its return")
    queue.end("first")
    assert queue.wait_for("pulling", "running")["nodes"] == [leader.name]
    assert "went away" in queue.wait_for("begun", "failed", timeout=90)["reason"]
    worker.run("ip", "link", "set", "swarm0", "up")
    wait_for(lambda: not Agent(worker).status()["waiting"], "the gate to give up", timeout=90)
    assert names(queue) == ["begun", "first", "pulling"]


def test_a_job_that_ends_well_while_its_node_is_called_down_is_done(boot):
    queue = protected_swarm(boot, [0], [1])
    leader, worker = queue.nodes
    leader.docker("swarm", "update", "--dispatcher-heartbeat=1s")
    queue.submit("train")
    queue.wait_for("train", "running")
    worker.run("ip", "link", "set", "swarm0", "down")
    queue.end("train")
    state = ("node", "inspect", "--format={{.Status.State}}", worker.name)
    wait_for(lambda: leader.docker(*state) == "down", "Swarm to give it up")
    assert queue.jobs()["train"]["state"] == "running"
    worker.run("ip", "link", "set", "swarm0", "up")
    assert queue.wait_for("train", "done")["exit_code"] == 0


def test_every_job_runs_once_across_kills_elections_and_node_updates(boot):
    queue = protected_swarm(boot, [1, 1, 1])
    chance, script = random.Random(1), 'echo "$JOB" /dev/nvidia[0-9]* >>/out/runs; sleep 1'
    for node in queue.nodes:
        node.write(f"/etc/systemd/system/{UNIT}.d/quick.conf", "[Service]\nRestartSec=0\n")
        node.run("systemctl", "daemon-reload")
    sizes = {f"job{n}": 1 + (n % 4 == 0) for n in range(16)}
    first, second, _ = queue.nodes
    first.run("systemctl", "stop", UNIT)  # so that the whole line is there for the mishaps
    for name, nodes in sizes.items():
        queue.submit(name, f"--nodes={nodes}", script=script)
    first.run("systemctl", "start", UNIT)
    queue.manager = second
    for count in range(1, len(sizes), 2):
        wait_for(lambda count=count: len(queue.runs()) >= count, "another start", timeout=120)
        leader = queue.cluster.leader(second)
        if count == 7:
            second.docker("node", "demote", first.name)
        elif count % 4 == 1:
            leader.run("systemctl", "kill", "--signal=KILL", "--kill-whom=main", UNIT, check=False)
        else:
            node = chance.choice(queue.nodes)
            second.run("docker", "node", "update", f"--label-add=n={count}", node.name, check=False)
    for name in sizes:
        queue.wait_for(name, "done", timeout=120)
    assert queue.cluster.leader(second) is not first
    assert names(queue) == sorted(name for name, nodes in sizes.items() for _ in range(nodes))


def test_an_attached_run_prints_each_line_once_as_connections_break(boot, tmp_path):
    queue = protected_swarm(boot, [0], [1])
    leader, _ = queue.nodes
    script = 'until [ -e /out/count.end ]; do echo $((n += 1)); sleep 0.1; done; echo "of $n"'
    with (tmp_path / "out").open("w") as out:
        attached = queue.popen(*queue.flags("count", script=script), stdout=out)

    def lines():
        return (tmp_path / "out").read_text().splitlines()

    def wait_for_more():
        enough = len(lines()) + 30
        wait_for(lambda: len(lines()) > enough, "more output", timeout=60)

    wait_for_more()
    leader.docker("swarm", "ca", "--rotate", "--quiet")  # the worker connects anew
    wait_for_more()
    leader.restart_docker()
    queue.end("count")
    assert attached.wait(timeout=90) == 0
    *numbers, last = lines()
    assert (numbers, last) == ([str(n + 1) for n in range(len(numbers))], f"of {len(numbers)}")
