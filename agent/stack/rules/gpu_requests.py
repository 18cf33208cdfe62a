"""Finds every place where a service, as one file has it, asks for a GPU."""

import re
from collections.abc import Iterator
from dataclasses import replace

from agent.stack.records import GpuRequest, Keys, Value
from agent.stack.rules.parse import whole_number

RUNTIME = ("runtime",)
RESERVATIONS = ("deploy", "resources", "reservations")
GENERIC_RESOURCES = (*RESERVATIONS, "generic_resources")

_COUNTED, _NAMED = "discrete_resource_spec", "named_resource_spec"
_RESERVING = ("generic_resources", _COUNTED, _NAMED)
_GUESSED = ("gpu", "nvidia.com/gpu")  # keys of no Docker format; the second is Kubernetes'
_DEVICE_REQUESTS = ("gpus", "device_requests")
# Their keys are the user's own words.
_FREE_FORM = ("environment", "labels", "build", "logging", "networks", "sysctls", "extra_hosts")


def requests_of(service: Value) -> list[GpuRequest]:
    """Returns the service's requests in the file's order, including those that Docker rejects."""
    return list(_search(service, ()))


def _search(section: Value, keys: Keys) -> Iterator[GpuRequest]:
    """Follows the path to `generic_resources`, and looks into whatever branches off it."""
    for key, value in section.entries.items():
        at = (*keys, key)
        if at == GENERIC_RESOURCES:
            yield from _listed(value, at)
        elif isinstance(value.data, dict) and at == GENERIC_RESOURCES[: len(at)]:
            yield from _search(value, at)
        elif at == RUNTIME:
            is_nvidia = re.search("nvidia|gpu", value.text + value.written, re.IGNORECASE)
            yield GpuRequest("compose", at, value.line, count=1 if is_nvidia else 0)
        elif key not in _FREE_FORM and not key.startswith("x-"):
            yield from _astray(key, value, at)


def _astray(key: str, value: Value, keys: Keys) -> Iterator[GpuRequest]:
    if keys == ("deploy", "resources", "limits"):
        yield from _search(value, keys)
    elif key in _DEVICE_REQUESTS or (key == "devices" and _requests_devices(value, keys)):
        yield _compose(value, keys)
    elif key in _GUESSED and value.text:
        yield GpuRequest("misplaced", keys, value.line, count=whole_number(value))
    elif key in _RESERVING or value.find(*_RESERVING).exists:
        specs = [each for name, each in value.descendants() if name == _COUNTED] or [value]
        yield _misplaced(specs[0], keys, value)
        yield from (_misplaced(spec, keys, spec) for spec in specs[1:])
    elif key in RESERVATIONS and value.find("devices").exists:
        yield _compose(value.find("devices"), keys)


def _requests_devices(devices: Value, keys: Keys) -> bool:
    """Tells Compose's device requests from a service's own list of paths, which Docker accepts."""
    return len(keys) > 1 or devices.find("driver", "capabilities").exists


def _compose(request: Value, keys: Keys) -> GpuRequest:
    """Reads a Compose request. As in Compose, one with neither a count nor ids is for all GPUs."""
    counts = [
        len(each.at("device_ids").items) or whole_number(each.at("count")) or whole_number(each)
        for each in request.items or [request]
    ]
    numbers = [count for count in counts if count and count > 0]
    total = sum(numbers) if numbers == counts else None
    return GpuRequest("compose", keys, request.line, count=total, names_cards=_names_cards(request))


def _names_cards(request: Value) -> bool:
    return request.find("device_ids").exists or "device=" in request.text


def _listed(resources: Value, keys: Keys) -> Iterator[GpuRequest]:
    if not isinstance(resources.data, list):
        yield _misplaced(resources, keys, resources)
    for at, entry in enumerate(resources.items):
        spec = entry.at(_COUNTED)
        strays = [value for key, value in entry.entries.items() if key != _COUNTED]
        if (named := entry.at(_NAMED)).exists:
            kind = entry.find("kind")
            yield GpuRequest(
                "named", (*keys, at), named.line, kind.text, 1, kind.line, names_cards=True
            )
        elif strays or not isinstance(spec.data, dict):
            yield _misplaced(entry, (*keys, at), strays[0] if strays else entry)
        else:
            yield _counted(spec, (*keys, at, _COUNTED))


def _counted(spec: Value, keys: Keys) -> GpuRequest:
    kind, value = spec.at("kind"), spec.at("value")
    kind_line = kind.line if kind.exists else spec.line
    if not value.exists:
        return GpuRequest("reservation", keys, spec.line, kind.text, 0, kind_line)
    request = GpuRequest(
        "reservation", (*keys, "value"), value.line, kind.text, whole_number(value), kind_line
    )
    return request if value.is_number else replace(request, form="not-number")


def _misplaced(value: Value, keys: Keys, culprit: Value) -> GpuRequest:
    """Records a misplaced request with the kind and count that were meant.

    It also understands KIND=2, as `docker service create` takes it.
    """
    text = value.items[0].text if value.items else value.text
    if flag := re.fullmatch(r"([\w.-]+)=([0-9]{1,9})", text):
        return GpuRequest("misplaced", keys, culprit.line, flag[1], int(flag[2]), value.line)
    kind, count = value.find("kind"), whole_number(value.find("value"))
    return GpuRequest("misplaced", keys, culprit.line, kind.text, count, kind.line)
