"""Tells which GPUs are out of service: lost, faulty or cordoned; and which are degraded."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from agent.gpus import condition, cuda
from agent.model.assessment import Finding, Workload
from agent.model.findings import new_finding
from agent.model.phrases import listing, name_container, name_gpus, short_uuid
from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import FAILED_PROBE, OFF_THE_BUS, Cordon, Cordons, KeptXids, KnownCards, Xid

RECOVERY_ACTION = 154  # it also tells of the return to "None"
_LOST_FIX = "Drain the node and reboot it. If the GPU is lost again, check its power and seating."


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
    return gpu.index in snapshot.lost or bool(_xids(gpu, snapshot))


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


def _xids(gpu: Gpu, snapshot: Snapshot) -> list[Xid]:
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


def findings(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[Finding]:
    """Yields one finding for each faulty or degraded card. Once that is cordoned, it is `info`."""
    for fault in (*_of_listed_cards(snapshot, workloads), *_of_the_others(snapshot, workloads)):
        if is_acknowledged(fault, snapshot):
            fault = replace(fault, severity="info", message=f"{fault.message} It is cordoned.")
        yield fault


def notes(snapshot: Snapshot) -> Iterator[str]:
    """Tells what keeps the GPUs' health from being fully known, and what is overruled."""
    said: dict[str, list[str]] = {}
    for gpu in snapshot.gpus:
        signals, outcome = snapshot.signals.get(gpu.board), snapshot.health.cuda.get(gpu.uuid)
        texts = []
        if signals and signals.unanswered and not is_down(gpu, snapshot):
            texts.append(f"NVML failed to give the {listing(signals.unanswered, 3)} of {{}}.")
        if outcome and outcome.step != "ok" and not cuda.blames_gpu(outcome):
            texts.append(f"The test of {{}} gave no verdict: {cuda.describe(outcome)}.")
        if gpu.board in snapshot.overruled.levels:
            texts.append("`reset faults` has overruled a symptom of {}, until it gets worse.")
        for text in texts:
            said.setdefault(text, []).append(gpu.uuid)
    for text, uuids in said.items():
        yield text.format(name_gpus(uuids, snapshot.gpus))


def is_acknowledged(fault: Finding, snapshot: Snapshot) -> bool:
    """Tells whether the operator has cordoned all that a `gpu-fault` is about."""
    if fault.gpus:
        return set(fault.gpus).issubset(cordoned_gpus(snapshot))
    listed = {gpu.board for gpu in snapshot.gpus}
    return any(
        fault.subject in (f"index-{cordon.number}", cordon.bus_id)
        for cordon in snapshot.cordons
        if cordon.board not in listed
    )


def _of_listed_cards(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[Finding]:
    # A fault is the board's, and takes all its MIG instances with it.
    for board, gpu in {gpu.board: gpu for gpu in snapshot.gpus}.items():
        ailment = next(iter(condition.ailments(gpu, snapshot)), None)
        if ailment is None and not is_down(gpu, snapshot):
            continue
        uuids = tuple(each.uuid for each in snapshot.gpus if each.board == board)
        on_it = [w for w in workloads if {*(w.assigned or ()), *w.seen_on}.intersection(uuids)]
        lost, xids = gpu.index in snapshot.lost, _xids(gpu, snapshot)
        if ailment is not None and not lost and (ailment.is_fault or not xids):
            finding = _of_ailment(gpu, ailment, xids, on_it)
        else:
            finding = _fault(board, f"GPU {gpu.index}", lost, xids, on_it)
        yield replace(finding, gpus=uuids)


def _of_ailment(
    gpu: Gpu, ailment: condition.Ailment, xids: list[Xid], on_it: list[Workload]
) -> Finding:
    message, fix = f"GPU {gpu.index} {ailment.symptom.text}.", ailment.cure
    if xids:
        message += f" It logged Xid {listing(map(_name_xid, xids))}."
        fix += " Short of a reboot, then run `swarm-gpu-agent reset faults`."
    is_settling = ailment.symptom.is_settling and not xids
    if is_settling:
        message += " That is normal just after a boot."
    return new_finding(
        "gpu-fault" if ailment.is_fault else "gpu-degraded",
        gpu.board,
        message + _who_is_on_it(on_it),
        fix,
        severity="info" if is_settling else None,
        victims=[workload.container.id for workload in on_it],
        cause=ailment.cause,
    )


def _who_is_on_it(on_it: list[Workload]) -> str:
    tasks = listing(name_container(workload.container) for workload in on_it)
    return f" On it: {tasks}." if tasks else ""


def _of_the_others(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[Finding]:
    # A GPU that was lost before the agent ever saw it has only an index, or only a bus id.
    known = {gpu.uuid for gpu in snapshot.gpus}
    stranded = [w for w in workloads if not known.issuperset(w.assigned or ())]
    for index in sorted(set(snapshot.lost).difference(gpu.index for gpu in snapshot.gpus)):
        yield _fault(f"index-{index}", f"GPU {index}", True, [], stranded)
    for bus_id in sorted({x.bus_id for x in snapshot.xids} - {g.bus_id for g in snapshot.gpus}):
        logged = [xid for xid in snapshot.xids if xid.bus_id == bus_id]
        if snapshot.gpus or any(failure.source == "nvml" for failure in snapshot.gaps):
            yield _failed_probe(logged) or _fault(bus_id, f"The GPU at {bus_id}", False, logged, [])


def _failed_probe(logged: Sequence[Xid]) -> Finding | None:
    probes = [xid for xid in logged if xid.code == FAILED_PROBE]
    if not probes:
        return None
    bus_id, uuid = probes[0].bus_id, probes[0].gpu
    name = f"The GPU at {bus_id} ({short_uuid(uuid)})" if uuid else f"The GPU at {bus_id}"
    why = f": it has {OFF_THE_BUS}" if any(xid.detail for xid in probes) else ""
    return new_finding(
        "gpu-fault",
        bus_id,
        message=f"{name} failed its probe, so the driver does not list it{why}.",
        fix="Drain the node and power it off, then check the card's power and seating. To run "
        f"without it, run `swarm-gpu-agent reset faults {bus_id}`.",
        gpus=(uuid,) if uuid else (),
        cause="failed-probe",
    )


def _fault(subject: str, name: str, lost: bool, xids: list[Xid], on_it: list[Workload]) -> Finding:
    symptoms = ["does not answer"] if lost else []
    if xids:
        symptoms.append(f"logged Xid {listing(map(_name_xid, xids))}")
    xid_fix = (
        "Drain the node, then reboot it; or reset the GPU and run `swarm-gpu-agent reset faults`."
    )
    if any("reboot" in xid.detail.lower() for xid in xids):
        xid_fix = "Drain the node and reboot it, as the driver asks."
    return new_finding(
        "gpu-fault",
        subject,
        message=f"{name} {listing(symptoms)}.{_who_is_on_it(on_it)}",
        fix=_LOST_FIX if lost else xid_fix,
        victims=tuple(workload.container.id for workload in on_it),
    )


def _name_xid(xid: Xid) -> str:
    return f"{xid.code} ({xid.detail})" if xid.detail else str(xid.code)
