"""Predicts whether a task that is killed could start again."""

from dataclasses import replace

from agent.advertise.rules.inventory import inventory
from agent.allocation.allocate import allocate, as_swarm_said
from agent.allocation.assignment import variable_for
from agent.allocation.formats import Claim, Inventory
from agent.allocation.request import Lease, RefusedError, Request, parse_reservation
from agent.config.schema import Config
from agent.gpus.health import cordoned_gpus
from agent.model.assessment import Assessment, Finding, Workload
from agent.model.snapshot import Container, Snapshot
from agent.verify import starts


def gates_objection(workload: Workload, assessment: Assessment, config: Config) -> str:
    """Returns why the gate would give a replacement no sound GPUs, or "" if it would give some.

    It asks the gate's own allocator, as if the task were gone.
    """
    snapshot, container = assessment.snapshot, workload.container
    # Its own processes end with it, and only a task is kept off a GPU that others use.
    uses = tuple(
        use for use in snapshot.uses if container.service and use.container != container.id
    )
    cards = inventory(replace(assessment, snapshot=replace(snapshot, uses=uses)), config)
    request = _request_of(container, snapshot, cards)
    if request is None:
        return ""
    if snapshot.inventory_problem:
        return f"its inventory {snapshot.inventory_problem}"
    others = {c.id: c for c in snapshot.containers or () if c.id != container.id}
    holders = {key: claim for key, c in others.items() if (claim := _claim_of(c, snapshot))}
    try:
        allocate(request, cards, holders, lambda k: others[k].title, cordoned_gpus(snapshot))
    except RefusedError as refusal:
        return str(refusal)
    if snapshot.waiting:
        return f"{snapshot.waiting[0].name} waits for one already, and would be served first"
    return ""


def failing_starts(workload: Workload, assessment: Assessment) -> Finding | None:
    """Returns a `start-failing` finding that would hit a replacement too, if there is one.

    That is one of the task's own service, or one whose cause stops every GPU container.
    """
    service = workload.container.service
    for finding in assessment.findings:
        if finding.code != "start-failing":
            continue
        is_own = bool(service) and finding.service == service
        if is_own or starts.stops_every_gpu_container(finding, assessment.snapshot):
            return finding
    return None


def _request_of(container: Container, snapshot: Snapshot, cards: Inventory) -> Request | None:
    claim = container.claim
    if claim is None or claim.kind != "lease":
        counts = {variable: str(amount) for variable, amount in claim.counts} if claim else {}
        counted = dict.fromkeys((*cards.counted, *counts))
        return parse_reservation(container.resources | counts, cards.variable, counted)
    # How much memory it asked for is not known, but its present GPUs have enough.
    sizes = [gpu.memory_bytes or 0 for gpu in snapshot.gpus if gpu.uuid in claim.gpus]
    return Lease(len(claim.gpus), claim.name, min(sizes, default=0))


def _claim_of(container: Container, snapshot: Snapshot) -> Claim | None:
    """Returns a container's claim as the gate sees it: without one, it holds what Swarm said."""
    if container.claim is not None:
        return container.claim
    reservation = parse_reservation(container.resources, variable_for(snapshot.kind))
    return as_swarm_said(reservation) if reservation else None
