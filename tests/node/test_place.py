"""`cluster place` on a real swarm with real agents, and the ways in which it reaches a manager."""

import json
import signal
import subprocess

import pytest
import tenacity

from agent.cluster.mover import Mover
from agent.cluster.scheduling_records import AwaitTask, Pin, Unpin
from agent.cluster.swarm import read_swarm
from agent.config.schema import Config
from agent.util.errors import AgentError
from rig.agent import CONFIG, Agent
from rig.agents import TOKEN
from rig.engine import KIND
from rig.product import COMMAND
from rig.scheduling import two_nodes
from rig.topology import unlinked
from rig.wait import wait_for

PLACE = (COMMAND, "cluster", "place")
MOVE = ("--apply", "--interrupt")
ALL_NVLINK = [["X" if a == b else "NV4" for b in range(3)] for a in range(3)]
# A task becomes healthy, and so running, only on a node that has the file.
NEEDS_FLAG = (
    *("--mount=type=bind,src=/run/flags,dst=/flags", "--health-cmd=test -e /flags/up"),
    *("--health-interval=200ms", "--health-retries=9999"),
)
MANY_SETTINGS = (
    *("--secret=key", "--config=notes", "--env=TOKEN=hunter2", "--label=team=é", "--init"),
    *("--container-label=owner=ada", "--constraint=node.platform.os==linux", "--cap-add=SYS_NICE"),
    *("--placement-pref=spread=node.labels.zone", "--ulimit=nofile=1024:2048", "--read-only"),
    *("--mount=type=tmpfs,dst=/tmp,tmpfs-size=1m", "--limit-memory=1G", "--reserve-cpu=0.1"),
    *("--update-max-failure-ratio=0.1", "--update-failure-action=rollback", "--host=db:10.0.0.1"),
    *("--rollback-order=start-first", "--log-opt=max-size=1m", "--replicas-max-per-node=2"),
)


@pytest.fixture
def bench(require_host, monkeypatch):
    """Only the small node has NVLinks."""
    require_host(old=False)
    with two_nodes() as bench:
        for node, links in ((bench.big, unlinked(4)), (bench.small, ALL_NVLINK)):
            node.driver.set_topology(links)
            node.write("/etc/token", TOKEN)
            node.run("sh", "-c", "chmod 600 /etc/token; mkdir /run/flags")
            Agent(node).start(
                cluster={"token_file": "/etc/token"},
                metrics={"listen": "0.0.0.0:29835"},
                advertise={"write": False},
            )
        bench.big.write("/run/flags/up", "")
        monkeypatch.setenv("DOCKER_HOST", bench.cluster.docker_host())
        yield bench


def place(bench, *arguments, **options):
    result = bench.big.run(*PLACE, *arguments, check=False, **options)
    print(f"$ place {' '.join(arguments)}\n{result.stdout}{result.stderr}")
    return result


def start_on_big(bench, *arguments):
    """Returns the spec of `train`, whose two GPUs are then poorly linked."""
    bench.remove()
    bench.docker("node", "update", "--availability=pause", bench.small.name)
    bench.create("train", *arguments, gpus=2)
    bench.docker("node", "update", "--availability=active", bench.small.name)
    return bench.spec("train")


def create_by_api(bench, container, **options):
    """Unlike the CLI, this makes a service with no placement. The small node stays paused."""
    bench.remove()
    bench.docker("node", "update", "--availability=pause", bench.small.name)
    generic = [{"DiscreteResourceSpec": {"Kind": KIND, "Value": 2}}]
    template = {
        "ContainerSpec": {"Image": "cuda"} | container,
        "Resources": {"Reservations": {"GenericResources": generic}},
    }
    bench.api.create_service(template, "train", **options)
    bench.wait_until_running("train")


def running_on(bench, node):
    return [t["ID"] for t in bench.tasks("train", "running") if t["NodeID"] == bench.ids[node]]


def start_moving(bench):
    """Returns the command once it waits for a task that does not become healthy."""
    process = bench.big.popen(
        *PLACE, "train", *MOVE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    wait_for(lambda: bench.tasks("train", "starting"), "the new task to start")
    assert "Node.ID==" in bench.spec("train")
    return process


def assert_restored(bench, spec):
    """Byte for byte, and so that no rollback brings the constraint back."""
    assert bench.spec("train") == spec
    assert "Node.ID==" not in bench.spec("train", "PreviousSpec")


def test_placing(bench):
    for scene in (
        ranks_by_links,
        moves_only_when_told_and_changes_nothing_else,
        cleans_up_after_signals,
        cleans_up_after_a_failure,
        keeps_an_update_that_comes_meanwhile,
        survives_races_and_a_timeout,
        says_what_it_could_not_clean_up,
        reaches_a_manager_as_docker_does,
    ):
        scene(bench)


def ranks_by_links(bench):
    def rows(*arguments):
        nodes = json.loads(place(bench, *arguments, "--json").stdout)["nodes"]
        return [(node["hostname"], len(node["gpus"]), node["links"]) for node in nodes]

    linked = [(bench.small.name, 2, "NV4"), (bench.big.name, 2, "SYS")]
    assert rows("--gpus=2", "--model=*H100*", "--min-memory=40GiB") == linked
    assert "No NVLink is free for 4 GPUs" in place(bench, "--gpus=4").stdout


def moves_only_when_told_and_changes_nothing_else(bench):
    for kind, name in (("secret", "key"), ("config", "notes")):
        bench.big.run("docker", kind, "create", name, "-", input="x")
    spec = start_on_big(bench, *MANY_SETTINGS)
    before = bench.api.inspect_service("train")
    refused, shown = place(bench, "train", "--apply"), place(bench, "train", "--interrupt")
    assert (refused.returncode, shown.returncode) == (1, 0)
    assert f"would stop train.1 on {bench.big.name}" in refused.stderr
    assert bench.api.inspect_service("train") == before

    done = place(bench, "train", *MOVE)
    assert done.returncode == 0
    would = [line[20:-1] for line in shown.stdout.splitlines() if "With --apply, would " in line]
    assert len(would) == 3
    assert would == [line[3:] for line in done.stdout.splitlines() if line.startswith("-> ")]
    assert_restored(bench, spec)
    moved = running_on(bench, bench.small)
    assert "on the best node already" in place(bench, "train", *MOVE).stdout
    assert len(moved) == 1
    assert running_on(bench, bench.small) == moved
    assert len(bench.tasks("train")) == 2


def cleans_up_after_signals(bench):
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        spec = start_on_big(bench, *NEEDS_FLAG)
        with start_moving(bench) as process:
            process.send_signal(number)
            assert f"Interrupted by {number.name}" in process.communicate(timeout=30)[1]
        assert process.returncode == 1
        assert_restored(bench, spec)


def cleans_up_after_a_failure(bench):
    """Swarm's own rollback must not lead to a spec with no placement either."""
    mounts = [{"Type": "bind", "Source": "/run/flags/up", "Target": "/up"}]
    create_by_api(bench, {"Mounts": mounts}, update_config={"FailureAction": "rollback"})
    spec = bench.spec("train")
    bench.docker("node", "update", "--availability=active", bench.small.name)
    result = place(bench, "train", *MOVE)
    assert (result.returncode, "train.1 did not start" in result.stderr) == (1, True)
    assert bench.spec("train").replace('"Placement": {}, ', "") == spec
    assert bench.big.show("docker.service", "NRestarts") == "0"


def keeps_an_update_that_comes_meanwhile(bench):
    start_on_big(bench, *NEEDS_FLAG)
    with start_moving(bench) as process:
        bench.update("train", "--label-add=team=ml", "--constraint-add=node.role!=x")
        bench.small.write("/run/flags/up", "")
        errors = process.communicate(timeout=30)[1]
    assert process.returncode == 0, errors
    spec = json.loads(bench.spec("train"))
    assert spec["Labels"] == {"team": "ml"}
    assert spec["TaskTemplate"]["Placement"]["Constraints"] == ["node.role!=x"]


def steps_to_small(bench):
    swarm = read_swarm(Config().docker)
    (train,), small = swarm.services, swarm.node(bench.ids[bench.small])
    pin = f"Node.ID=={small.id}"
    return [Pin(train, pin), AwaitTask(train, small, timeout=1), Unpin(train, pin)]


def survives_races_and_a_timeout(bench):
    create_by_api(bench, {})
    steps, told = steps_to_small(bench), []

    with pytest.raises(AgentError, match="changed meanwhile, so nothing was done"):
        Mover(Config(), lambda _: [], told.append).carry_out(steps)
    assert "PreviousSpec" not in bench.api.inspect_service("train")

    specs = []

    def replan_while_another_updates(_swarm):
        if not specs:
            template = json.loads(bench.spec("train"))["TaskTemplate"]
            version = bench.api.inspect_service("train")["Version"]["Index"]
            bench.api.update_service("train", version, template, "train", {"team": "ml"})
            specs.append(bench.spec("train"))
        return steps

    with pytest.raises(AgentError, match=r"ran on .* in time"):  # as the node is paused
        Mover(Config(), replan_while_another_updates, told.append).carry_out(steps)
    # An empty placement stays. Without one, dockerd crashes as it compares the tasks' with it.
    assert "Placement" not in specs[0]
    assert bench.spec("train").replace('"Placement": {}, ', "") == specs[0]
    assert "Node.ID==" not in bench.spec("train", "PreviousSpec")
    assert told == [steps[0], *steps]
    wait_for(lambda: running_on(bench, bench.big), "the task to return")


def says_what_it_could_not_clean_up(bench):
    steps = steps_to_small(bench)
    with pytest.MonkeyPatch.context() as patch:

        def lose_the_manager(step):
            if isinstance(step, AwaitTask):
                patch.setenv("DOCKER_HOST", f"{bench.cluster.docker_host()}.gone")

        patch.setattr(Mover._write_until_clean.retry, "stop", tenacity.stop_after_attempt(2))
        with pytest.raises(AgentError, match="may still have the constraint") as raised:
            Mover(Config(), lambda _: steps, lose_the_manager).carry_out(steps)
    command = raised.value.fix.split("`")[1]
    assert command in place(bench, "train", *MOVE).stderr
    bench.big.run("sh", "-c", f"{command} --detach")
    assert "Node.ID" not in bench.spec("train")

    def remove_the_service(step):
        if isinstance(step, AwaitTask):
            bench.remove()

    with pytest.raises(AgentError, match="was removed meanwhile"):
        Mover(Config(), lambda _: steps, remove_the_service).carry_out(steps)


def reaches_a_manager_as_docker_does(bench):
    def finds_room(**options):
        return f"node.hostname=={bench.big.name}" in place(bench, "--gpus=1", **options).stdout

    node = bench.big
    node.run("sh", "-ec", SET_UP_SSH)
    wait_for(lambda: ":22 " in node.run("ss", "-ltn").stdout, "sshd to listen")
    node.docker("context", "create", "remote", "--docker=host=ssh://127.0.0.1")
    assert finds_room(env={"DOCKER_CONTEXT": "remote"})
    node.docker("context", "create", "dead", "--docker=host=unix:///run/dead.sock")
    node.docker("context", "use", "dead")
    assert "Cannot reach Docker at unix:///run/dead.sock" in place(bench, "--gpus=1").stderr
    assert finds_room(env={"DOCKER_HOST": "unix:///run/docker.sock", "DOCKER_CONTEXT": "dead"})
    missing = place(bench, "--gpus=1", env={"DOCKER_CONTEXT": "typo"})
    assert (missing.returncode, "no Docker context named typo" in missing.stderr) == (3, True)

    node.run("sh", "-ec", f"chmod 666 /run/docker.sock; chmod 600 {CONFIG}")
    assert finds_room(user="nobody", env={"HOME": "/nonexistent"})


SET_UP_SSH = """
mkdir -p /root/.ssh /run/sshd
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
echo "127.0.0.1 $(cat /root/.ssh/id_ed25519.pub)" >/root/.ssh/known_hosts
systemd-run /usr/sbin/sshd -D -h /root/.ssh/id_ed25519
"""
