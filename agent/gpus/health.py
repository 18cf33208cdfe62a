"""Tells which GPUs are out of service: lost, faulty or cordoned; and which are degraded."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from agent.gpus import condition, cuda
from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import FAILED_PROBE, OFF_THE_BUS, Cordon, Cordons, KeptXids, KnownCards, Xid

RECOVERY_ACTION = 154  # it also tells of the return to "None"


def remember(
    kept: KeptXids, logged: Iterable[Xid], boot_id: str, codes: Collection[int]
) -> KeptXids:
    """Keeps the latest record of each hardware Xid on each GPU, until it is cleared.

    Those that say Nonfatal, as Xids 144 to 150 can, do not count. A reboot forgets them all.
    """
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
    """Drops these Xids and all earlier ones on their GPUs, so the log cannot bring them back."""
    cleared = kept.cleared | {x.bus_id: x.sequence for x in sorted(xids, key=_sequence)}
    left = tuple(xid for xid in kept.xids if xid.sequence > cleared.get(xid.bus_id, -1))
    return replace(kept, xids=left, cleared=cleared)


def _sequence(xid: Xid) -> int:
    return xid.sequence


def faults(kept: KeptXids, gpus: Sequence[Gpu], known: KnownCards) -> Iterator[Xid]:
    """Yields the Xids and failed probes that count as faults now.

    Xid 154 counts for as long as its recovery action is not None. `gpus` are the ones that NVML
    last listed in this boot.
    """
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
    """Returns the known cards, updated with the bus id that each of these GPUs has now.

    A card that is gone stays known, until another takes its slot or it turns up elsewhere.
    """
    present = {gpu.bus_id: gpu.board for gpu in gpus if gpu.bus_id}
    gone = {bus: uuid for bus, uuid in known.uuids.items() if uuid not in present.values()}
    return KnownCards(gone | present)


def faulty_gpus(snapshot: Snapshot) -> list[str]:
    """Returns the UUIDs of the listed GPUs that are lost, or faulty by an Xid, reading or test."""
    return [
        g.uuid for g in snapshot.gpus if is_down(g, snapshot) or condition.fault_of(g, snapshot)
    ]


def is_down(gpu: Gpu, snapshot: Snapshot) -> bool:
    """Tells whether a GPU is lost, or has a hardware Xid."""
    return gpu.index in snapshot.lost or bool(xids_on(gpu, snapshot))


class Summary(NamedTuple):
    """Sums up a GPU's health, for documents and metrics."""

    state: Literal["ok", "degraded", "faulty", "unknown"]
    cause: str
    cuda: Literal["passed", "failed", "untested"]


def health_of(gpu: Gpu, snapshot: Snapshot) -> Summary:
    """Sums up a GPU's health. It is `ok` only if the latest reading was whole."""
    outcome, signals = snapshot.health.cuda.get(gpu.uuid), snapshot.signals.get(gpu.board)
    summary = Summary("ok" if signals and not signals.unanswered else "unknown", "", "untested")
    if outcome is not None and (outcome.step == "ok" or cuda.blames_gpu(outcome)):
        summary = summary._replace(cuda="passed" if outcome.step == "ok" else "failed")
    if fault := condition.fault_of(gpu, snapshot):
        return summary._replace(state="faulty", cause=fault.cause)
    if is_down(gpu, snapshot):
        return summary._replace(state="faulty")
    if ailments := condition.ailments(gpu, snapshot):
        return summary._replace(state="degraded", cause=ailments[0].cause)
    return summary


def xids_on(gpu: Gpu, snapshot: Snapshot) -> list[Xid]:
    """Returns the hardware Xids that count against a GPU's card."""
    return [xid for xid in snapshot.xids if xid.bus_id == gpu.bus_id]


def in_force(stored: Cordons, gpus: Sequence[Gpu]) -> Cordons:
    """Returns the stored cordons that still apply, each with its card's present bus id.

    A cordon follows its card. It ends once another card has the slot, but not by mere loss.
    """
    slots = {gpu.board: gpu.bus_id or "" for gpu in gpus}
    kept = []
    for cordon in stored.cordons:
        if cordon.board in slots:
            kept.append(replace(cordon, bus_id=slots[cordon.board]))
        elif not cordon.bus_id or cordon.bus_id not in slots.values():
            kept.append(cordon)
    return Cordons(tuple(kept))


def cordon_on(gpu: Gpu, snapshot: Snapshot) -> Cordon | None:
    """Returns the cordon on a GPU, or on the card that it is part of, if there is one."""
    return next((each for each in snapshot.cordons if each.gpu in (gpu.uuid, gpu.board)), None)


def cordoned_gpus(snapshot: Snapshot) -> list[str]:
    """Returns the UUIDs of all cordoned GPUs, including those that NVML does not list."""
    covered = (gpu.uuid for gpu in snapshot.gpus if cordon_on(gpu, snapshot))
    return list(dict.fromkeys((*covered, *(cordon.gpu for cordon in snapshot.cordons))))


def lost_and_cordoned(snapshot: Snapshot) -> list[int]:
    """Lists the indexes of lost GPUs that the operator has cordoned. Their silence is expected."""
    listed = {gpu.board for gpu in snapshot.gpus}
    numbers = {cordon.number for cordon in snapshot.cordons if cordon.board not in listed}
    cordoned = cordoned_gpus(snapshot)

    def is_cordoned(index: int) -> bool:
        uuids = [gpu.uuid for gpu in snapshot.gpus if gpu.index == index]
        return set(uuids).issubset(cordoned) if uuids else str(index) in numbers

    return list(filter(is_cordoned, snapshot.lost))


def knows_every_gpu(snapshot: Snapshot) -> bool:
    """Tells whether NVML has answered for all GPUs, but for those that are lost and cordoned."""
    failures = [failure for failure in snapshot.gaps if failure.source == "nvml"]
    given_up = lost_and_cordoned(snapshot)
    return snapshot.gpus_complete or (
        bool(failures) and all(failure.is_only_about(given_up) for failure in failures)
    )
