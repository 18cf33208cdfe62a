"""Builds the inventory: the GPUs from which the gate may choose."""

from collections import Counter

from agent.allocation import assignment
from agent.allocation.formats import Card, Inventory
from agent.config.schema import Config
from agent.gpus import condition, counts, offer, topology
from agent.gpus.devices import Device, devices
from agent.gpus.health import faulty_gpus, is_down
from agent.model.assessment import Assessment
from agent.model.snapshot import Gpu, GpuUse, Snapshot
from agent.setup import gate_choice
from agent.util.encoding import printable
from agent.verify.answers import accountable_uses
from agent.verify.causes import wiped_instances

_MAX_OCCUPANTS = 8  # of one card


def due(
    assessment: Assessment,
    config: Config,
    published: Inventory | None,
    wrapper_exists: bool,
    dockerd_is_down: bool = False,
) -> Inventory | None:
    """Returns the inventory to publish, or None if there is nothing to write.

    A good inventory is never replaced by one that rests on less evidence.
    """
    snapshot = assessment.snapshot
    # Containers made under the gate go on using it after it is turned off.
    if not (wrapper_exists or gate_choice.is_wanted(snapshot, config)) or not snapshot.gpus:
        return None
    knows_gpus = snapshot.gpus_complete or bool(snapshot.lost and not snapshot.pause)
    knows_offer = snapshot.engine is not None or dockerd_is_down
    if published is None or (knows_gpus and knows_offer):
        fresh = inventory(assessment, config, published)
    else:
        fresh = _with_faults(published, assessment, config)
    return None if fresh == published else fresh


def health_only(fresh: Inventory, published: Inventory) -> Inventory:
    """Returns the published inventory, updated only in what no config decides: faults and use."""
    now = {card.uuid: card for card in fresh.cards}

    def updated(card: Card) -> Card:
        latest = now.get(card.uuid, card)
        return card._replace(faulty=latest.faulty, busy=latest.busy, occupants=latest.occupants)

    return published._replace(cards=tuple(map(updated, published.cards)))


def _with_faults(published: Inventory, assessment: Assessment, config: Config) -> Inventory:
    """Adds the known faults and occupants to the published inventory, whatever else is unknown."""
    snapshot = assessment.snapshot
    faulty = _faulty(snapshot, config)
    # Without Docker's list, every process would seem to have no reservation.
    uses = [] if snapshot.containers is None else _unclaimed_uses(assessment, config)
    occupants = _occupants(uses, config)
    cards = (
        card._replace(
            faulty=card.faulty or card.uuid in faulty,
            occupants=occupants.get(card.uuid, card.occupants),
        )
        for card in published.cards
    )
    return published._replace(cards=tuple(cards))


def inventory(
    assessment: Assessment, config: Config, published: Inventory | None = None
) -> Inventory:
    """Builds an inventory with a card for each device, and for each advertised GPU that is gone."""
    snapshot = assessment.snapshot
    upcoming = snapshot.configured or ()
    live = snapshot.engine.resources if snapshot.engine else upcoming
    present = devices(snapshot.reading)
    ids = [device.id for device in present]
    kinds = offer.kinds_by_gpu(live, ids)
    absent = _absent([uuid for uuid in kinds if uuid not in ids], snapshot, config)
    # A restart may apply the upcoming list before anyone writes the inventory again.
    slots = Counter(offer.gpus_in(live, ids)) | Counter(offer.gpus_in(upcoming, ids))
    shares = counts.shares(snapshot, config, published)
    faulty = {*_faulty(snapshot, config), *(device.id for device in absent)}
    unclaimed = _unclaimed_uses(assessment, config)
    busy = {use.gpu for use in unclaimed}
    occupants = _occupants(unclaimed, config)

    def card(device: Device) -> Card:
        plain = _described(device)._replace(
            slots=slots[device.id],
            faulty=faulty.issuperset(gpu.uuid for gpu in device.gpus),
            busy=device.id in busy,
            occupants=occupants.get(device.id, ()),
        )
        if device.is_excluded(config.gpus):
            return plain
        if device.is_leased(config.gpus):
            return plain._replace(lease="after-restart" if plain.slots else "yes")
        share = shares.get(device.id, counts.Share())
        # A task from before a switch to counts still names a GPU, and may need another.
        variable = share.variables[0] if share.variables else ""
        if device.id in kinds:
            variable = assignment.variable_for(kinds[device.id])
        return plain._replace(
            substitute_for=variable,
            counted_as=share.variables,
            slots=max(plain.slots, share.slots),
        )

    everything = (*present, *absent)
    return Inventory(
        assignment.variable_for(snapshot.kind),
        config.gate.placement,
        tuple(map(card, everything)),
        topology.scores(tuple(device.gpus[0] for device in everything)),
        counts.counted_variables(snapshot, config, published),
        str(config.paths.state),
        config.gate.wait,
    )


def _absent(unlisted: list[str], snapshot: Snapshot, config: Config) -> list[Device]:
    """Returns the devices that are known to be gone, though Swarm goes on handing them out."""
    if not (snapshot.gpus_complete or snapshot.lost):
        return []
    # Otherwise an unlisted MIG name may be the old-style one of an instance that is there.
    are_wiped = wiped_instances(snapshot, config) is not None
    return [
        Device(uuid, (Gpu(uuid, -1, None, ""),))
        for uuid in unlisted
        if assignment.names_gpu(uuid) or (are_wiped and assignment.names_mig_device(uuid))
    ]


def _faulty(snapshot: Snapshot, config: Config) -> set[str]:
    """Returns the GPUs that the gate must give to nobody.

    A lease still gets a GPU that awaits its fabric or licence at boot. Docker restarts a container
    that fails, but never one that the gate has refused.
    """
    leased = (gpu for d in devices(snapshot.reading) if d.is_leased(config.gpus) for gpu in d.gpus)
    spared = (g for g in leased if condition.is_settling(g, snapshot) and not is_down(g, snapshot))
    return set(faulty_gpus(snapshot)).difference(gpu.uuid for gpu in spared)


def _unclaimed_uses(assessment: Assessment, config: Config) -> list[GpuUse]:
    """Returns the processes on a GPU that is not their container's.

    A container whose assignment is unknown is left out, as that proves nothing.
    """
    workloads = assessment.workloads
    claimed = {(w.container.id, gpu) for w in workloads for gpu in w.assigned or ()}
    unknown = {w.container.id for w in workloads if w.assigned is None}
    return [
        use
        for use in accountable_uses(assessment.snapshot, workloads, config.verify)
        if (use.container, use.gpu) not in claimed and use.container not in unknown
    ]


def _occupants(uses: list[GpuUse], config: Config) -> dict[str, tuple[tuple[int, str], ...]]:
    if config.verify.unreserved == "allow":
        return {}
    by_gpu: dict[str, list[tuple[int, str]]] = {}
    for use in uses:
        by_gpu.setdefault(use.gpu, []).append((use.pid, printable(use.process)))
    return {gpu: tuple(sorted(found)[:_MAX_OCCUPANTS]) for gpu, found in by_gpu.items()}


def _described(device: Device) -> Card:
    gpu = device.gpus[0]
    card = Card(device.id, gpu.index, gpu.minor, gpu.memory_bytes)
    if gpu.mig is None:
        # The size of an instance that is gone is unknown, so nothing may stand in for it.
        return card._replace(profile=gpu.uuid) if assignment.names_mig_device(gpu.uuid) else card
    # Only the name tells the compute share. An instance without one is like no other.
    profile = gpu.name if " MIG " in gpu.name else gpu.uuid
    return card._replace(
        profile=profile, mig_index=gpu.mig.index, caps=gpu.mig.caps, board=gpu.board
    )
