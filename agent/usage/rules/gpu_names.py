"""Works out which of the GPUs in the usage database an operator means."""

from collections.abc import Sequence

from agent.model.phrases import listing, short_uuid
from agent.usage.records import KnownGpu
from agent.util.errors import AgentError


def gpus_named(name: str, known: Sequence[KnownGpu]) -> list[str]:
    """Returns the UUIDs that an index, or the start of a UUID, stands for.

    An index names each card that last had it, and a card names its MIG instances too. Raises
    AgentError if the name is unknown or ambiguous.
    """
    typed = name.strip().lower()
    by_index = [gpu.uuid for gpu in known if typed in (gpu.number, gpu.number.partition(":")[0])]
    if by_index:
        return by_index
    uuids = {uuid for gpu in known for uuid in (gpu.uuid, gpu.board)}
    meant = sorted(uuid for uuid in uuids if _starts_with(uuid, typed))
    if len(meant) > 1:
        raise AgentError(f"{name!r} could be {listing(meant)}.", "Give more of the UUID.")
    if not meant:
        have = listing(f"{gpu.number} ({short_uuid(gpu.uuid)})" for gpu in known)
        fix = f"Give an index or a UUID. They have {have or 'no GPU yet'}."
        raise AgentError(f"No GPU in the usage database is {name!r}.", fix)
    return [gpu.uuid for gpu in known if meant[0] in (gpu.uuid, gpu.board)]


def _starts_with(uuid: str, typed: str) -> bool:
    """Tells whether the UUID starts with the typed text.

    Its `GPU-` may be left out, where the rest is too long for an index.
    """
    whole = uuid.lower()
    return len(typed) > 4 and (whole.startswith(typed) or whole[4:].startswith(typed))
