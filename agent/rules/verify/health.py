"""Faulty GPUs: those that are lost, and those that logged a hardware Xid."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from agent.model.judged import Finding, Workload
from agent.model.seen import Gpu, Snapshot
from agent.model.stored import KeptXids, Xid
from agent.phrases import listing, name_container

_LOST_FIX = "Drain the node and reboot it. If the GPU is lost again, check its power and seating."


def remember(
    kept: KeptXids, logged: Iterable[Xid], boot_id: str, codes: Collection[int]
) -> KeptXids:
    """Keeps the latest record of each hardware Xid on each GPU, until it is cleared."""
    if kept.boot_id != boot_id:
        kept = KeptXids(boot_id)
    latest = {
        (xid.bus_id, xid.code): xid
        for xid in sorted((*kept.xids, *logged), key=_sequence)
        if xid.code in codes and xid.sequence > kept.cleared.get(xid.bus_id, -1)
    }
    return replace(kept, xids=tuple(xid for _, xid in sorted(latest.items())))


def clear(kept: KeptXids, xids: Sequence[Xid]) -> KeptXids:
    cleared = kept.cleared | {x.bus_id: x.sequence for x in sorted(xids, key=_sequence)}
    left = tuple(xid for xid in kept.xids if xid.sequence > cleared.get(xid.bus_id, -1))
    return replace(kept, xids=left, cleared=cleared)


def faulty_gpus(snapshot: Snapshot) -> list[str]:
    return [gpu.uuid for gpu in snapshot.gpus if gpu.index in snapshot.lost or _xids(gpu, snapshot)]


def findings(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[Finding]:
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
        codes = [xid.code for xid in snapshot.xids if xid.bus_id == bus_id]
        if snapshot.gpus or any(gap.source == "nvml" for gap in snapshot.gaps):
            yield _fault(bus_id, f"The GPU at {bus_id}", False, codes, [])


def _fault(subject: str, name: str, lost: bool, xids: list[int], on_it: list[Workload]) -> Finding:
    symptoms = ["does not answer"] if lost else []
    if xids:
        symptoms.append(f"logged Xid {listing(xids)}")
    tasks = listing(name_container(workload.container) for workload in on_it)
    xid_fix = (
        "Drain the node, then reboot it; or reset the GPU and run `swarm-gpu-agent reset faults`."
    )
    return Finding(
        "gpu-fault",
        "critical",
        subject,
        message=f"{name} {listing(symptoms)}." + (f" On it: {tasks}." if tasks else ""),
        fix=_LOST_FIX if lost else xid_fix,
        victims=tuple(workload.container.id for workload in on_it),
    )


def _xids(gpu: Gpu, snapshot: Snapshot) -> list[int]:
    return [xid.code for xid in snapshot.xids if xid.bus_id == gpu.bus_id]


def _sequence(xid: Xid) -> int:
    return xid.sequence
