"""What can be handed out: a whole GPU, a MIG instance, or on WSL all GPUs as one."""

from collections.abc import Sequence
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
