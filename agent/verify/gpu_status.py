"""Works out each GPU's status. A GPU is free only on evidence that nobody has it."""

from agent.config.schema import Config
from agent.gpus import condition, counts, offer
from agent.gpus.devices import devices
from agent.gpus.health import cordoned_gpus, faulty_gpus, is_down
from agent.model.assessment import Assessment, GpuState, GpuStatus
from agent.model.snapshot import Gpu
from agent.verify.answers import accountable_uses


def gpu_statuses(assessment: Assessment, config: Config) -> dict[str, GpuStatus]:
    """Returns, by UUID, each GPU's state, its advertised kind and whether it is for lease."""
    snapshot = assessment.snapshot
    present = devices(snapshot.reading)
    # In order of precedence. A GPU that is in none is free.
    claims: dict[GpuState, set[str]] = {
        "cordoned": set(cordoned_gpus(snapshot)),
        "faulty": set(faulty_gpus(snapshot)),
        "excluded": _excluded(assessment, config),
        "held": _held(assessment, config),
        "unknown": {gpu.uuid for gpu in snapshot.gpus if _may_be_held(gpu, assessment)},
    }
    for_lease = {gpu.uuid for d in present if d.is_leased(config.gpus) for gpu in d.gpus}
    advertised = snapshot.engine.resources if snapshot.engine else ()
    by_device = offer.kinds_by_gpu(advertised, [device.id for device in present])
    by_device |= counts.live_kinds(snapshot, config)
    kinds = {gpu.uuid: by_device.get(device.id, "") for device in present for gpu in device.gpus}

    def gpu_status(uuid: str) -> GpuStatus:
        state: GpuState = next((name for name, uuids in claims.items() if uuid in uuids), "free")
        kind = kinds.get(uuid, "") if snapshot.engine else None
        return GpuStatus(state, kind, uuid in for_lease and uuid not in claims["excluded"])

    return {gpu.uuid: gpu_status(gpu.uuid) for gpu in snapshot.gpus}


def testable_gpus(assessment: Assessment, config: Config) -> list[str]:
    """Returns the GPUs on which CUDA may be tried: known to be idle, and sound but for such a test.

    Any process counts, even an exempt one.
    """
    snapshot = assessment.snapshot
    others = {use.gpu for use in snapshot.uses}.union(cordoned_gpus(snapshot))
    others |= _excluded(assessment, config) | _assigned(assessment)

    def is_testable(gpu: Gpu) -> bool:
        fault = condition.fault_of(gpu, snapshot)
        if is_down(gpu, snapshot) or (fault and not condition.is_cuda_failure(fault)):
            return False
        return gpu.uuid in snapshot.use_known and not _may_be_held(gpu, assessment)

    return [gpu.uuid for gpu in snapshot.gpus if gpu.uuid not in others and is_testable(gpu)]


def _excluded(assessment: Assessment, config: Config) -> set[str]:
    """Returns the GPUs that the config excludes, or that are in MIG mode with no instance."""
    snapshot = assessment.snapshot
    allowed = (d for d in devices(snapshot.reading) if not d.is_excluded(config.gpus))
    return {gpu.uuid for gpu in snapshot.gpus} - {gpu.uuid for d in allowed for gpu in d.gpus}


def _assigned(assessment: Assessment) -> set[str]:
    return {uuid for workload in assessment.workloads for uuid in workload.assigned or ()}


def _held(assessment: Assessment, config: Config) -> set[str]:
    assigned = _assigned(assessment)
    if all(use.gpu in assigned for use in assessment.snapshot.uses):
        return assigned
    uses = accountable_uses(assessment.snapshot, assessment.workloads, config.verify)
    return assigned | {use.gpu for use in uses}


def _may_be_held(gpu: Gpu, assessment: Assessment) -> bool:
    snapshot, workloads = assessment.snapshot, assessment.workloads
    if snapshot.containers is None or any(workload.assigned is None for workload in workloads):
        return True
    if snapshot.wsl:  # it lists no processes, so whoever can reach a GPU may be on it
        reached = any(w.reachable != () and not (w.exempt or w.is_monitor) for w in workloads)
        return reached or not snapshot.gpus_complete
    return gpu.uuid not in snapshot.use_known
