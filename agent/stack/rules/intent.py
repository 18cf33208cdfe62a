"""Infers from a service's image, variables and requests whether it is meant to use a GPU."""

import re

from agent.allocation import assignment
from agent.allocation.request import LEASE
from agent.stack.records import StackService, Value
from agent.stack.rules.environment import CAPABILITIES, CUDA_VISIBLE, VISIBLE
from agent.stack.rules.kinds import Kinds

NVIDIA_DEVICE = re.compile(r"/dev/(nvidia|dxg)|(runtime\.)?nvidia\.com/gpu=")

_INDEX = re.compile(r"[0-9]{1,4}(:[0-9]{1,4})?")
_MONITOR = re.compile(
    r"dcgm|telegraf|netdata|glances|beszel|cadvisor|datadog|zabbix|nvi?top|gpu.?stat|nvidia.smi"
    r"|(gpu|nvidia|nvml)\S{0,20}(exporter|monitor|metrics)"
)
_MAYBE_MONITOR = re.compile(r"exporter|monitor|metrics")  # but also traffic-monitor
_WITHOUT_GPU = re.compile(r"cpu|(?<![a-z])(no|non|without)[_.-]?(gpu|cuda)")
_GPU_IMAGE = re.compile(
    r"(?<![a-z])(cuda|cudnn|cudagl|cu1[0-9]{2}|tensorrt|tritonserver|vllm-openai)(?![a-z])"
    r"|[:_-]gpu(:|$)|:(.*[_.-])?gpu[_.-]"
)


def holds_gpu(service: StackService, kinds: Kinds) -> bool:
    """Tells whether it reserves or leases a GPU, or tries to in a way that has its own finding."""
    requests = (
        request for request in service.requests if request.form != "compose" or request.count != 0
    )
    is_leased = bool(service.variable(LEASE).text.strip())
    return is_leased or any(kinds.may_book_gpu(request.kind) for request in requests)


def shows_gpus(service: StackService) -> bool:
    """Tells whether NVIDIA_VISIBLE_DEVICES has the toolkit put GPUs in its containers."""
    return service.variable(VISIBLE).text.strip().lower() not in ("", "void", "none")


def cards_named(value: Value) -> list[str]:
    """Returns the indexes and UUIDs in a variable, ignoring the quotes that a list leaves in it."""
    words = (
        word.rpartition("gpu=")[2] for word in assignment.split_values(value.text.strip("'\""))
    )
    return [word for word in words if _INDEX.fullmatch(word) or assignment.names_device(word)]


def cards_wanted(service: StackService) -> int:
    """Returns how many GPUs to advise: as many as its variables name, or else 1."""
    named = cards_named(service.variable(CUDA_VISIBLE)) or cards_named(service.variable(VISIBLE))
    return len(named) or 1


def cuda_text(service: StackService) -> str:
    """Returns CUDA_VISIBLE_DEVICES as it was meant, without quotes.

    In a list or an env file, NAME="" keeps its quotes.
    """
    return service.variable(CUDA_VISIBLE).text.strip("'\" ")


def capabilities(service: StackService) -> set[str]:
    """Returns the words in its NVIDIA_DRIVER_CAPABILITIES."""
    return set(assignment.split_values(service.variable(CAPABILITIES).text))


def is_monitor(service: StackService) -> bool:
    """Tells whether the service is there to watch every GPU, and so must reserve none."""
    if service.variable(LEASE).text.strip().lower() == "monitor":
        return True
    names = f"{service.name} {service.image.text.partition('/')[2] or service.image.text}"
    if capabilities(service) == {"utility"} or _MONITOR.search(names.lower()):
        return True
    works = bool(capabilities(service) & {"compute", "video", "graphics"}) and not service.is_global
    return bool(_MAYBE_MONITOR.search(names.lower())) and not works


def has_gpu_image(service: StackService) -> bool:
    """Tells whether its image is for GPUs, going by its name, its tag or NVIDIA's own registry."""
    name = service.image.text.partition("@")[0].rpartition("/")[2].lower()
    says_gpu = service.image.text.startswith("nvcr.io/") or _GPU_IMAGE.search(name[:256])
    return bool(says_gpu) and not _WITHOUT_GPU.search(name)
