"""Reports a service that is told to use more GPUs than it reserves."""

from collections.abc import Iterator

from agent.allocation.request import LEASE
from agent.model.phrases import counted, listing
from agent.stack.records import StackFinding, StackService
from agent.stack.rules import advice
from agent.stack.rules.intent import holds_gpu, own_count
from agent.stack.rules.kinds import Kinds
from agent.stack.rules.launchers import largest_ask


def too_few_gpus(service: StackService, kinds: Kinds) -> Iterator[StackFinding]:
    """Warns if its flags or variables ask for more GPUs than one of its tasks gets."""
    own = own_count(service, kinds) if holds_gpu(service, kinds) else None
    ask = largest_ask(service.programs) if own else None
    if not own or ask is None or ask.gpus <= own:
        return
    names = listing([f"`{option.name}`" for option in ask.options])
    message = (
        f"By {names}, each task needs {ask.gpus} GPUs, but it gets {own}. "
        "A task sees only its own, numbered from 0."
    )
    fix, lines = f"Change {names} to fit {counted(own, 'GPU')}", ""
    reserved = {request.kind for request in service.requests if kinds.may_be_gpu(request.kind)}
    kind = kinds.advised(min(reserved, default=""))
    if kind == kinds.usual and kinds.most and ask.gpus > kinds.most:
        fix += f". No node has more than {kinds.most}."
    elif not reserved:
        fix += f", or set {LEASE} to {ask.gpus}."
    elif len(reserved) > 1:
        fix += f", or reserve {ask.gpus} in all."
    else:
        fix += ", or raise the reservation where it stands:"
        lines = advice.reserve(kind, ask.gpus)
    line = ask.options[0].line
    yield StackFinding("needs-more-gpus", "warning", service.name, line, message, fix, lines)
