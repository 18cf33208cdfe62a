"""Requests for GPUs that Docker rejects, or that do not mean what they seem to."""

from collections.abc import Iterator

from agent.allocation.request import LEASE
from agent.stack.records import GpuCode, GpuRequest, StackFinding, StackService
from agent.stack.rules import advice
from agent.stack.rules.asks import RUNTIME
from agent.stack.rules.conform import minor_version
from agent.stack.rules.environment import CUDA_VISIBLE, VISIBLE
from agent.stack.rules.intent import cards_named, cards_wanted, is_monitor, shows_gpus
from agent.stack.rules.kinds import Kinds
from agent.stack.rules.load import Stack
from agent.stack.rules.rejection import dotted

_FIRST_WITH_RESERVATIONS = 5  # of the versions 3.x
_NO_CARDS = "Swarm picks the cards; to choose among them, use a constraint or a kind."


def before_reserving(stack: Stack, service: StackService) -> str:
    """What must go with the advice to reserve, or following it would make a new fault."""
    words = ""
    version = minor_version(stack.files[0].root)
    if version is None or version < _FIRST_WITH_RESERVATIONS:
        words += 'Set `version: "3.8"` at the top. '
    if cards_named(service.variable(CUDA_VISIBLE)) and not service.reservations:
        words += f"Remove {CUDA_VISIBLE}, as a task finds its own GPUs from index 0. "
    return words


def faulty_asks(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    first_of_kind: dict[str, GpuRequest] = {}
    for ask in service.asks:
        if ask.form == "compose":
            yield _compose_only(service, ask, kinds)
        elif ask.form != "reservation":
            yield _rejected(service, ask, kinds)
        elif not ask.kind:
            yield _no_kind(service, ask, kinds)
        elif (ask.count or 0) <= 0 and kinds.may_be_gpu(ask.kind):
            yield _zero(service, ask, kinds)
        elif ask.kind in first_of_kind and kinds.may_be_gpu(ask.kind):
            yield _repeated(service, ask, first_of_kind[ask.kind])
        else:
            first_of_kind[ask.kind] = ask


def _compose_only(service: StackService, ask: GpuRequest, kinds: Kinds) -> StackFinding:
    key = dotted(ask.keys)
    message = f"Only Compose knows {key}, so `docker stack deploy` rejects the stack."
    fix, lines = f"Remove {key}.", ""
    if ask.keys == RUNTIME:
        fix += " Tasks get their node's default runtime, which `swarm-gpu-agent doctor` checks."
    if ask is _to_replace(service, kinds):
        instead, lines = _instead(service, ask, kinds)
        fix += f" {instead}"
    return StackFinding("compose-only-key", "critical", service.name, ask.line, message, fix, lines)


def _to_replace(service: StackService, kinds: Kinds) -> GpuRequest | None:
    """The one Compose request whose advice has lines. None if removing them all is enough."""
    is_reserved = any(ask.form != "compose" and kinds.may_be_gpu(ask.kind) for ask in service.asks)
    if is_reserved or service.variable(LEASE).text:
        return None
    requests = [ask for ask in service.asks if ask.form == "compose" and ask.count != 0]
    # `runtime` says no number, so any other goes first.
    return min(requests, key=lambda ask: ask.keys == RUNTIME, default=None)


def _instead(service: StackService, ask: GpuRequest, kinds: Kinds) -> tuple[str, str]:
    if is_monitor(service):
        words = "A service that only watches GPUs must reserve none."
        if shows_gpus(service):
            return words, ""
        return f"{words} To see them all, it needs:", advice.setting(
            ("environment", VISIBLE), "all"
        )
    count, words = ask.count, ""
    if ask.keys == RUNTIME:
        count = cards_wanted(service)
    if ask.names_cards:
        words += f"{_NO_CARDS} "
    if count is None:
        words += "A stack cannot ask for all GPUs, so give the number that one task needs. "
    elif kinds.most and count > kinds.most:
        words += f"It asks for {count} GPUs, but no node has more than {kinds.most}. "
        count = kinds.most
    words += "Merge these lines into the service:"
    return words, advice.reserve(kinds.usual, count or kinds.most or 1)


def _rejected(service: StackService, ask: GpuRequest, kinds: Kinds) -> StackFinding:
    code: GpuCode
    if ask.form == "named":
        code = "named-resource"
        cause = "A stack cannot ask for a particular card"
        fix = f"{_NO_CARDS} Remove any variable that names the card too, and reserve a number:"
    elif ask.form == "not-number":
        code = "value-not-number"
        cause = "`value` is no number (quotes make it text, and so does any ${VARIABLE} there)"
        fix = "Write the number itself, or fill it in beforehand with a tool such as envsubst:"
    else:
        code = "misplaced-reservation"
        cause = f"The reservation at {dotted(ask.keys)} is not nested as it must be"
        fix = "Write it with exactly these levels in its place:"
    message = f"{cause}, so `docker stack deploy` rejects the stack."
    lines = advice.reserve(kinds.advised(ask.kind), ask.advised_count)
    return StackFinding(code, "critical", service.name, ask.line, message, fix, lines)


def _no_kind(service: StackService, ask: GpuRequest, kinds: Kinds) -> StackFinding:
    return StackFinding(
        "unknown-kind",
        "critical",
        service.name,
        ask.kind_line,
        "The reservation's `kind` is missing or empty, so its tasks wait for ever.",
        "Name the kind that the nodes advertise:",
        advice.reserve(kinds.usual, ask.advised_count),
    )


def _zero(service: StackService, ask: GpuRequest, kinds: Kinds) -> StackFinding:
    cause = "A `value` below 1" if ask.keys[-1] == "value" else "A reservation with no `value`"
    fix = "Write how many one task needs"
    if len(service.layers) > 1:
        fix += ", in this file: a later one adds to the list, and replaces nothing"
    return StackFinding(
        "zero-value",
        "critical",
        service.name,
        ask.line,
        f"{cause} gives one task every free {ask.kind} of its node, with no warning, and other "
        "tasks wait. Where nodes advertise a count, it gives none.",
        f"{fix}:",
        advice.reserve(kinds.advised(ask.kind), 1),
    )


def _repeated(service: StackService, ask: GpuRequest, first: GpuRequest) -> StackFinding:
    return StackFinding(
        "kind-repeated",
        "warning",
        service.name,
        ask.line,
        f"{ask.kind} is already reserved at {first.line.file}:{first.line.number}, and this entry "
        "is added to that one. Swarm then names a card twice, and from toolkit 1.18.2 such a task "
        "can get no GPU.",
        "Keep one entry for the kind, in one file:",
        advice.reserve(ask.kind, ask.count or 1),
    )
