"""Reports variables and devices that choose a card behind Swarm's back, or hide the one it gave."""

import re
from collections.abc import Iterator

from agent.allocation import assignment
from agent.allocation.request import LEASE, RefusedError, parse_request
from agent.model.phrases import counted, listing
from agent.stack.records import GpuCode, Line, StackFinding, StackService, Value
from agent.stack.rules import advice
from agent.stack.rules.environment import CUDA_VISIBLE, VISIBLE
from agent.stack.rules.intent import (
    NVIDIA_DEVICE,
    cards_named,
    cards_wanted,
    cuda_settings,
    cuda_text,
    holds_gpu,
    is_monitor,
    own_count,
    picked_by_slot,
    shows_gpus,
)
from agent.stack.rules.kinds import Kinds

_TEMPLATE = re.compile(r"\{\{[^{}]*\}\}")
_OTHER_GPU = re.compile(r"/dev/(dri|kfd)\b")


def faulty_variables(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    """Reports cards picked by slot or name, hidden GPUs, ignored `devices` and refused leases."""
    yield from _slots(service, kinds)
    yield from _pinned(service, kinds)
    yield from _hidden(service, kinds)
    yield from _devices(service, kinds)
    yield from _refused_lease(service, kinds)


def _removal(
    code: GpuCode, service: StackService, line: Line, message: str, fix: str, kinds: Kinds
) -> StackFinding:
    """Makes a warning whose fix is to remove something, and to reserve if the service does not."""
    if holds_gpu(service, kinds):
        return StackFinding(code, "warning", service.name, line, message, f"{fix}.")
    lines = advice.reserve(kinds.usual, cards_wanted(service))
    fix += ", and reserve instead:"
    return StackFinding(code, "warning", service.name, line, message, fix, lines)


def _slots(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    if picks := picked_by_slot(service):
        names = listing([name[:60] for name in picks], 3)
        message = (
            f"The task's slot picks the card, through {names}. Slots start at 1 and count across "
            "nodes, so cards stay idle, and tasks ask for cards that they do not have."
        )
        fix = f"Remove {names}, as a task finds its own GPUs from index 0"
        yield _removal("slot-as-index", service, min(picks.values()), message, fix, kinds)


def _pinned(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    value = service.variable(VISIBLE)
    is_told = any(request.form == "named" for request in service.requests)
    if not cards_named(value) or is_told or (is_monitor(service) and not service.requests):
        return
    if holds_gpu(service, kinds):
        effect = "The task gets the cards that it is assigned instead, or else ones not its own."
    else:
        effect = "That bypasses Swarm, which gives the same cards to other tasks."
    message = f"{VISIBLE} names particular cards. {effect}"
    yield _removal(
        "pinned-visible-devices", service, value.line, message, f"Remove {VISIBLE}", kinds
    )


def _hidden(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    own = own_count(service, kinds)
    is_given_gpus = (
        own or shows_gpus(service) or any(kinds.is_gpu(a.kind) for a in service.requests)
    )
    if not is_given_gpus or (is_monitor(service) and not service.reservations):
        return
    is_held = holds_gpu(service, kinds)
    for value in cuda_settings(service):
        if effect := _hiding(value, own, is_held=is_held):
            message = f"{CUDA_VISIBLE} {effect}."
            fix = f"Remove {CUDA_VISIBLE}: a task sees only its own GPUs anyway."
            yield StackFinding("cuda-hides-gpu", "critical", service.name, value.line, message, fix)
            return


def _hiding(value: Value, own: int | None, *, is_held: bool) -> str:
    """Says how a value of CUDA_VISIBLE_DEVICES hides the task's GPUs, if it does."""
    cards = cards_named(value)
    past = [card for card in cards if card.isdigit() and own and int(card) >= own]
    if not cuda_text(value):
        return "is empty, so CUDA sees no GPU"
    if cuda_text(value) == "-1" and is_held:
        return "is -1, so CUDA sees no GPU"
    if past:
        return (
            f"names index {past[0]}, but the task has {counted(own or 0, 'GPU')}, numbered from 0. "
            f"CUDA sees {'none' if past[0] == cards[0] else 'only those named before it'}"
        )
    if any(map(assignment.names_device, cards)) and is_held:
        return "names a card by its UUID, so CUDA sees none whenever the task gets another"
    return ""


def _devices(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    message = "Swarm drops `devices` with a warning, so the GPU listed there is not passed on."
    if nvidia := [each for each in service.devices if NVIDIA_DEVICE.match(each.text)]:
        yield _removal(
            "devices-ignored", service, nvidia[0].line, message, "Remove `devices`", kinds
        )
    elif other := [each for each in service.devices if _OTHER_GPU.match(each.text)]:
        fix = "Remove `devices`. Only a node's default runtime can give a task such a device."
        yield StackFinding("devices-ignored", "warning", service.name, other[0].line, message, fix)


def _refused_lease(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    lease = {name: value for name, value in service.variables.items() if name.startswith(LEASE)}
    # Swarm fills templates in on the node. A 1 passes wherever what they give might.
    environment = {name: _TEMPLATE.sub("1", value.text) for name, value in lease.items()}
    if any(kinds.is_gpu(request.kind) for request in service.reservations):
        environment[assignment.variable_for(kinds.usual)] = "GPU-0"
    try:
        parse_request(environment)
    except RefusedError as error:
        line = lease.get(LEASE, next(iter(lease.values()))).line
        message = f"The gate refuses every task: {error}."
        fix = f"Either reserve GPUs, or set {LEASE} to a number of them or to monitor."
        yield StackFinding("lease-refused", "critical", service.name, line, message, fix)
