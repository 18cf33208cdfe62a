"""How long `status` takes, and how much the gate adds to a call of the runtime."""

import json
import re
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.results import Result, medians
from benchmarks.scene import CONTAINERS, Scene
from rig.node import Node
from rig.product import COMMAND
from rig.toolkit import SWARM_RESOURCE

_LOOP, _NVITOP = "a loop of `docker inspect`", "`nvitop -1`"
_COMMANDS = {"status": f"{COMMAND} status", _NVITOP: f"{peers.NVITOP} -1"}
_MEASURE = f"`status`, {CONTAINERS} containers, median"
_LET_THE_DAEMON_REST = "sleep 0.3"
_WRAPPER, _NEXT_RUNTIME = "/usr/local/lib/swarm-gpu-agent/gate", "/bin/true"
_BUNDLES = "/run/containerd/io.containerd.runtime.v2.task/moby"


def status_free(scene: Scene) -> Iterator[Result]:
    """Comes before the rows that charge the driver's costs, of which nvitop would pay more."""
    yield _with_the_daemon(scene, "status-free", "with the daemon and a driver that costs nothing")


def status(scene: Scene) -> Iterator[Result]:
    scene.node.driver.charge_costs()
    yield _with_the_daemon(scene, "status", "with the daemon")

    loop = 'for id in $(docker ps --quiet); do docker inspect "$id"; done'
    times = _timed(scene.node, _COMMANDS | {_LOOP: loop}, rounds=9)
    own = times.pop("status")
    yield Result("status-alone", f"{_MEASURE}, with no daemon", own, "ms", beside=times)


def _with_the_daemon(scene: Scene, name: str, how: str) -> Result:
    scene.install_peers()
    screen = scene.node.run(peers.NVITOP, "-1").stdout
    unlisted = [pid for pid in scene.gpu_pids() if not re.search(rf"\b{pid}\b", screen)]
    assert not unlisted, f"nvitop does not list {unlisted}:\n{screen}"
    with scene.daemon() as agent:
        assert not agent.run("status").stderr, "the daemon does not answer"
        times = _timed(scene.node, _COMMANDS, rounds=15, setup=_LET_THE_DAEMON_REST)
    own = times.pop("status")
    return Result(name, f"{_MEASURE}, {how}", own, "ms", times[_NVITOP], _NVITOP, times)


def gate(scene: Scene) -> Iterator[Result]:
    """Calls the gate as containerd does, beside real bundles. It leaves the node changed."""
    node, agent = scene.node, scene.agent
    node.docker("service", "scale", "train=4")
    agent.configure(gate={"enabled": True, "placement": "topology", "next_runtime": _NEXT_RUNTIME})
    agent.run("sync")
    spec = json.loads(node.read(f"{_BUNDLES}/{node.tasks('train')[0]}/config.json"))
    pair = ",".join(gpu.uuid for gpu in node.driver.gpus[:2])
    bundle = f"{_BUNDLES}/new"
    for name, what, verb, env, limit in (
        ("gate-other-verb", "a verb other than create", "state", [], 3),
        ("gate-no-gpu", "a create with no GPU", "create", [], 3),
        ("gate-gpu", "a create with 2 GPUs", "create", [f"{SWARM_RESOURCE}={pair}"], 40),
    ):
        node.write("/run/spec.json", json.dumps(spec | {"process": spec["process"] | {"env": env}}))
        setup = f"rm -rf {bundle}; mkdir {bundle}; cp /run/spec.json {bundle}/config.json"
        arguments = f"--log /run/log {verb} --bundle {bundle} new"
        commands = {runtime: f"{runtime} {arguments}" for runtime in (_NEXT_RUNTIME, _WRAPPER)}
        times = _timed(node, commands, rounds=41, setup=setup)
        assert node.path(f"{bundle}/gpu-claim.json").exists() == bool(env)
        added, beside = times[_WRAPPER] - times[_NEXT_RUNTIME], times[_NEXT_RUNTIME]
        measure = f"Added by the gate to {what}, median"
        yield Result(name, measure, added, "ms", limit, beside={"the next runtime alone": beside})


def _timed(node: Node, commands: dict[str, str], rounds: int, setup: str = ":") -> dict[str, float]:
    """Medians in ms. Timed inside the node, and by turns, so that all meet the same noise."""
    turns = "".join(
        f"{setup}; start=$EPOCHREALTIME; {command} >/dev/null; echo $start $EPOCHREALTIME; "
        for command in commands.values()
    )
    script = f"for round in $(seq {rounds}); do {turns} done"
    lines = node.run("bash", "-ec", script, timeout=600).stdout.splitlines()
    times = [(float(end) - float(start)) * 1e3 for start, end in map(str.split, lines)]
    return medians({name: times[at :: len(commands)] for at, name in enumerate(commands)})
