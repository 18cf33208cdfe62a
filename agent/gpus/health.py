"""Faulty GPUs: those that are lost, logged a hardware Xid, or failed their probe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.gpus.cordons import cordoned_gpus
from agent.model.assessment import Finding, Workload
from agent.model.phrases import listing, name_container, short_uuid
from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import FAILED_PROBE, OFF_THE_BUS, Xid

_LOST_FIX = "Drain the node and reboot it. If the GPU is lost again, check its power and seating."


def faulty_gpus(snapshot: Snapshot) -> list[str]:
    return [gpu.uuid for gpu in snapshot.gpus if gpu.index in snapshot.lost or _xids(gpu, snapshot)]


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
    gaps = [gap for gap in snapshot.gaps if gap.source == "nvml"]
    given_up = lost_and_cordoned(snapshot)
    return snapshot.gpus_complete or (bool(gaps) and all(g.is_only_about(given_up) for g in gaps))


def findings(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[Finding]:
    for fault in _faults(snapshot, workloads):
        if is_acknowledged(fault, snapshot):
            fault = replace(fault, severity="info", message=f"{fault.message} It is cordoned.")
        yield fault


def is_acknowledged(fault: Finding, snapshot: Snapshot) -> bool:
    """Whether the operator has cordoned all that a `gpu-fault` is about."""
    if fault.gpus:
        return set(fault.gpus).issubset(cordoned_gpus(snapshot))
    listed = {gpu.board for gpu in snapshot.gpus}
    return any(
        fault.subject in (f"index-{cordon.number}", cordon.bus_id)
        for cordon in snapshot.cordons
        if cordon.board not in listed
    )


def _faults(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[Finding]:
    faulty = faulty_gpus(snapshot)
    # A fault is the board's, and takes all its MIG instances with it.
    for board, gpu in {gpu.board: gpu for gpu in snapshot.gpus if gpu.uuid in faulty}.items():
        uuids = tuple(each.uuid for each in snapshot.gpus if each.board == board)
        on_it = [w for w in workloads if {*(w.assigned or ()), *w.seen_on}.intersection(uuids)]
        lost = gpu.index in snapshot.lost
        finding = _fault(board, f"GPU {gpu.index}", lost, _xids(gpu, snapshot), on_it)
        yield replace(finding, gpus=uuids)
    # A GPU that was lost before the agent ever saw it has only an index, or only a bus id.
    known = {gpu.uuid for gpu in snapshot.gpus}
    stranded = [w for w in workloads if not known.issuperset(w.assigned or ())]
    for index in sorted(set(snapshot.lost).difference(gpu.index for gpu in snapshot.gpus)):
        yield _fault(f"index-{index}", f"GPU {index}", True, [], stranded)
    for bus_id in sorted({x.bus_id for x in snapshot.xids} - {g.bus_id for g in snapshot.gpus}):
        logged = [xid for xid in snapshot.xids if xid.bus_id == bus_id]
        if snapshot.gpus or any(gap.source == "nvml" for gap in snapshot.gaps):
            yield _failed_probe(logged) or _fault(bus_id, f"The GPU at {bus_id}", False, logged, [])


def _failed_probe(logged: Sequence[Xid]) -> Finding | None:
    probes = [xid for xid in logged if xid.code == FAILED_PROBE]
    if not probes:
        return None
    bus_id, uuid = probes[0].bus_id, probes[0].gpu
    name = f"The GPU at {bus_id} ({short_uuid(uuid)})" if uuid else f"The GPU at {bus_id}"
    why = f": it has {OFF_THE_BUS}" if any(xid.detail for xid in probes) else ""
    return Finding(
        "gpu-fault",
        "critical",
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
    tasks = listing(name_container(workload.container) for workload in on_it)
    xid_fix = (
        "Drain the node, then reboot it; or reset the GPU and run `swarm-gpu-agent reset faults`."
    )
    if any("reboot" in xid.detail.lower() for xid in xids):
        xid_fix = "Drain the node and reboot it, as the driver asks."
    return Finding(
        "gpu-fault",
        "critical",
        subject,
        message=f"{name} {listing(symptoms)}." + (f" On it: {tasks}." if tasks else ""),
        fix=_LOST_FIX if lost else xid_fix,
        victims=tuple(workload.container.id for workload in on_it),
    )


def _name_xid(xid: Xid) -> str:
    return f"{xid.code} ({xid.detail})" if xid.detail else str(xid.code)


def _xids(gpu: Gpu, snapshot: Snapshot) -> list[Xid]:
    return [xid for xid in snapshot.xids if xid.bus_id == gpu.bus_id]
