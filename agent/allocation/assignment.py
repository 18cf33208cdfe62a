"""How Swarm names GPUs: `KIND=value` resources, and the variable that hands them to a task."""

import re
from collections.abc import Iterable

VARIABLE_PREFIX = "DOCKER_RESOURCE_"
DEFAULT_KIND = "NVIDIA-GPU"

_FULL_UUID = re.compile(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def variable_for(kind: str) -> str:
    return VARIABLE_PREFIX + kind.upper()


def split_values(text: str) -> list[str]:
    return [value.strip() for value in text.split(",") if value.strip()]


def names_gpu(value: str) -> bool:
    """Whether the value is meant as a UUID, be it whole, cut short or stale."""
    return value[:4].upper() == "GPU-"


def names_mig_device(value: str) -> bool:
    return value.startswith("MIG-")


def names_device(value: str) -> bool:
    return names_gpu(value) or names_mig_device(value)


def replica_value(uuid: str, number: int) -> str:
    return f"{uuid}::{number}"


def is_replica(value: str) -> bool:
    return names_gpu(value) and "::" in value


def gpu_of(value: str) -> str:
    """The value without its replica number."""
    return value.partition("::")[0]


def is_count(value: str) -> bool:
    return value.isascii() and value.lstrip("+-").isdigit()


def is_full_uuid(value: str) -> bool:
    return _FULL_UUID.fullmatch(value) is not None


def canonical(value: str) -> str:
    """The UUID in the letter case that NVML uses."""
    return "GPU-" + value[4:].lower() if names_gpu(value) else value


def expand(value: str, uuids: Iterable[str]) -> str | None:
    """The one GPU that a whole or shortened UUID, or a replica of it, can mean."""
    if not names_gpu(value):
        return None
    matches = [uuid for uuid in uuids if uuid.startswith(canonical(gpu_of(value)))]
    return matches[0] if len(matches) == 1 else None
