"""Decides what `cordon` and `uncordon` change, and what the operator must know of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from agent.advertise.rules import inventory
from agent.allocation import assignment
from agent.allocation.formats import Inventory
from agent.config.schema import Config
from agent.gpus import offer
from agent.model.assessment import Assessment
from agent.model.phrases import TURN_ON_THE_GATE, listing, name_container
from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import Cordon, Cordons, KnownCards
from agent.setup import gate_choice
from agent.setup.runtime import gate_is_on
from agent.util.errors import AgentError

MAX_REASON = 200
_MAX_CORDONS = 256


class GpuEvidence(NamedTuple):
    """Holds every record of this node's GPUs, so that one that no longer answers is found too."""

    snapshot: Snapshot
    remembered: Sequence[Gpu] = ()  # by the daemon
    published: Inventory | None = None
    cards: KnownCards = KnownCards()


def cordon_for(name: str, reason: str, seen: GpuEvidence) -> Cordon:
    """Returns a cordon for the GPU with the index or UUID `name`.

    Raises AgentError unless the name means exactly one GPU, or if the reason is too long.
    """
    if len(reason) > MAX_REASON:
        raise AgentError(f"The reason is longer than {MAX_REASON} characters.", "Shorten it.")
    snapshot = seen.snapshot
    found = _named(name, list(_candidates(seen)))
    if found is None:
        fix = "Give an index or UUID from `swarm-gpu-agent status`."
        if not snapshot.gpus_complete:
            fix = "NVML does not list every GPU now. Give its UUID, as `docker info` shows it."
        raise AgentError(f"No GPU here is known as {name[:60]!r}.", fix)
    slots = {uuid: bus_id for bus_id, uuid in seen.cards.uuids.items()}
    bus_id = found.bus_id or slots.get(found.board, "")
    return replace(found, bus_id=bus_id, reason=reason.strip(), since=snapshot.taken_at)


def with_cordon(stored: Cordons, cordon: Cordon) -> Cordons:
    """Adds a cordon, as the last one. A second cordon of one GPU keeps the first one's time.

    It keeps the first one's reason and author too, unless it gives another reason.
    """
    others = tuple(each for each in stored.cordons if each.gpu != cordon.gpu)
    if len(others) >= _MAX_CORDONS:
        raise AgentError(f"There are {_MAX_CORDONS} cordons already.", "Lift those that are stale.")
    for old in set(stored.cordons).difference(others):
        if not cordon.reason:
            cordon = replace(cordon, reason=old.reason, by=old.by or cordon.by)
        cordon = replace(cordon, since=old.since)
    return Cordons((*others, cordon))


def to_lift(name: str, seen: GpuEvidence) -> tuple[Cordon, ...]:
    """Returns the cordons on a GPU and on its MIG instances.

    Raises AgentError for an instance whose board is cordoned as a whole.
    """
    cordons = seen.snapshot.cordons
    target = cordon_for(name, "", seen)
    for cordon in cordons:
        if cordon.gpu == target.board != target.gpu:
            cause = f"{target.title} is part of {cordon.title}, which is cordoned as a whole."
            raise AgentError(cause, f"Run `swarm-gpu-agent uncordon {cordon.gpu}`.")
    return tuple(cordon for cordon in cordons if target.gpu in (cordon.gpu, cordon.board))


def inventory_for_gate(
    assessment: Assessment, config: Config, published: Inventory | None
) -> Inventory | None:
    """Returns a new inventory, unless the published one tells the gate where the cordons are.

    The gate reads the cordons itself, so it needs nothing more.
    """
    if not gate_is_on(assessment.snapshot) and published is None:
        return None
    state = str(config.paths.state)
    if published is not None and published.state == state:
        return None
    fresh = inventory.due(assessment, config, published, wrapper_exists=True) or published
    return fresh._replace(state=state) if fresh else None


def consequences(cordon: Cordon, assessment: Assessment, config: Config) -> Iterator[str]:
    """Yields notes on what still runs on the GPU, and on what keeps new tasks off it."""
    snapshot = assessment.snapshot
    covered = {cordon.gpu, *(gpu.uuid for gpu in snapshot.gpus if gpu.board == cordon.gpu)}
    on_it = [w for w in assessment.workloads if covered & {*(w.assigned or ()), *w.seen_on}]
    if on_it:
        yield f"Left running on it: {listing(name_container(w.container) for w in on_it)}."
    exclude = (
        f"add {cordon.gpu} to gpus.exclude, drain the node and run "
        "`swarm-gpu-agent sync --restart-docker`"
    )
    if gate_is_on(snapshot) or (
        snapshot.engine is None and gate_choice.is_wanted(snapshot, config)
    ):
        yield "The gate hands it to nobody."
        if config.gpus.leases(cordon.gpu) or config.gpus.leases(cordon.board):
            return
        if config.cluster.withhold:
            yield "The leading manager's agent withholds it, so new tasks go to other GPUs."
        else:
            yield (
                "Unless the managers have cluster.withhold on, Swarm still counts it, and a task "
                "that finds no other GPU free here waits at the gate, or is tried again."
            )
        yield f"For a long repair, {exclude}."
    else:
        yield (
            "The gate is off, so Swarm can still book it. To prevent that, "
            f"{TURN_ON_THE_GATE}, which restarts nothing. Or {exclude}."
        )


def _named(name: str, candidates: Sequence[Cordon]) -> Cordon | None:
    name = name.strip()
    uuid = assignment.expand(name, {each.gpu for each in candidates})
    return next((c for c in candidates if c.gpu == uuid or (name and c.number == name)), None)


def _candidates(seen: GpuEvidence) -> Iterator[Cordon]:
    """Yields a cordon for each GPU that can be meant, the freshest evidence first."""
    snapshot = seen.snapshot
    yield from _listed(snapshot.gpus)
    for each in _earlier(seen):
        # An index moves on to another card, unless its own is merely silent.
        yield replace(each, number="") if snapshot.gpus_complete else each
    advertised = (
        *(snapshot.engine.resources if snapshot.engine else ()),
        *(snapshot.configured or ()),
    )
    known = {uuid for gpu in snapshot.gpus for uuid in (gpu.uuid, gpu.board)}
    unlisted = {*offer.kinds_by_gpu(advertised, []), *seen.cards.uuids.values()} - known
    nameless = set(snapshot.lost).difference(gpu.index for gpu in snapshot.gpus)
    # One lost index and one missing UUID can only be each other.
    number = str(min(nameless)) if len(nameless) == len(unlisted) == 1 else ""
    for uuid in sorted(unlisted):
        yield Cordon(uuid, uuid, number)


def _earlier(seen: GpuEvidence) -> Iterator[Cordon]:
    yield from _listed(seen.remembered)
    for card in seen.published.cards if seen.published else ():
        if card.number >= 0 and card.uuid != assignment.ALL:
            board = card.board or card.uuid
            if card.mig_index is not None:
                yield Cordon(card.uuid, board, f"{card.number}:{card.mig_index}")
            if card.board or card.mig_index is None:
                yield Cordon(board, board, str(card.number))
    yield from seen.snapshot.cordons


def _listed(gpus: Sequence[Gpu]) -> Iterator[Cordon]:
    for gpu in gpus:
        yield Cordon(gpu.uuid, gpu.board, gpu.number, gpu.bus_id or "")
        yield Cordon(gpu.board, gpu.board, str(gpu.index), gpu.bus_id or "")
