"""Kinds that a person has listed GPUs under, with no rule in the config to say why."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agent.allocation import assignment
from agent.gpus import kinds
from agent.gpus.devices import Device, named_by
from agent.model.snapshot import Gpu


@dataclass
class Listed:
    """What one kind lists."""

    devices: list[Device] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)  # values that name no device here


def by_kind(pairs: Iterable[tuple[str, str]], present: Mapping[str, Device]) -> dict[str, Listed]:
    """The kinds that name GPUs."""
    found: dict[str, Listed] = {}
    for kind, value in pairs:
        if device := named_by(value, list(present)):
            found.setdefault(kind, Listed()).devices.append(present[device])
        elif assignment.names_device(value):
            found.setdefault(kind, Listed()).stale.append(value)
    return found


def kind_to_join(
    gpu: Gpu, listed: Mapping[str, Listed], default: str, catch_all: str | None
) -> str | None:
    """For a card that no kind lists. None where that would be a guess.

    `catch_all` is the kind for whatever has no like, if the node has one.
    """
    # A card that the default kind lists tells nothing of a second kind that lists it too.
    shared = listed.get(default, Listed()).devices
    alike = [
        kind
        for kind, each in listed.items()
        if any(_is_like(gpu, d) and (kind == default or d not in shared) for d in each.devices)
    ]
    named = [kind for kind in listed if is_named_for(kind, gpu)]
    # Nothing but its name tells what such a kind was for, so the card may be meant for it.
    emptied = any(not each.devices for kind, each in listed.items() if kind != catch_all)
    candidates = alike or named
    if len(short := [kind for kind in candidates if listed[kind].stale]) == 1:
        return short[0]
    if len(candidates) == 1 and (candidates[0] in named or not emptied):
        return candidates[0]
    return None if candidates or emptied else catch_all


def is_named_for(kind: str, gpu: Gpu) -> bool:
    """As H100, gpu-h100 and NVIDIA_H100 are for an H100, but not for a slice of one."""
    model = re.sub(r"(?i)nvidia(\.com)?|gpus?|[-_./]", " ", kind)
    is_model = re.search(r"[a-z]\d|\d{4}", model, re.IGNORECASE) is not None  # unlike GPU0 or 80GB
    return is_model and gpu.mig is None and kinds.is_model(gpu.name, model)


def _is_like(gpu: Gpu, device: Device) -> bool:
    """An instance's name includes its profile."""
    other = device.gpus[0]
    return gpu.name == other.name and bool(gpu.mig) == bool(other.mig)
