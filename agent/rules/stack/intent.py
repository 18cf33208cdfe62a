"""What a service's file shows of its wish for a GPU."""

import re

from agent.allocation import assignment
from agent.allocation.request import LEASE
from agent.model.stack import StackService, Value
from agent.rules.stack.environment import CAPABILITIES, VISIBLE
from agent.rules.stack.kinds import Kinds

NVIDIA_DEVICE = re.compile(r"/dev/(nvidia|dxg)|(runtime\.)?nvidia\.com/gpu=")

_INDEX = re.compile(r"[0-9]{1,4}(:[0-9]{1,4})?")
_MONITOR = re.compile(
    r"exporter|dcgm|monitor|metrics|telegraf|netdata|glances|beszel|cadvisor|datadog|zabbix"
    r"|nvi?top|gpu.?stat|nvidia.smi"
)
_GPU_IMAGE = re.compile(
    r"(?<![a-z])(cuda|cudnn|cudagl|cu1[0-9]{2}|tensorrt|tritonserver|vllm-openai)(?![a-z])"
    r"|[:_-]gpu(:|$)|:(.*[_.-])?gpu[_.-]"
)


def holds_gpu(service: StackService, kinds: Kinds) -> bool:
    """Whether it reserves or leases one, or tries to in a way that has a finding of its own."""
    asks = (ask for ask in service.asks if ask.form != "compose" or ask.count != 0)
    is_leased = bool(service.variable(LEASE).text.strip())
    return is_leased or any(kinds.may_book_gpu(ask.kind) for ask in asks)


def shows_gpus(service: StackService) -> bool:
    """Whether it has the toolkit put GPUs in its containers."""
    return service.variable(VISIBLE).text.strip().lower() not in ("", "void", "none")


def cards_named(value: Value) -> list[str]:
    """The indexes and UUIDs in a variable. Quotes that a list leaves in it are overlooked."""
    words = (
        word.rpartition("gpu=")[2] for word in assignment.split_values(value.text.strip("'\""))
    )
    return [word for word in words if _INDEX.fullmatch(word) or assignment.names_device(word)]


def capabilities(service: StackService) -> set[str]:
    return set(assignment.split_values(service.variable(CAPABILITIES).text))


def is_monitor(service: StackService) -> bool:
    """Whether it is there to watch every GPU, and so must reserve none."""
    if service.variable(LEASE).text.strip().lower() == "monitor":
        return True
    names = f"{service.name} {service.image.text.partition('/')[2] or service.image.text}"
    return capabilities(service) == {"utility"} or bool(_MONITOR.search(names.lower()))


def has_gpu_image(service: StackService) -> bool:
    """Whether the image's name or tag says so. Its registry and owner say nothing."""
    name = service.image.text.partition("@")[0].rpartition("/")[2].lower()
    return bool(_GPU_IMAGE.search(name[:256])) and "cpu" not in name
