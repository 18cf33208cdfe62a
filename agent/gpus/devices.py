"""Lists what can be handed out, and what the config keeps from Swarm."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agent.allocation import assignment
from agent.config.schema import Gpus
from agent.model.snapshot import Gpu, NvmlReading


@dataclass(frozen=True)
class Device:
    """Holds what can be handed out as one: a whole GPU, a MIG instance, or all GPUs on WSL."""

    id: str  # as Swarm and the toolkit name it
    gpus: tuple[Gpu, ...]  # several only on WSL

    def is_excluded(self, policy: Gpus) -> bool:
        """Tells whether `gpus.exclude` covers any of its GPUs."""
        return any(is_excluded(gpu, policy) for gpu in self.gpus)

    def is_leased(self, policy: Gpus) -> bool:
        """Tells whether `gpus.lease` sets any of its GPUs, or their cards, aside for leases."""
        return any(policy.leases(gpu.uuid) or policy.leases(gpu.board) for gpu in self.gpus)


def devices(reading: NvmlReading) -> tuple[Device, ...]:
    """Returns the devices in a reading. A GPU in MIG mode counts only through its instances."""
    if reading.wsl and reading.gpus:
        return (Device(assignment.ALL, reading.gpus),)
    return tuple(Device(gpu.uuid, (gpu,)) for gpu in reading.gpus if not gpu.mig_enabled)


def is_excluded(gpu: Gpu, policy: Gpus) -> bool:
    """Tells whether `gpus.exclude` names a GPU, or the card that a MIG instance is part of."""
    return gpu.uuid in policy.exclude or gpu.board in policy.exclude


def named_by(value: str, ids: Sequence[str]) -> str | None:
    """Returns the device that an advertised value leads to. On WSL, any UUID leads to all GPUs."""
    if assignment.ALL in ids and assignment.names_gpu(value):
        return assignment.ALL
    return assignment.expand(value, ids)


def is_kept_back(value: str, reading: NvmlReading, policy: Gpus) -> bool:
    """Tells whether an advertised value leads to a device that is excluded or for lease.

    That device may be one that does not answer. A count, or an entry for a lost GPU's MIG instance,
    cannot always be matched to an excluded card, as neither names the card.
    """
    present = {device.id: device for device in devices(reading)}
    name = named_by(value, list({*present, *_uuids(policy)}))
    if name in present:
        return present[name].is_excluded(policy) or present[name].is_leased(policy)
    return name is not None or ("all" in policy.lease and assignment.names_device(value))


def fails_only_on_kept_back(
    reading: NvmlReading, silent: Sequence[Gpu], values: Iterable[str], policy: Gpus
) -> bool:
    """Tells whether NVML fails only on lost GPUs that Swarm is not to have anyway.

    `silent` are the GPUs that are only remembered, and `values` what is advertised.
    """
    if not reading.lost or (reading.failure and not reading.failure.is_only_about(reading.lost)):
        return False
    known = NvmlReading((*reading.gpus, *silent))
    if not all(
        is_kept_back(gpu.uuid, known, policy) for gpu in known.gpus if gpu.index in reading.lost
    ):
        return False
    nameless = set(reading.lost).difference(gpu.index for gpu in known.gpus)
    if not nameless or "all" in policy.lease:
        return True
    # A lost GPU tells only its index. It must be one that is kept from Swarm, and no other.
    seen = {uuid for gpu in known.gpus for uuid in (gpu.uuid, gpu.board)}
    unseen = (v for v in values if assignment.names_device(v) and not named_by(v, list(seen)))
    enough = len(nameless) <= len(_uuids(policy) - seen)
    return enough and all(is_kept_back(value, known, policy) for value in unseen)


def _uuids(policy: Gpus) -> set[str]:
    return {*policy.exclude, *policy.lease} - {"all"}
