"""Which records of the kernel log mean that a GPU is faulty, and for how long."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from agent.model.snapshot import Gpu
from agent.model.stored import FAILED_PROBE, OFF_THE_BUS, KeptXids, KnownCards, Xid

RECOVERY_ACTION = 154  # it also tells of the return to "None"


def remember(
    kept: KeptXids, logged: Iterable[Xid], boot_id: str, codes: Collection[int]
) -> KeptXids:
    """Keeps the latest record of each hardware Xid on each GPU, until it is cleared."""
    if kept.boot_id != boot_id:
        kept = KeptXids(boot_id)
    latest = {
        # The kernel's bare line about a probe must not displace the driver's reason for it.
        (xid.bus_id, xid.code, xid.detail == OFF_THE_BUS): xid
        for xid in sorted((*kept.xids, *logged), key=_sequence)
        if xid.code in (*codes, FAILED_PROBE) and xid.detail != "Nonfatal"
        if xid.sequence > kept.cleared.get(xid.bus_id, -1)
    }
    return replace(kept, xids=tuple(xid for _, xid in sorted(latest.items())))


def clear(kept: KeptXids, xids: Sequence[Xid]) -> KeptXids:
    cleared = kept.cleared | {x.bus_id: x.sequence for x in sorted(xids, key=_sequence)}
    left = tuple(xid for xid in kept.xids if xid.sequence > cleared.get(xid.bus_id, -1))
    return replace(kept, xids=left, cleared=cleared)


def faults(kept: KeptXids, gpus: Sequence[Gpu], known: KnownCards) -> Iterator[Xid]:
    """Those that stand now. `gpus` are the ones that NVML last listed in this boot."""
    for xid in kept.xids:
        if xid.code == FAILED_PROBE:
            was_there = known.uuids.get(xid.bus_id, "")
            has_started = any(xid.bus_id == gpu.bus_id or was_there == gpu.board for gpu in gpus)
            # A card that is too old for the driver fails its probe too, and was never a GPU here.
            if not has_started and (was_there or xid.detail == OFF_THE_BUS):
                yield replace(xid, gpu=was_there)
        elif (xid.code, xid.detail) != (RECOVERY_ACTION, "None"):
            yield xid


def with_cards(known: KnownCards, gpus: Sequence[Gpu]) -> KnownCards:
    """A card that is gone stays known, until another takes its slot or it turns up elsewhere."""
    present = {gpu.bus_id: gpu.board for gpu in gpus if gpu.bus_id}
    gone = {bus: uuid for bus, uuid in known.uuids.items() if uuid not in present.values()}
    return KnownCards(gone | present)


def _sequence(xid: Xid) -> int:
    return xid.sequence
