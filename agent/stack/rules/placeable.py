"""Reports services whose tasks no node could take, by the rules of `cluster why`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.cluster.records import Needs, SwarmNode
from agent.cluster.rules import fit
from agent.cluster.rules.impossible import kind_meant, too_small_for_global, why_impossible
from agent.cluster.scheduling_records import Explanation
from agent.stack.records import StackFinding, StackService
from agent.stack.rules import advice
from agent.stack.rules.kinds import Kinds
from agent.stack.rules.undeployable import is_constraint

_WAITS = "Its tasks would wait for ever."


def unplaceable(
    service: StackService, nodes: Sequence[SwarmNode], kinds: Kinds
) -> Iterator[StackFinding]:
    """Reports why the service's tasks would wait for ever, even with every GPU free."""
    needs = usable_needs(service)
    if service.is_global and not needs.resources:
        return  # it runs wherever it may, and nowhere is no fault
    why = why_impossible(needs, nodes)
    if why is None:
        yield from _too_small_nodes(service, needs, nodes)
    elif why.reason == "constraint-unmet":
        yield _constraint_unmet(service, why, needs, nodes)
    elif why.reason == "other-resources":
        if needs.resources:
            message = f"{why.message} {_WAITS}"
            yield StackFinding(why.reason, "critical", service.name, service.line, message, why.fix)
    else:
        yield _not_offered(service, why, nodes, kinds)
        # Report an unmet constraint too, or it would show only after that fix.
        anywhere = Needs(constraints=needs.constraints)
        if also := why_impossible(anywhere, nodes):
            yield _constraint_unmet(service, also, anywhere, nodes)


def usable_needs(service: StackService) -> Needs:
    """Returns its needs less the constraints that Swarm cannot read, which have a finding."""
    readable = tuple(filter(is_constraint, service.needs.constraints))
    return replace(service.needs, constraints=readable)


def _not_offered(
    service: StackService, why: Explanation, nodes: Sequence[SwarmNode], kinds: Kinds
) -> StackFinding:
    requests = [request for request in service.requests if request.kind]
    message, fix, lines = f"{why.message} {_WAITS}", why.fix, ""
    if why.reason == "unknown-kind":
        request = next(request for request in requests if request.kind not in kinds.offered)
        meant = kind_meant(request.kind, nodes)
        if not kinds.may_be_gpu(request.kind) and kinds.is_gpu(meant):
            message = f"No node offers `{request.kind}`. {_WAITS}"
            fix = "Advertise it on a node, or remove the reservation."
        elif meant or (kinds.may_be_gpu(request.kind) and kinds.most):
            lines = advice.reserve(meant or kinds.usual, request.advised_count)
        return StackFinding(
            why.reason, "critical", service.name, request.kind_line, message, fix, lines
        )
    line = requests[0].line
    for request in requests:
        most = max(fit.offer(node, request.kind) for node in nodes)
        if most < (request.count or 0):
            line, lines = request.line, advice.reserve(request.kind, most) if most else ""
            break
    return StackFinding("exceeds-node", "critical", service.name, line, message, fix, lines)


def _constraint_unmet(
    service: StackService, why: Explanation, needs: Needs, nodes: Sequence[SwarmNode]
) -> StackFinding:
    large = [node for node in nodes if fit.is_large_enough(needs, node)]
    readable = [each for each in service.constraints if each.text in needs.constraints]
    unmet = [each for each in readable if not any(fit.meets(node, each.text) for node in large)]
    culprits = unmet[:1] or readable
    message, fix = why.message, why.fix
    if any(each.was_interpolated for each in culprits):  # no variable's value is ever shown
        written = " and ".join(f"`{each.written}`" for each in culprits)
        message = f"No node that could take a task meets {written}, as the variables are set here."
        fix = "Export the right values, correct the constraint, or label a node."
    line = culprits[0].line
    return StackFinding(
        "constraint-unmet", "critical", service.name, line, f"{message} {_WAITS}", fix
    )


def _too_small_nodes(
    service: StackService, needs: Needs, nodes: Sequence[SwarmNode]
) -> Iterator[StackFinding]:
    if not service.is_global:
        return
    for node in nodes:
        if (
            node.takes_tasks
            and fit.is_allowed(needs, node)
            and not fit.is_large_enough(needs, node)
        ):
            why = too_small_for_global(needs, node)
            message = f"{why.message} Its task there would wait for ever."
            lines = advice.constrain(fit.naming(node, nodes, "!="))
            line = service.mode.line
            yield StackFinding(
                "exceeds-node", "warning", service.name, line, message, why.fix, lines
            )
            return
