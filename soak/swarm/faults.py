"""What happens to the swarm, to its GPUs and to its agents, all at once."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator

from rig.agent import UNIT
from rig.node import Node
from rig.product import COMMAND
from soak.swarm import truth
from soak.swarm.stage import GPUS, Stage

Fault = Callable[[Stage, random.Random], None]
_SYMPTOMS = (
    {"ecc": {"volatile": {"uncorrectable": 1}}},
    {"remapped_rows": {"failed": True}},
    {"recovery_action": "reset"},
)
_SIGNAL = ("systemctl", "kill", "--kill-whom=main", "--signal")


def demote_leader(stage: Stage, _chance: random.Random) -> None:
    with _election(stage) as leader:

        def is_a_worker() -> bool:
            said = leader.run("docker", "info", "--format={{.Swarm.ControlAvailable}}", check=False)
            return said.stdout == "false\n" and "ManagerStatus" not in stage.records()[leader]

        _update_node(stage, leader, Role="worker")
        stage.demand(is_a_worker, "the demotion")
        _update_node(stage, leader, Role="manager")


def freeze_leader(stage: Stage, chance: random.Random) -> None:
    """At times for so long that Swarm calls it down."""
    with _election(stage) as leader, stage.span(truth.FROZEN, leader):
        leader.run(*_SIGNAL, "STOP", "docker.service")
        try:
            stage.demand(lambda: stage.leader() not in (None, leader), "a new leader")
            stage.rest(chance.choice([0, 0, 35]))
        finally:
            leader.run(*_SIGNAL, "CONT", "docker.service")


def restart_leader(stage: Stage, _chance: random.Random) -> None:
    with _election(stage) as leader, stage.span(truth.RESTARTED, leader):
        leader.run("systemctl", "reset-failed", "docker.service")  # it allows few starts a minute
        leader.run("systemctl", "restart", "docker.service", timeout=2 * stage.plan.patience)
        stage.demand(stage.leader, "a new leader")


@contextlib.contextmanager
def _election(stage: Stage) -> Iterator[Node]:
    """Yields the leader, and afterwards waits until the swarm is whole again."""

    def is_whole() -> bool:
        records = stage.records()
        reach = {records[n].get("ManagerStatus", {}).get("Reachability") for n in stage.managers}
        states = {record["Status"]["State"] for record in records.values()}
        return (reach, states) == ({"reachable"}, {"ready"})

    stage.demand(stage.leader, "a leader")
    stage.away = leader = stage.leader()
    try:
        with stage.span(truth.ELECTION, leader):
            yield leader
        stage.demand(is_whole, "the swarm to be whole again")
    finally:
        stage.away = None


def update_node(stage: Stage, chance: random.Random) -> None:
    _update_node(stage, chance.choice(stage.nodes), Labels={"updated": str(time.time())})


def _update_node(stage: Stage, node: Node, **changes: object) -> None:
    def update(api) -> None:
        record = api.inspect_node(stage.node_ids[node])
        api.update_node(record["ID"], record["Version"]["Index"], record["Spec"] | changes)

    stage.ask(update)


def renew_certificates(stage: Stage, _chance: random.Random) -> None:
    """With a new root, so that each node gets a new one, and trusts the old ones no longer."""

    def is_over() -> bool:
        return not stage.ask(lambda api: api.inspect_swarm())["RootRotationInProgress"]

    rotate = ("docker", "swarm", "ca", "--rotate", "--detach")
    stage.demand(lambda: not stage.any_manager().run(*rotate, check=False).returncode, "a rotation")
    stage.demand(is_over, "the new certificates")


def cordon_gpu(stage: Stage, chance: random.Random) -> None:
    with _some_gpu(stage, chance) as (node, index):
        node.run(COMMAND, "cordon", index, timeout=stage.plan.patience)
        _outage(stage, truth.CORDONED, node, index, chance.uniform(5, 40))
        node.run(COMMAND, "uncordon", index, timeout=stage.plan.patience)


def sicken_gpu(stage: Stage, chance: random.Random) -> None:
    """For well over the time that the agent has to notice."""
    with _some_gpu(stage, chance) as (node, index):
        node.driver.set_health(index, **chance.choice(_SYMPTOMS))
        _outage(stage, truth.SICK, node, index, chance.uniform(60, 90))
        node.driver.clear_health()


def lose_gpu(stage: Stage, chance: random.Random) -> None:
    with _some_gpu(stage, chance) as (node, index):
        node.driver.lose(index)
        _outage(stage, truth.LOST, node, index, chance.uniform(10, 40))
        node.driver.heal()


def squat_on_gpu(stage: Stage, chance: random.Random) -> None:
    """Someone computes on the node itself, with no reservation."""
    with _some_gpu(stage, chance) as (node, index), node.popen("sleep", "infinity") as process:
        try:
            node.driver.add_process(index, node.pid_of(process))
            _outage(stage, truth.SQUATTED, node, index, chance.uniform(5, 20))
        finally:
            node.driver.clear_processes()
            process.kill()


@contextlib.contextmanager
def _some_gpu(stage: Stage, chance: random.Random) -> Iterator[tuple[Node, int]]:
    """Held or free. Swarm hands out the first ones most. A node has one such fault at a time."""
    node = stage.unafflicted.get()
    try:
        yield node, min(chance.randrange(GPUS), chance.randrange(GPUS))
    finally:
        stage.unafflicted.put(node)


def _outage(stage: Stage, what: str, node: Node, index: int, seconds: float) -> None:
    with stage.span(what, node, node.driver.gpus[index].minor):
        stage.rest(seconds)


def kill_agent(stage: Stage, chance: random.Random) -> None:
    _kill(stage, chance.choice(stage.nodes))


def kill_leaders_agent(stage: Stage, _chance: random.Random) -> None:
    _kill(stage, stage.leader() or stage.managers[0])


def _kill(stage: Stage, node: Node) -> None:
    """It is left to systemd to bring the agent back."""
    before = node.show(UNIT, "InvocationID")

    def is_back() -> bool:
        is_new = node.show(UNIT, "InvocationID") != before
        return is_new and node.show(UNIT, "SubState") == "running"

    with contextlib.ExitStack() as stack:
        if node is stage.leader() or stage.away:  # in an election, it may be about to lead
            stack.enter_context(stage.span(truth.LEADER_DEAD, node))
        stack.enter_context(stage.span(truth.AGENT_DEAD, node))
        node.run(*_SIGNAL, "KILL", UNIT)
        stage.demand(is_back, f"systemd to restart the agent of {node.name}")


# Each group has lanes of its own. With how many lanes, the longest rest after each fault, and how
# often each is injected.
GROUPS: tuple[tuple[int, float, dict[Fault, int]], ...] = (
    (1, 150, {demote_leader: 1, freeze_leader: 1, restart_leader: 1, renew_certificates: 1}),
    (1, 30, {update_node: 1}),
    (2, 10, {cordon_gpu: 2, sicken_gpu: 1, lose_gpu: 1, squat_on_gpu: 1}),
    (1, 60, {kill_agent: 2, kill_leaders_agent: 1}),
)
FAULTS = tuple(fault for _, _, turns in GROUPS for fault in turns)
