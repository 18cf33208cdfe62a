"""Works out each container's three answers: which GPUs it was assigned, can reach, and uses."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from agent.allocation import assignment
from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Verify
from agent.model.assessment import Assessment, Workload
from agent.model.snapshot import Container, GpuUse, Snapshot
from agent.setup.runtime import gate_is_on
from agent.verify.exempt import is_exempt_container, is_exempt_process


def workloads(
    snapshot: Snapshot, verify: Verify, earlier: Assessment | None = None
) -> tuple[Workload, ...]:
    """Returns the three answers for each container in the snapshot.

    `earlier`, made under the same config, only saves work: one of its workloads is taken over
    where `_workload` would get equal arguments again.
    """
    node = _node_alone(snapshot)
    if earlier is not None and _node_alone(earlier.snapshot) != node:
        earlier = None
    gpus_used: dict[str, dict[str, None]] = defaultdict(dict)  # by container id, in order
    for use in snapshot.uses:
        gpus_used[use.container][use.gpu] = None
    found = []
    for container in snapshot.containers or ():
        seen_on = tuple(gpus_used[container.id])
        known = earlier.workload(container.id) if earlier else None
        if known is not None and (known.container, known.seen_on) == (container, seen_on):
            found.append(known)
        else:
            found.append(_workload(container, seen_on, node, verify))
    return tuple(found)


def _node_alone(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, containers=None, uses=())


def accountable_uses(
    snapshot: Snapshot, judged: tuple[Workload, ...], verify: Verify
) -> tuple[GpuUse, ...]:
    """Returns the GPU uses that no exemption covers, leaving out those of stopping containers."""
    left_out = {w.container.id for w in judged if w.exempt or w.container.state == "stopping"}
    assigned = {w.container.id for w in judged if w.assigned != ()}

    @functools.cache  # many processes have one name
    def is_exempt(process: str, has_assignment: bool) -> bool:
        return is_exempt_process(process, verify, has_assignment=has_assignment)

    return tuple(
        use
        for use in snapshot.uses
        if use.container not in left_out and not is_exempt(use.process, use.container in assigned)
    )


def _workload(
    container: Container, seen_on: tuple[str, ...], snapshot: Snapshot, verify: Verify
) -> Workload:
    # Where the gate chose, its claim outranks what Docker still shows.
    claim, texts = container.claim, snapshot.reservation_of(container).values()
    values = claim.gpus if claim else [v for text in texts for v in assignment.split_values(text)]
    complete = snapshot.gpus_complete and container.id not in snapshot.newer_than_gpus
    assigned, invalid = (
        _assigned(values, snapshot, complete) if container.claim_known else (None, ())
    )
    reachable = _reachable(container, snapshot, assigned or (), complete)
    within_reach = [gpu.uuid for gpu in snapshot.gpus] if reachable is None else reachable
    relevant = {*within_reach, *(assigned or ())}
    return Workload(
        container=container,
        assigned=assigned,
        reachable=reachable,
        seen_on=seen_on,
        use_known=bool(snapshot.use_known) and relevant.issubset(snapshot.use_known),
        invalid=invalid,
        exempt=is_exempt_container(container, verify, has_assignment=assigned != ()),
        shares=claim.shared if claim else bool(values) and all(map(assignment.is_replica, values)),
        bypasses_gate=gate_is_on(snapshot) and container.runtime != RUNTIME_NAME,
    )


def _assigned(
    values: Sequence[str], snapshot: Snapshot, complete: bool
) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Returns the GPUs that the values name, and the values that are wrong.

    The GPUs are None unless every value can be traced to one.
    """
    present = [gpu.uuid for gpu in snapshot.gpus if not gpu.mig_enabled]
    gpus: list[str | None] = []
    invalid = []
    for value in values:
        uuid = assignment.canonical(assignment.gpu_of(value))
        if uuid in present or (assignment.is_full_uuid(uuid) and not complete):
            gpus.append(uuid)
        elif assignment.may_name_device(value) and not snapshot.gpus:
            gpus.append(None)
        elif uuid == assignment.ALL and snapshot.wsl:
            gpus += present
        else:
            gpus.append(assignment.expand(value, present) if complete else None)
            invalid.append(value)
    traced = None if None in gpus else tuple(dict.fromkeys(filter(None, gpus)))
    return traced, tuple(invalid)


def _reachable(
    container: Container, snapshot: Snapshot, assigned: Sequence[str], complete: bool
) -> tuple[str, ...] | None:
    allowed = container.access.allowed if container.access else None
    if allowed is None or (not snapshot.wsl and any(gpu.minor is None for gpu in snapshot.gpus)):
        return None
    if not complete:  # with every GPU known, a node that matches none is a leftover
        known = {node for gpu in snapshot.gpus for node in snapshot.nodes_of(gpu) or ()}
        unlisted = set(assigned).difference(gpu.uuid for gpu in snapshot.gpus)
        # A new MIG instance can have the nodes of one that is gone.
        if not known.issuperset(allowed) or any(map(assignment.names_mig_device, unlisted)):
            return None
    return snapshot.gpus_behind(allowed)
