"""Short ways to write down a node. GPUs are given by index; their minors run the other way."""

import hashlib
from dataclasses import replace

from agent.allocation.nodes import cap
from agent.config.schema import Config
from agent.config.sections import build
from agent.model.setup import Toolkit
from agent.model.snapshot import Access, Container, Engine, Gpu, GpuUse, Mig, Snapshot
from agent.verify.assess import assess

KIND = "NVIDIA-GPU"
VARIABLE = "DOCKER_RESOURCE_NVIDIA-GPU"
UUIDS = tuple(f"GPU-{c * 8}-{c * 4}-{c * 4}-{c * 4}-{c * 12}" for c in "abcd")
A, B, C, D = UUIDS
GONE = "GPU-99999999-9999-9999-9999-999999999999"
GPUS = tuple(
    Gpu(uuid, index, 3 - index, "NVIDIA H100 80GB HBM3", 80 * 2**30, f"0000:{index + 1}0:00.0")
    for index, uuid in enumerate(UUIDS)
)
ADVERTISED = tuple(f"{KIND}={uuid}" for uuid in UUIDS)
ENGINE = Engine("26.1.5", ADVERTISED, default_runtime="nvidia", in_swarm=True)
GOOD_TOOLKIT = Toolkit("1.19.0", swarm_resource=(VARIABLE,))
BAD_TOOLKIT = Toolkit("1.18.1", swarm_resource=(VARIABLE,))


def id_of(name):
    return hashlib.sha256(name.encode()).hexdigest()


def pid_of(name):
    return int(id_of(name)[:4], 16) + 1


def config(**sections):
    return build(Config, sections)


def watcher(**sections):
    """A config in which the gate is off, unless it is asked for."""
    return config(**sections | {"gate": {"enabled": False} | sections.get("gate", {})})


def _minors(indexes):
    return tuple(sorted(GPUS[index].minor for index in indexes))


def container(name, assigned=(), reach="assigned", visible=None, **fields):
    """A name with a dot makes a task. `assigned` may be the variable's text; reach may be None."""
    text = assigned if isinstance(assigned, str) else ",".join(UUIDS[i] for i in assigned)
    if reach == "assigned":
        reach = () if isinstance(assigned, str) else assigned
    access = None if reach is None else Access(_minors(visible or reach), _minors(reach))
    defaults = {
        "id": id_of(name),
        "name": name,
        "image": "pytorch:2",
        "pid": pid_of(name),
        "service": name.partition(".")[0] if "." in name else "",
        "task": name if "." in name else "",
        "resources": {VARIABLE: text} if text else {},
        "access": access,
    }
    return Container(**defaults | fields)


def use(who, gpu, process="python"):
    """`who` is a container's name, or None for the host."""
    return GpuUse(UUIDS[gpu], pid_of(who or process), process, id_of(who) if who else "")


def snapshot(*things, **fields):
    defaults = {
        "node": "node-1",
        "kind": KIND,
        "gpus": GPUS,
        "gpus_complete": True,
        "use_known": UUIDS,
        "uses": tuple(thing for thing in things if isinstance(thing, GpuUse)),
        "containers": tuple(thing for thing in things if isinstance(thing, Container)),
        "engine": ENGINE,
        "configured": ADVERTISED,
        "toolkit": GOOD_TOOLKIT,
    }
    return Snapshot(**defaults | fields)


def judge(*things, settings=None, **fields):
    """Returns the assessment of a node with these containers and uses, under that config."""
    return assess(snapshot(*things, **fields), config(**settings or {}))


def _instance(slot, profile, gibibytes):
    uuid = "MIG-" + A[4:].replace("a", str(slot))
    mig = Mig(A, slot, slot + 1, 0, caps=(10 * slot + 10, 10 * slot + 11))
    name = f"{GPUS[0].name} MIG {profile}"
    return replace(GPUS[0], uuid=uuid, name=name, memory_bytes=gibibytes * 2**30, mig=mig)


# GPU 0 split three ways, beside GPU 1.
BIG, SMALL, SPARE = INSTANCES = tuple(
    _instance(slot, *shape)
    for slot, shape in enumerate([("3g.40gb", 40), ("1g.10gb", 10), ("1g.10gb", 10)])
)
SPLIT = (*INSTANCES, GPUS[1])
UNSPLIT = (replace(GPUS[0], mig_enabled=True), GPUS[1])  # in MIG mode, with no instances
UNDER_WSL = tuple(replace(gpu, minor=None) for gpu in GPUS[:2])


def having(gpus, values=None, **fields):
    """The fields of a snapshot with other GPUs, which advertises `values` or else all of them."""
    uuids = tuple(gpu.uuid for gpu in gpus)
    resources = tuple(f"{KIND}={value}" for value in values or uuids)
    engine = replace(ENGINE, resources=resources)
    return {"gpus": gpus, "use_known": uuids, "engine": engine, "configured": resources} | fields


def nodes_of(*instances):
    nodes = (GPUS[0].minor, *(cap(minor) for each in instances for minor in each.mig.caps))
    return Access(nodes, nodes)


def use_of(who, gpu, process="python"):
    return replace(use(who, 0, process), gpu=gpu.uuid)


# Two replicas that can both reach GPUs 0 and 1, and both compute on GPU 0.
PILE_UP = (
    container("train.1", [0], reach=[0, 1]),
    container("train.2", [1], reach=[0, 1]),
    use("train.1", 0),
    use("train.2", 0),
)
