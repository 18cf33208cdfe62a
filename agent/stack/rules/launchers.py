"""Counts the GPUs that well-known launchers and model servers are told to use in one task.

Each count is the least that could work. Where the work may span nodes in a way that the command
does not spell out, there is no count.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from agent.stack.records import Option, Program

_SERVER = re.compile(r"vllm|sglang|lmdeploy|aphrodite|trtllm")
_SHARDING_SERVER = re.compile(r"text-generation-(inference|launcher)|lorax|^tgi")
_RAY_CLUSTER = re.compile(r"ray-.*(address|head|cluster)")
_INDEXES = re.compile(r"\[?([0-9]{1,2}(?: ?, ?[0-9]{1,2}){0,63}),?\]?")
_CUDA_INDEXES = re.compile(r"cuda:?[0-9]{1,2}(,cuda:?[0-9]{1,2}){0,63}", re.IGNORECASE)
_SHARES = re.compile(r"[0-9.]{1,9}([,/][0-9.]{1,9}){1,63}")


class Ask(NamedTuple):
    """Says how many GPUs a task is told to use, and by which options."""

    gpus: int
    options: tuple[Option, ...]


def largest_ask(programs: Sequence[Program]) -> Ask | None:
    """Returns the ask of whichever program needs the most GPUs, or None if none says."""
    joins_ray = any(map(_joins_ray, programs))
    asks = [
        ask
        for program in programs
        if not program.is_conditional and not is_on_cpu(program)
        for ask in _asks(program, joins_ray=joins_ray)
        if ask and ask.gpus
    ]
    # A variable may be a default that the command overrules.
    by_flags = [ask for ask in asks if any(option.is_flag for option in ask.options)]
    return max(by_flags or asks, key=lambda ask: ask.gpus, default=None)


def is_on_cpu(program: Program) -> bool:
    """Tells whether the program is told to compute on the CPU."""
    device = program.option("device", "target-device", "accelerator")
    backend = program.option("backend", "dist-backend", "ddp-backend")
    switch = program.option("cpu", "use-cpu", "cpu-only", "no-cuda")
    if switch and switch.is_flag and switch.number in (None, 1) and switch.value.lower() != "false":
        return True
    if device:
        return device.value.lower() == "cpu"
    return backend is not None and backend.value == "gloo"


def _joins_ray(program: Program) -> bool:
    return {"ray", "start"} <= program.names or any(map(_RAY_CLUSTER.match, program.options))


def _asks(program: Program, *, joins_ray: bool) -> list[Ask | None]:
    # A launcher alone says what runs on this node. Its script's flags are about all nodes.
    if processes := program.option("nproc-per-node", "nproc-per-host"):
        return [_count(processes)]
    if program.names & {"torchrun", "torch.distributed.run", "torch.distributed.launch"}:
        return [_count(program.option("nproc"))]
    if {"accelerate", "launch"} <= program.names or "accelerate.commands.launch" in program.names:
        return [_accelerate(program)]
    if "deepspeed" in program.names:
        return [_count(program.option("num-gpus", "num-accelerators")), _included(program)]
    if program.names & {"mpirun", "mpiexec", "horovodrun"}:
        return []
    asks = [_shards(program), _tensor_split(program), _plain_count(program), *_indexes(program)]
    return asks if joins_ray else [_parallel_sizes(program), *asks]


def _count(option: Option | None) -> Ask | None:
    return Ask(option.number, (option,)) if option and option.number else None


def _per_node(ask: Ask | None, program: Program) -> Ask | None:
    """Divides a count for the whole job among its nodes."""
    nodes = program.option("nnodes", "num-nodes", "num-machines", "trainer.num-nodes")
    if nodes is None:
        is_one_of_several = program.option(
            "node-rank", "machine-rank", "main-process-ip", "dist-init-addr", "multi-node"
        )
        return None if is_one_of_several else ask
    if ask is None or not nodes.number:
        return None
    return Ask(math.ceil(ask.gpus / nodes.number), ask.options)


def _accelerate(program: Program) -> Ask | None:
    ask = _count(program.option("num-processes"))
    if "num-processes" not in program.options and (several := program.option("multi-gpu")):
        ask = Ask(2, (several,))
    return _per_node(ask, program)


def _included(program: Program) -> Ask | None:
    """Reads DeepSpeed's `--include localhost:0,1`."""
    option = program.option("include")
    return option and _up_to_index(option, option.value.removeprefix("localhost:"))


def _parallel_sizes(program: Program) -> Ask | None:
    """Multiplies the tensor, pipeline and data parallel sizes of vLLM, SGLang and their like."""
    backend = program.option("distributed-executor-backend")
    if (backend and backend.value != "mp") or program.option("worker-use-ray"):
        return None
    sizes = [_size(program, "tensor", "tp"), _size(program, "pipeline", "pp")]
    if local := program.option("data-parallel-size-local", "dpl"):
        if local.number == 0:
            return None  # it only serves the API, for engines elsewhere
        sizes.append(local)
    elif not _replicas_need_no_more(program):
        sizes.append(_size(program, "data", "dp"))
    given = [(size.number, size) for size in sizes if size and size.number]
    if not given:
        return None
    ask = Ask(math.prod(number for number, _ in given), tuple(size for _, size in given))
    return _per_node(ask, program)


def _size(program: Program, kind: str, short: str) -> Option | None:
    names = [f"{kind}-parallel{end}" for end in ("-size", "-degree", "")]
    # Names as short as these mean other things to other programs.
    if any(map(_SERVER.search, program.names)) or program.option("model-path", "served-model-name"):
        names += [short, f"{short}-size"]
    elif short == "tp":
        names += ["tp-size", "tp"] if program.option("model") else ["tp-size"]
    return program.option(*names)


def _replicas_need_no_more(program: Program) -> bool:
    """Tells whether data parallel replicas may be on other nodes, or share the same GPUs."""
    backend = program.option("data-parallel-backend", "dpb")
    elsewhere = program.option("data-parallel-rank", "dpn", "data-parallel-address", "dpa")
    return bool(elsewhere or program.option("enable-dp-attention")) or (
        backend is not None and backend.value != "mp"
    )


def _shards(program: Program) -> Ask | None:
    """Reads the shards of Text Generation Inference. Other programs' shards are of data."""
    if not (any(map(_SHARDING_SERVER.search, program.names)) or program.option("model-id")):
        return None
    if shards := program.option("num-shard"):
        return _count(shards)
    sharded = program.option("sharded")
    return Ask(2, (sharded,)) if sharded and sharded.value.lower() == "true" else None


def _tensor_split(program: Program) -> Ask | None:
    """Reads llama.cpp's share of the model for each GPU, as in 3,1."""
    option = program.option("tensor-split", *(["ts"] if program.option("m", "model", "hf") else []))
    if option is None or not _SHARES.fullmatch(option.value) or program.option("rpc"):
        return None
    used = [at for at, share in enumerate(re.split("[,/]", option.value)) if share.strip("0.")]
    return Ask(used[-1] + 1, (option,)) if used else None


def _plain_count(program: Program) -> Ask | None:
    if here := program.option("gpus-per-node", "num-gpus-per-node", "trainer.devices"):
        return _count(here)
    names = ("num-gpus", "n-gpus", "ngpus", "ngpu", "gpu-count", "gpus")
    return _per_node(_count(program.option(*names)), program)


def _indexes(program: Program) -> list[Ask | None]:
    """Reads options that name GPUs by index, as in `--gpu-ids 0,1` or `--device cuda:1`."""
    asks = []
    for name, option in program.options.items():
        if name.endswith(("device", "devices")) and _CUDA_INDEXES.fullmatch(option.value):
            asks.append(_up_to_index(option, re.sub("[^0-9,]", "", option.value)))
        elif option.is_flag and (
            name in ("gpu-id", "gpu-ids", "main-gpu", "cuda-device")
            or (name == "gpus" and "," in option.value)
        ):
            asks.append(_up_to_index(option, option.value))
    return asks


def _up_to_index(option: Option, indexes: str) -> Ask | None:
    found = _INDEXES.fullmatch(indexes)
    return found and Ask(max(map(int, found[1].split(","))) + 1, (option,))
