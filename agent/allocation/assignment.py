"""Parses Swarm's names for GPUs: `KIND=value` resources, and the variables that a task gets."""

import re
from collections.abc import Collection, Mapping

VARIABLE_PREFIX = "DOCKER_RESOURCE_"
DEFAULT_KIND = "NVIDIA-GPU"
ALL = "all"  # the one device of a WSL node

_DIGITS = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# The last is a MIG instance before R470.
_FULL_UUID = re.compile(rf"(GPU|MIG)-{_DIGITS}|MIG-GPU-{_DIGITS}/[0-9]+/[0-9]+")
_AMD_ID = re.compile(r"GPU-[0-9a-f]{16}")  # NVIDIA's have a hyphen after eight digits
# How `grep -E` finds `gpu_variables` in a spec: those that name a device, and those that may.
NAMING_VARIABLE = f'"{VARIABLE_PREFIX}[^"=]*=([Gg][Pp][Uu]|[Mm][Ii][Gg])-'
UNMARKED_VARIABLE = f'"{VARIABLE_PREFIX}[^"=]*=({ALL}[":]|[0-9a-f]{{8}}-)'
_UNMARKED = re.compile(rf"{ALL}|{_DIGITS}")


def variable_for(kind: str) -> str:
    """Returns the environment variable in which Swarm gives a task its resources of this kind."""
    return VARIABLE_PREFIX + kind.upper()


def split_values(text: str) -> list[str]:
    """Splits a variable's text at its commas, and drops blank values."""
    return [value.strip() for value in text.split(",") if value.strip()]


def names_gpu(value: str) -> bool:
    """Tells whether the value is meant as an NVIDIA GPU's UUID, be it whole, cut short or stale."""
    return value[:4].upper() == "GPU-" and not _AMD_ID.fullmatch(value)


def names_mig_device(value: str) -> bool:
    """Tells whether the value starts like a MIG instance's UUID, in any letter case."""
    return value[:4].upper() == "MIG-"


def names_device(value: str) -> bool:
    """Tells whether the value is meant as the UUID of a GPU or of a MIG instance."""
    return names_gpu(value) or names_mig_device(value)


def may_name_device(value: str) -> bool:
    """Tells whether the value is WSL's `all`, or a bare UUID such as a Jetson's.

    Only their kind tells these from other resources.
    """
    return _UNMARKED.fullmatch(gpu_of(value)) is not None


def gpu_variables(environment: Mapping[str, str], own: str) -> dict[str, str]:
    """Returns the variables that reserve a GPU.

    They are `own`, of the node's kind, and any other that names a device, as happens after a change
    of kind or where the node has several.
    """
    return {
        name: text
        for name, text in environment.items()
        if name.startswith(VARIABLE_PREFIX)
        if name == own or names_device(text) or is_replica(text)
    }


def replica_value(uuid: str, number: int) -> str:
    """Returns the value under which one replica of a GPU is advertised."""
    return f"{uuid}::{number}"


def is_replica(value: str) -> bool:
    """Tells whether the value names a replica of a device, as in `UUID::2`."""
    return "::" in value and (names_device(value) or may_name_device(value))


def gpu_of(value: str) -> str:
    """Returns the value without its replica number."""
    return value.partition("::")[0]


def is_count(value: str) -> bool:
    """Tells whether the value is a whole number, with or without a sign."""
    return value.isascii() and value.lstrip("+-").isdigit()


def is_full_uuid(value: str) -> bool:
    """Tells whether the value is a whole GPU or MIG UUID, in the letter case that NVML uses."""
    return _FULL_UUID.fullmatch(value) is not None


def canonical(value: str) -> str:
    """Returns a UUID in the letter case that NVML uses, and any other value unchanged."""
    if not names_device(value):
        return value
    prefix = 8 if names_gpu(value[4:]) else 4
    return value[:prefix].upper() + value[prefix:].lower()


def expand(value: str, uuids: Collection[str]) -> str | None:
    """Returns the one device that a whole or shortened UUID, or a replica of it, can mean.

    The result is None if no device matches, or if several do.
    """
    name = canonical(gpu_of(value))
    if name in uuids:
        return name
    matches = [uuid for uuid in uuids if uuid.startswith(name)] if names_device(name) else []
    return matches[0] if len(matches) == 1 else None
