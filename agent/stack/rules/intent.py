"""Infers from a service's image, variables and requests whether it is meant to use a GPU."""

import re

from agent.allocation import assignment
from agent.allocation.request import LEASE
from agent.stack.records import Line, StackService, Value
from agent.stack.rules.environment import CAPABILITIES, CHOOSES_A_CARD, CUDA_VISIBLE, VISIBLE
from agent.stack.rules.gpu_requests import RUNTIME
from agent.stack.rules.kinds import Kinds
from agent.stack.rules.launchers import largest_ask
from agent.stack.rules.shell import SLOT

NVIDIA_DEVICE = re.compile(r"/dev/(nvidia|dxg)|(runtime\.)?nvidia\.com/gpu=")

_INDEX = re.compile(r"[0-9]{1,4}(:[0-9]{1,4})?")
_CARD_FLAG = re.compile(r"(cuda-|gpu-)?devices?(-ids?|-index)?|(main-)?gpus?(-ids?|-index)?")
_MONITOR = re.compile(
    r"dcgm|telegraf|netdata|glances|beszel|cadvisor|datadog|zabbix|nvi?top|gpu.?stat|nvidia.smi"
    r"|(gpu|nvidia|nvml)\S{0,20}(exporter|monitor|metrics)"
)
_MAYBE_MONITOR = re.compile(r"exporter|monitor|metrics")  # but also traffic-monitor


def holds_gpu(service: StackService, kinds: Kinds) -> bool:
    """Tells whether it reserves or leases a GPU, or tries to in a way that has its own finding."""
    requests = (
        request for request in service.requests if request.form != "compose" or request.count != 0
    )
    is_leased = bool(service.variable(LEASE).text.strip())
    return is_leased or any(kinds.may_book_gpu(request.kind) for request in requests)


def own_count(service: StackService, kinds: Kinds) -> int | None:
    """Returns how many GPUs a task sees, or None if the file does not tell."""
    requests = [
        request
        for request in service.requests
        if kinds.may_be_gpu(request.kind) and request.keys != RUNTIME
    ]
    if requests:
        by_kind = {
            request.kind: request.count or 0
            for request in sorted(requests, key=lambda request: request.count or 0)
        }
        is_known = all((request.count or 0) > 0 for request in requests)
        is_gpu = any(not kind or kinds.is_gpu(kind) for kind in by_kind)
        return sum(by_kind.values()) if is_known and is_gpu else None
    if re.fullmatch(r"[0-9]{1,3}", lease := service.variable(LEASE).text.strip()):
        return int(lease)
    return len(cards_named(service.variable(VISIBLE))) or None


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
    """Returns how many GPUs to advise: as many as it is told to use, or else 1."""
    named = cards_named(service.variable(CUDA_VISIBLE)) or cards_named(service.variable(VISIBLE))
    ask = largest_ask(service.programs)
    return max(len(named), ask.gpus if ask else 1)


def picked_by_slot(service: StackService) -> dict[str, Line]:
    """Returns the variables and flags that choose a card by the task's slot, with their lines."""
    launch = service.launch
    picks = {
        name: value.line
        for name, value in (*launch.declared.items(), *launch.assigned)
        if SLOT in value.text and CHOOSES_A_CARD.fullmatch(name)
    }
    for program in service.programs:
        for name, option in program.options.items():
            is_card = option.is_flag and _CARD_FLAG.fullmatch(name) and option.value == SLOT
            if is_card or option.value == f"cuda:{SLOT}":
                picks[option.name] = option.line
    return picks


def cuda_settings(service: StackService) -> list[Value]:
    """Returns the values of CUDA_VISIBLE_DEVICES that its programs run with.

    A script may hide the GPUs from one step on purpose, so only the last step's empty value counts.
    """
    scripted = [value for name, value in service.launch.assigned if name == CUDA_VISIBLE]
    last = service.launch.variables.get(CUDA_VISIBLE)
    return [*filter(cards_named, scripted), *([last] if last else [])]


def cuda_text(value: Value) -> str:
    """Returns a value of CUDA_VISIBLE_DEVICES as it was meant, without quotes.

    In a list or an env file, NAME="" keeps its quotes.
    """
    return value.text.strip("'\" ")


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
