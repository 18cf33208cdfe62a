"""Each container's three answers: which GPUs it was assigned, can reach, and uses."""

from collections.abc import Sequence

from agent.allocation import assignment
from agent.allocation.formats import RUNTIME_NAME
from agent.config import Verify
from agent.model import Container, GpuUse, Snapshot, Workload
from agent.rules.diagnose import gate_is_on
from agent.rules.exempt import is_exempt_container, is_exempt_process


def workloads(snapshot: Snapshot, verify: Verify) -> tuple[Workload, ...]:
    return tuple(_workload(container, snapshot, verify) for container in snapshot.containers or ())


def gpu_variables(container: Container, kind: str) -> dict[str, str]:
    """The node's own kind, and any other that holds GPUs, as after a change of kind."""
    return {
        name: text
        for name, text in container.resources.items()
        if name == assignment.variable_for(kind) or assignment.names_device(text)
    }


def accountable_uses(
    snapshot: Snapshot, judged: tuple[Workload, ...], verify: Verify
) -> tuple[GpuUse, ...]:
    """The uses that no exemption covers."""
    owners = {workload.container.id: workload for workload in judged}

    def counts(use: GpuUse) -> bool:
        owner = owners.get(use.container)
        has_assignment = owner is not None and owner.assigned != ()
        if owner is not None and (owner.exempt or owner.container.state == "stopping"):
            return False
        return not is_exempt_process(use.process, verify, has_assignment=has_assignment)

    return tuple(filter(counts, snapshot.uses))


def _workload(container: Container, snapshot: Snapshot, verify: Verify) -> Workload:
    # Where the gate chose, its claim outranks what Docker still shows.
    claim, texts = container.claim, gpu_variables(container, snapshot.kind).values()
    values = claim.gpus if claim else [v for text in texts for v in assignment.split_values(text)]
    assigned, invalid = _assigned(values, snapshot) if container.claim_known else (None, ())
    reachable = _reachable(container, snapshot)
    within_reach = [gpu.uuid for gpu in snapshot.gpus] if reachable is None else reachable
    relevant = {*within_reach, *(assigned or ())}
    return Workload(
        container=container,
        assigned=assigned,
        reachable=reachable,
        seen_on=tuple(dict.fromkeys(u.gpu for u in snapshot.uses if u.container == container.id)),
        use_known=bool(snapshot.use_known) and relevant.issubset(snapshot.use_known),
        invalid=invalid,
        exempt=is_exempt_container(container, verify, has_assignment=assigned != ()),
        shares=claim.shared if claim else bool(values) and all(map(assignment.is_replica, values)),
        bypasses_gate=gate_is_on(snapshot) and container.runtime != RUNTIME_NAME,
    )


def _assigned(
    values: Sequence[str], snapshot: Snapshot
) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Its GPUs, None unless every value can be traced to one; and the values that are wrong."""
    present = [gpu.uuid for gpu in snapshot.gpus]
    gpus: list[str | None] = []
    invalid = []
    for value in values:
        uuid = assignment.canonical(assignment.gpu_of(value))
        if assignment.names_mig_device(value):
            gpus.append(None)
        elif assignment.is_full_uuid(uuid) and (uuid in present or not snapshot.gpus_complete):
            gpus.append(uuid)
        else:
            gpus.append(assignment.expand(value, present) if snapshot.gpus_complete else None)
            invalid.append(value)
    traced = None if None in gpus else tuple(dict.fromkeys(filter(None, gpus)))
    return traced, tuple(invalid)


def _reachable(container: Container, snapshot: Snapshot) -> tuple[str, ...] | None:
    allowed = container.access.allowed if container.access else None
    if allowed is None or any(gpu.minor is None for gpu in snapshot.gpus):
        return None
    reachable = tuple(gpu.uuid for gpu in snapshot.gpus if gpu.minor in allowed)
    # With the list complete, a node that matches no GPU is a leftover and leads nowhere.
    return reachable if snapshot.gpus_complete or len(reachable) == len(allowed) else None
