"""Swarms written down in a few words. A node's id is its name, and so is a service's."""

from dataclasses import replace

from agent.cluster.records import (
    AgentAnswer,
    AgentGpu,
    Amount,
    GpuHolder,
    Needs,
    Platform,
    Service,
    Swarm,
    SwarmNode,
    Task,
)

KIND = "NVIDIA-GPU"
NOW = 1000.0
GIB = 2**30


def uuid(node_name, number):
    return f"GPU-{node_name}-{number}"


def named(*values):
    return Amount(len(values), values)


def node(name, gpus=4, **fields):
    resources = {KIND: named(*(uuid(name, n) for n in range(gpus)))} if gpus else {}
    machine = {"nano_cpus": 8 * 10**9, "memory_bytes": 64 * GIB}
    defaults = machine | {"resources": resources, "platform": Platform("linux", "x86_64")}
    return SwarmNode(name, **{"hostname": name} | defaults | fields)


def needs(gpus=1, **fields):
    return Needs(**{"resources": {} if gpus is None else {KIND: gpus}} | fields)


def service(name="train", wants=None, **fields):
    return Service(name, name, wants or needs(), **fields)


def waiting(of, slot=1, **fields):
    error = "no suitable node (insufficient resources on 1 node)"
    defaults = {"needs": of.needs, "error": error, "created_at": NOW - 90}
    return Task(f"{of.id}.{slot}-new", of.id, f"{of.name}.{slot}", slot, **defaults | fields)


def running(of, on, *numbers, slot=1, **fields):
    name = f"{of.name}.{slot}"
    assigned = {KIND: named(*(uuid(on, n) for n in numbers))} if numbers else {}
    task = Task(name, of.id, name, slot, on, "running", "running", of.needs, assigned)
    return replace(task, **{"container_id": f"container-{name}"} | fields)


def holder(name, on, *numbers, **fields):
    """A service of one running task, to be spread into `swarm`."""
    of = service(name, needs(len(numbers)), **fields)
    return of, running(of, on, *numbers)


def swarm(*parts):
    def only(kind):
        return tuple(part for part in parts if isinstance(part, kind))

    return Swarm(only(SwarmNode), only(Service), only(Task), NOW)


def answer(name, count=4, scores=(), held=None, states=None, idle=None, **fields):
    """`held` has a task's name, and `states` a state, by GPU number."""
    gpus = []
    for number in range(count):
        gpu = AgentGpu(uuid(name, number), str(number), "NVIDIA H100", KIND, "free", 80 * GIB)
        if task := (held or {}).get(number):
            holders = (GpuHolder(f"container-{task}", task, idle_seconds=idle),)
            gpu = replace(gpu, state="held", holders=holders)
        gpus.append(replace(gpu, state=(states or {}).get(number, gpu.state), **fields))
    return AgentAnswer("ok", gpus=tuple(gpus), scores=scores, by_topology=True)


def served(**keys):
    """As much of a node's `/status` as the rules read."""
    lists = dict.fromkeys(("gpus", "containers", "findings", "cordons"), ())
    return lists | {"paused": False, "gate": False} | keys
