"""Finds signs of GPU work in what a service runs: its flags, its variables and its image."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from agent.cluster.rules import fit
from agent.stack.records import Line, Option, Program, StackService
from agent.stack.rules.launchers import is_on_cpu, largest_ask
from agent.stack.rules.options import image_name
from agent.stack.rules.overlay import mounts_of

_NOT_FOR_NVIDIA = re.compile(
    r"cpu|(?<![a-z])((no|non|without)[_.-]?(gpu|cuda)|rocm|intel|gaudi|neuronx?|[htx]pu)(?![a-z])"
)
_GPU_IMAGE = re.compile(
    r"(?<![a-z])(cuda|cudnn|cudagl|cu1[0-9]{2}|tensorrt|tritonserver|vllm-openai)(?![a-z])"
    r"|[:_-]gpu(:|$)|:(.*[_.-])?gpu[_.-]"
)
# Servers whose usual build needs a GPU, and programs that run with or without one.
_GPU_SERVERS = {
    *("text-generation-inference", "text-embeddings-inference", "lorax"),
    *("vllm", "vllm-openai", "sglang", "lmdeploy", "aphrodite-openai"),
}
_GPU_PROGRAMS = {"sglang.launch_server", "vllm.entrypoints.openai.api_server", "trtllm-serve"}
_MAY_USE_GPU = {"ollama", "pytorch", "comfyui"}
# The words of commands that need no GPU, though they come in a server's image.
_CLIENTS = (
    {"sglang_router.launch_router"},
    {"bench", "serve"},
    {"hf", "download"},
    {"huggingface-cli", "download"},
    {"download-weights"},
)

# Each is the name of a flag or variable, and the values with which it means work on a GPU.
_GPU_OPTIONS = [
    (re.compile(name), re.compile(value, re.IGNORECASE))
    for name, value in (
        (
            r"(.*[.-])?(devices?|device-(type|map)|accelerator|hwaccel|providers?)",
            r"cuda(:?[0-9,].*|ExecutionProvider.*)?|gpu(:[0-9]+)?",
        ),
        (r"(.*-)?(use|enable)-(gpu|cuda)|(gpu|cuda)-enabled|gpu|cuda", r"|1|true|yes|on"),
        (r"(.*-)?gpu-layers|ngl", r"-1|all|[1-9][0-9]*"),
        (r"gpu-memory-utilization|mem-fraction-static|cuda-memory-fraction", r".+"),
        (r"nproc-per-node", r"gpu"),
        (r"gpus", r"all"),
        (r"c:v|vcodec|codec|encoder", r"\w+_nvenc"),
    )
]
_GPU_WORD = re.compile(r"gpu|nvidia|cuda", re.IGNORECASE)
_DENIAL = re.compile(r"false|no|none|0|(no|non)[_-]?gpu", re.IGNORECASE)


class Sign(NamedTuple):
    """Points at what shows that a service uses a GPU, with the start of a sentence about it."""

    line: Line
    evidence: str


def sign_in_programs(service: StackService) -> Sign | None:
    """Returns what shows that the service's programs compute on a GPU, if anything does."""
    # A service with Docker's socket may only pass its settings on, to containers that it starts.
    has_docker = any(target.endswith("/docker.sock") for target in mounts_of(service))
    if has_docker or _NOT_FOR_NVIDIA.search(image_name(service)):
        return None
    programs = service.programs
    for program in programs:
        if not program.is_conditional and (option := _gpu_option(program)):
            return Sign(option.line, f"By `{option.name}`, it computes on a GPU")
    if _does_without(programs):
        return None
    # One process, or one shard, is as usual on a CPU.
    ask = largest_ask(programs)
    if ask and (ask.gpus > 1 or re.search("gpu|tensor", ask.options[0].name, re.IGNORECASE)):
        return Sign(ask.options[0].line, f"By `{ask.options[0].name}`, it computes on a GPU")
    name = image_name(service).partition(":")[0]
    if name in _GPU_SERVERS:
        return Sign(service.image.line, "Its image is a server for GPUs")
    for command in service.launch.commands:
        words = {word.text for word in command.words}
        if words & _GPU_PROGRAMS or {"vllm", "serve"} <= words:
            return Sign(command.words[0].line, "Its command starts a server for GPUs")
    if name in _MAY_USE_GPU and any(_is_for_gpu_nodes(each.text) for each in service.constraints):
        return Sign(service.image.line, "Its image can use a GPU, and it is held to GPU nodes")
    return None


def has_gpu_image(service: StackService) -> bool:
    """Tells whether its image is for GPUs, going by its name, its tag or NVIDIA's own registry."""
    name = image_name(service)
    says_gpu = service.image.text.startswith("nvcr.io/") or _GPU_IMAGE.search(name)
    if not says_gpu or _NOT_FOR_NVIDIA.search(name):
        return False
    return not _does_without(service.programs)


def _gpu_option(program: Program) -> Option | None:
    for name, option in program.options.items():
        if any(
            key.fullmatch(name) and value.fullmatch(option.value) for key, value in _GPU_OPTIONS
        ):
            return option
    return None


def _does_without(programs: Sequence[Program]) -> bool:
    """Tells whether an image for GPUs is put to work that needs none."""
    is_client = all(any(words <= each.names for words in _CLIENTS) for each in programs)
    return is_client or any(map(is_on_cpu, programs))


def _is_for_gpu_nodes(constraint: str) -> bool:
    _, _, value = fit.parse(constraint)
    return (
        "==" in constraint and bool(_GPU_WORD.search(constraint)) and not _DENIAL.fullmatch(value)
    )
