"""Which cordons are in force, and which GPUs they cover."""

from collections.abc import Sequence
from dataclasses import replace

from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import Cordon, Cordons


def in_force(stored: Cordons, gpus: Sequence[Gpu]) -> Cordons:
    """A cordon follows its card. It ends once another card has the slot, but not by mere loss."""
    slots = {gpu.board: gpu.bus_id or "" for gpu in gpus}
    kept = []
    for cordon in stored.cordons:
        if cordon.board in slots:
            kept.append(replace(cordon, bus_id=slots[cordon.board]))
        elif not cordon.bus_id or cordon.bus_id not in slots.values():
            kept.append(cordon)
    return Cordons(tuple(kept))


def cordon_on(gpu: Gpu, snapshot: Snapshot) -> Cordon | None:
    """Its own, or its board's."""
    return next((each for each in snapshot.cordons if each.gpu in (gpu.uuid, gpu.board)), None)


def cordoned_gpus(snapshot: Snapshot) -> list[str]:
    """With those that NVML does not list."""
    covered = (gpu.uuid for gpu in snapshot.gpus if cordon_on(gpu, snapshot))
    return list(dict.fromkeys((*covered, *(cordon.gpu for cordon in snapshot.cordons))))
