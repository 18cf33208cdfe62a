"""Reports requests for GPUs that Docker rejects, or that do not mean what they seem to."""

from collections.abc import Iterator

from agent.allocation.request import LEASE
from agent.stack.records import GpuCode, GpuRequest, StackFinding, StackService
from agent.stack.rules import advice
from agent.stack.rules.conform import minor_version
from agent.stack.rules.environment import CUDA_VISIBLE, VISIBLE
from agent.stack.rules.gpu_requests import RUNTIME
from agent.stack.rules.intent import (
    cards_named,
    cards_wanted,
    cuda_settings,
    is_monitor,
    shows_gpus,
)
from agent.stack.rules.kinds import Kinds
from agent.stack.rules.load import Stack
from agent.stack.rules.rejection import dotted

_FIRST_VERSIONS = {"generic_resources": 5, "tmpfs": 6}  # the first 3.x that has each advised key
_NO_CARDS = "Swarm picks the cards; to choose among them, use a constraint or a kind."


def steps_before(lines: str, stack: Stack, service: StackService) -> str:
    """Returns the steps that must go with the advised lines, or they would cause a new fault."""
    words = ""
    version = minor_version(stack.files[0].root) or 0
    if any(key in lines and version < first for key, first in _FIRST_VERSIONS.items()):
        words += 'Set `version: "3.8"` at the top. '
    is_first_reservation = "generic_resources" in lines and not service.reservations
    if is_first_reservation and any(map(cards_named, cuda_settings(service))):
        words += f"Remove {CUDA_VISIBLE}, as a task finds its own GPUs from index 0. "
    return words


def faulty_requests(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    """Reports each request that Docker rejects, has no kind, is for 0, or repeats a kind."""
    first_of_kind: dict[str, GpuRequest] = {}
    for request in service.requests:
        if request.form == "compose":
            yield _compose_only(service, request, kinds)
        elif request.form != "reservation":
            yield _rejected(service, request, kinds)
        elif not request.kind:
            yield _no_kind(service, request, kinds)
        elif (request.count or 0) <= 0 and kinds.may_be_gpu(request.kind):
            yield _zero(service, request, kinds)
        elif request.kind in first_of_kind and kinds.may_be_gpu(request.kind):
            yield _repeated(service, request, first_of_kind[request.kind])
        else:
            first_of_kind[request.kind] = request


def _compose_only(service: StackService, request: GpuRequest, kinds: Kinds) -> StackFinding:
    key = dotted(request.keys)
    message = f"Only Compose knows {key}, so `docker stack deploy` rejects the stack."
    fix, lines = f"Remove {key}.", ""
    if request.keys == RUNTIME:
        fix += " Tasks get their node's default runtime, which `swarm-gpu-agent doctor` checks."
    if request is _to_replace(service, kinds):
        instead, lines = _instead(service, request, kinds)
        fix += f" {instead}"
    return StackFinding(
        "compose-only-key", "critical", service.name, request.line, message, fix, lines
    )


def _to_replace(service: StackService, kinds: Kinds) -> GpuRequest | None:
    """Picks the one Compose request whose advice shows the YAML to write instead.

    Returns None if removing them all is enough.
    """
    is_reserved = any(
        request.form != "compose" and kinds.may_be_gpu(request.kind) for request in service.requests
    )
    if is_reserved or service.variable(LEASE).text:
        return None
    requests = [
        request for request in service.requests if request.form == "compose" and request.count != 0
    ]
    # `runtime` says no number, so any other goes first.
    return min(requests, key=lambda request: request.keys == RUNTIME, default=None)


def _instead(service: StackService, request: GpuRequest, kinds: Kinds) -> tuple[str, str]:
    if is_monitor(service):
        words = "A service that only watches GPUs must reserve none."
        if shows_gpus(service):
            return words, ""
        return f"{words} To see them all, it needs:", advice.setting(
            ("environment", VISIBLE), "all"
        )
    count, words = request.count, ""
    if request.keys == RUNTIME:
        count = cards_wanted(service)
    if request.names_cards:
        words += f"{_NO_CARDS} "
    if count is None:
        words += "A stack cannot ask for all GPUs, so give the number that one task needs. "
    elif kinds.most and count > kinds.most:
        words += f"It asks for {count} GPUs, but no node has more than {kinds.most}. "
        count = kinds.most
    words += "Merge these lines into the service:"
    return words, advice.reserve(kinds.usual, count or kinds.most or 1)


def _rejected(service: StackService, request: GpuRequest, kinds: Kinds) -> StackFinding:
    code: GpuCode
    if request.form == "named":
        code = "named-resource"
        cause = "A stack cannot ask for a particular card"
        fix = f"{_NO_CARDS} Remove any variable that names the card too, and reserve a number:"
    elif request.form == "not-number":
        code = "value-not-number"
        cause = "`value` is no number (quotes make it text, and so does any ${VARIABLE} there)"
        fix = "Write the number itself, or fill it in beforehand with a tool such as envsubst:"
    else:
        code = "misplaced-reservation"
        cause = f"The reservation at {dotted(request.keys)} is not nested as it must be"
        fix = "Write it with exactly these levels in its place:"
    message = f"{cause}, so `docker stack deploy` rejects the stack."
    lines = advice.reserve(kinds.advised(request.kind), request.advised_count)
    return StackFinding(code, "critical", service.name, request.line, message, fix, lines)


def _no_kind(service: StackService, request: GpuRequest, kinds: Kinds) -> StackFinding:
    return StackFinding(
        "unknown-kind",
        "critical",
        service.name,
        request.kind_line,
        "The reservation's `kind` is missing or empty, so its tasks wait for ever.",
        "Name the kind that the nodes advertise:",
        advice.reserve(kinds.usual, request.advised_count),
    )


def _zero(service: StackService, request: GpuRequest, kinds: Kinds) -> StackFinding:
    cause = "A `value` below 1" if request.keys[-1] == "value" else "A reservation with no `value`"
    fix = "Write how many one task needs"
    if len(service.layers) > 1:
        fix += ", in this file: a later one adds to the list, and replaces nothing"
    return StackFinding(
        "zero-value",
        "critical",
        service.name,
        request.line,
        f"{cause} gives one task every free {request.kind} of its node, with no warning, and other "
        "tasks wait. Where nodes advertise a count, it gives none.",
        f"{fix}:",
        advice.reserve(kinds.advised(request.kind), 1),
    )


def _repeated(service: StackService, request: GpuRequest, first: GpuRequest) -> StackFinding:
    return StackFinding(
        "kind-repeated",
        "warning",
        service.name,
        request.line,
        f"{request.kind} is already reserved at {first.line.file}:{first.line.number}, and this "
        "entry is added to that one. Swarm then names a card twice, and from toolkit 1.18.2 such a "
        "task can get no GPU.",
        "Keep one entry for the kind, in one file:",
        advice.reserve(request.kind, request.count or 1),
    )
