"""Lists what can be handed out, and what the config keeps from Swarm."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agent.allocation import assignment
from agent.config.schema import Gpus
from agent.model.snapshot import Gpu, NvmlReading


@dataclass(frozen=True)
class Device:
    id: str  # as Swarm and the toolkit name it
    gpus: tuple[Gpu, ...]  # several only on WSL

    def is_excluded(self, policy: Gpus) -> bool:
        return any(is_excluded(gpu, policy) for gpu in self.gpus)

    def is_leased(self, policy: Gpus) -> bool:
        return any(policy.leases(gpu.uuid) or policy.leases(gpu.board) for gpu in self.gpus)


def is_excluded(gpu: Gpu, policy: Gpus) -> bool:
    return gpu.uuid in policy.exclude or gpu.board in policy.exclude


def devices(reading: NvmlReading) -> tuple[Device, ...]:
    if reading.wsl and reading.gpus:
        return (Device(assignment.ALL, reading.gpus),)
    return tuple(Device(gpu.uuid, (gpu,)) for gpu in reading.gpus if not gpu.mig_enabled)


def named_by(value: str, ids: Sequence[str]) -> str | None:
    """The device that an advertised value leads to. On WSL, any UUID leads to all GPUs."""
    if assignment.ALL in ids and assignment.names_gpu(value):
        return assignment.ALL
    return assignment.expand(value, ids)


def is_named(value: str, reading: NvmlReading, policy: Gpus) -> bool:
    """Whether an advertised value leads to such a device, be it one that does not answer."""
    present = {device.id: device for device in devices(reading)}
    name = named_by(value, list({*present, *_uuids(policy)}))
    if name in present:
        return present[name].is_excluded(policy) or present[name].is_leased(policy)
    return name is not None or ("all" in policy.lease and assignment.names_device(value))


def explains_the_gap(
    reading: NvmlReading, silent: Sequence[Gpu], values: Iterable[str], policy: Gpus
) -> bool:
    """Whether the only GPUs that NVML fails on are lost ones that Swarm is not to have anyway.

    `silent` are those that are only remembered, and `values` what is advertised.
    """
    if not reading.lost or (reading.failure and not reading.failure.is_only_about(reading.lost)):
        return False
    known = NvmlReading((*reading.gpus, *silent))
    if not all(
        is_named(gpu.uuid, known, policy) for gpu in known.gpus if gpu.index in reading.lost
    ):
        return False
    nameless = set(reading.lost).difference(gpu.index for gpu in known.gpus)
    if not nameless or "all" in policy.lease:
        return True
    # A lost GPU tells only its index. It must be one that is withheld, and can be no other.
    seen = {uuid for gpu in known.gpus for uuid in (gpu.uuid, gpu.board)}
    unseen = (v for v in values if assignment.names_device(v) and not named_by(v, list(seen)))
    enough = len(nameless) <= len(_uuids(policy) - seen)
    return enough and all(is_named(value, known, policy) for value in unseen)


def _uuids(policy: Gpus) -> set[str]:
    return {*policy.exclude, *policy.lease} - {"all"}
