"""Runs every rule of `stack check`, and lists what they leave unchecked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from agent.allocation.request import LEASE
from agent.cluster.records import Swarm
from agent.cluster.rules.finished_jobs import counts_finished_jobs
from agent.config.schema import Config
from agent.model.phrases import listing
from agent.stack.records import StackFinding, StackReport, StackService
from agent.stack.rules.capacity import too_many
from agent.stack.rules.kinds import Kinds, known_kinds
from agent.stack.rules.load import Stack
from agent.stack.rules.overlay import replicas_of
from agent.stack.rules.own_stack import deployed_as
from agent.stack.rules.placeable import unplaceable
from agent.stack.rules.reservations import faulty_requests, steps_before
from agent.stack.rules.shared_memory import ignored_shm
from agent.stack.rules.too_few import too_few_gpus
from agent.stack.rules.unreserved import may_be_monitor, unreserved
from agent.stack.rules.variables import faulty_variables


@dataclass(frozen=True)
class NoManager:
    """Says why there is no swarm to check the stack against."""

    cause: str


def check_stack(
    stack: Stack, manager: Swarm | NoManager, config: Config, name: str | None = None
) -> StackReport:
    """Runs the rules on the files and, if a manager answered, against the swarm.

    `name` is the stack's name once it is deployed, if the user gave it. Room and placement are not
    checked for a service at 0 replicas.
    """
    swarm = manager if isinstance(manager, Swarm) else None
    kinds = known_kinds(swarm, config)
    findings = list(stack.findings)
    for service in stack.services:
        for rule in (faulty_requests, faulty_variables, unreserved, too_few_gpus, ignored_shm):
            findings += rule(service, kinds)
    own_stack = ""
    if swarm is not None:
        own_stack = deployed_as(stack.services, swarm) if name is None else name
        with_tasks = [service for service in stack.services if replicas_of(service) > 0]
        for service in with_tasks:
            findings += unplaceable(service, swarm.nodes, kinds)
            findings += _eviction_risk(service, swarm, kinds)
        findings += too_many(with_tasks, swarm, own_stack)
    is_deployed = swarm is not None and any(each.stack == own_stack for each in swarm.services)
    return StackReport(
        files=tuple(file.name for file in stack.files),
        services=tuple(service.name for service in stack.services),
        findings=_finished(findings, stack),
        not_checked=tuple(_not_checked(stack.services, manager, kinds)),
        nodes=None if swarm is None else len(swarm.nodes),
        own_stack=own_stack if is_deployed else "",
    )


def _eviction_risk(service: StackService, swarm: Swarm, kinds: Kinds) -> Iterator[StackFinding]:
    is_job = service.mode.text.endswith("-job") and any(map(kinds.is_gpu, service.needs.resources))
    if is_job and counts_finished_jobs(swarm.nodes):
        mode = service.mode.text.removesuffix("-job")
        yield StackFinding(
            "eviction-risk",
            "warning",
            service.name,
            service.mode.line,
            "Before Docker 29.6, Swarm counts a finished job's GPUs against its node. Any node "
            "update or election then evicts the task that has them by then, or runs the job again.",
            "Make it a service that runs once, or remove it as soon as it has finished.",
            f"deploy:\n  mode: {mode}\n  restart_policy:\n    condition: none",
        )


def _finished(findings: Sequence[StackFinding], stack: Stack) -> tuple[StackFinding, ...]:
    """Drops repeats, sorts by file and line, and makes the advised lines safe to follow."""
    order = {file.name: at for at, file in enumerate(stack.files)}
    in_order = sorted(
        dict.fromkeys(findings), key=lambda each: (order.get(each.line.file, len(order)), each.line)
    )
    services = {service.name: service for service in stack.services}
    return tuple(
        replace(each, fix=steps_before(each.lines, stack, services[each.service]) + each.fix)
        if each.lines
        else each
        for each in in_order
    )


def _not_checked(
    services: Sequence[StackService], manager: Swarm | NoManager, kinds: Kinds
) -> Iterator[str]:
    if isinstance(manager, NoManager):
        yield (
            "Kinds, sizes, constraints and spare GPUs for updates, which need a manager: "
            f"{manager.cause}"
        )
    elif idle := [each.name for each in services if replicas_of(each) == 0]:
        yield f"Whether the swarm could run {listing(idle)}, at 0 replicas."
    if leasing := [each.name for each in services if each.variable(LEASE).text]:
        yield f"Whether the nodes' gates can serve the leases of {listing(leasing)}."
    if watching := [each.name for each in services if may_be_monitor(each, kinds)]:
        yield f"Whether {listing(watching)} should reserve: a global service may only watch GPUs."
    yield "What images set or need, and whether they, secrets and external networks exist."
    yield "Docker's finer rules for mounts, ports, networks and `build`."
