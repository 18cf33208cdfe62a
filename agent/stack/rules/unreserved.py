"""Reports services that are meant to compute on a GPU, and reserve none."""

from collections.abc import Iterator

from agent.stack.records import StackFinding, StackService, Value
from agent.stack.rules import advice, intent
from agent.stack.rules.environment import CAPABILITIES, CUDA_VISIBLE, VISIBLE
from agent.stack.rules.gpu_requests import GENERIC_RESOURCES
from agent.stack.rules.kinds import Kinds
from agent.stack.rules.overlay import appended
from agent.stack.rules.parse import whole_number
from agent.stack.rules.signs import Sign, has_gpu_image, sign_in_programs

_EFFECT = "Swarm may place it on any node, and counts the GPUs that it uses as free."


def unreserved(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    """Warns if the service seems to use a GPU unreserved, or lost its reservation in a merge."""
    if not _may_compute(service, kinds):
        return
    sign = _sign_of_work(service) or (None if service.is_global else _sign_of_access(service))
    for key, winner, lost in _lost_reservations(service, kinds):
        # A service may replace the whole `deploy` of a template in order to do without a GPU.
        if sign or (key != "deploy" and winner.data):
            yield _lost(service, key, winner, lost, kinds)
            return
    if sign:
        line, evidence = sign
        message = f"{evidence}, but it reserves no GPU. {_EFFECT}"
        fix = f"If it needs none, set {VISIBLE}=void. Otherwise reserve what one task needs:"
        lines = advice.reserve(kinds.usual, intent.cards_wanted(service))
        yield StackFinding("no-reservation", "warning", service.name, line, message, fix, lines)


def may_be_monitor(service: StackService, kinds: Kinds) -> bool:
    """Tells whether it is a global service that sees the GPUs, with no sign of work on them.

    Such a service gets the benefit of the doubt, and no finding.
    """
    is_in_doubt = service.is_global and _may_compute(service, kinds)
    return is_in_doubt and _sign_of_work(service) is None and _sign_of_access(service) is not None


def _may_compute(service: StackService, kinds: Kinds) -> bool:
    cuda = service.launch.variables.get(CUDA_VISIBLE)
    if service.variable(VISIBLE).exists:
        opts_out = not intent.shows_gpus(service)
    else:
        opts_out = cuda is not None and intent.cuda_text(cuda) in ("", "-1")
    return not (opts_out or intent.holds_gpu(service, kinds) or intent.is_monitor(service))


def _sign_of_work(service: StackService) -> Sign | None:
    visible, cuda = service.variable(VISIBLE), service.variable(CUDA_VISIBLE)
    if intent.cards_named(visible) or "{{" in visible.text:
        return Sign(visible.line, f"It chooses GPUs by {VISIBLE}")
    if intent.cards_named(cuda) or "{{" in cuda.text:
        return Sign(cuda.line, f"It chooses GPUs by {CUDA_VISIBLE}")
    if picks := intent.picked_by_slot(service):
        return Sign(min(picks.values()), "It chooses GPUs by its slot")
    if scripted := list(filter(intent.cards_named, intent.cuda_settings(service))):
        return Sign(scripted[0].line, f"Its command chooses GPUs by {CUDA_VISIBLE}")
    if intent.capabilities(service):
        name = VISIBLE if visible.exists else CAPABILITIES
        return Sign(service.variable(name).line, f"It sets {name}")
    for device in service.devices:
        if intent.NVIDIA_DEVICE.match(device.text):
            return Sign(device.line, "It lists a GPU under `devices`")
    return sign_in_programs(service)


def _sign_of_access(service: StackService) -> Sign | None:
    if intent.shows_gpus(service):
        return Sign(service.variable(VISIBLE).line, f"It sets {VISIBLE}")
    if has_gpu_image(service):
        return Sign(service.image.line, "By its name, its image is one for GPUs")
    for mount in appended(service.layers, "volumes"):
        if intent.NVIDIA_DEVICE.match(mount.text or mount.at("source").text):
            return Sign(mount.line, "It mounts a GPU's device")
    return None


def _lost_reservations(service: StackService, kinds: Kinds) -> Iterator[tuple[str, Value, Value]]:
    """Yields each key that replaced a reservation, with its value and the lost reservation."""
    for value in service.layers:
        for key in GENERIC_RESOURCES:
            value = value.at(key)
            for earlier in value.displaced:
                spec = earlier.find("discrete_resource_spec")
                if spec.exists and kinds.may_be_gpu(spec.at("kind").text):
                    yield key, value, spec


def _lost(
    service: StackService, key: str, winner: Value, lost: Value, kinds: Kinds
) -> StackFinding:
    kind = lost.at("kind").text
    return StackFinding(
        "no-reservation",
        "warning",
        service.name,
        winner.line,
        f"This `{key}` replaces the whole of the one that has the reservation on line "
        f"{lost.line.number}: YAML merges only one level. {_EFFECT}",
        f"Repeat the reservation in this `{key}`:",
        advice.reserve(
            kinds.advised("" if "$" in kind else kind), max(1, whole_number(lost.at("value")) or 1)
        ),
    )
