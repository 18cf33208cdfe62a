"""Words the findings and notes about faulty and degraded GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.gpus import condition, cuda
from agent.gpus.health import cordoned_gpus, is_down, xids_on
from agent.model.assessment import Finding, Workload
from agent.model.findings import new_finding
from agent.model.phrases import listing, name_container, name_gpus, short_uuid
from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import FAILED_PROBE, OFF_THE_BUS, Xid

_LOST_FIX = "Drain the node and reboot it. If the GPU is lost again, check its power and seating."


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
        lost, xids = gpu.index in snapshot.lost, xids_on(gpu, snapshot)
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
