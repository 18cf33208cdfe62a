"""Works out which devices stand behind each count that dockerd advertises; a count names none."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from agent.allocation import assignment
from agent.allocation.formats import Inventory
from agent.config.schema import Config
from agent.gpus import offer
from agent.gpus.devices import devices
from agent.gpus.kinds import kind_of
from agent.model.snapshot import Snapshot


class Share(NamedTuple):
    """Holds a device's part in the counts: the variables that count it, and how many times."""

    variables: tuple[str, ...] = ()  # two, while a change of its kind awaits a restart
    slots: int = 0


def counted_variables(
    snapshot: Snapshot, config: Config, published: Inventory | None
) -> tuple[str, ...]:
    """Returns Swarm's variables that hold a number of GPUs, now or from dockerd's next start.

    A count stays the gate's for as long as dockerd advertises it, whatever the config says by then.
    """
    ours = {*snapshot.counted, *(published.counted if published else ())}
    if config.advertise.values == "count":
        kinds = (snapshot.kind, config.mig.resource_kind or snapshot.kind, *config.gpus.kinds)
        ours.update(map(assignment.variable_for, kinds))
    live, upcoming = _lists(snapshot)
    return tuple(sorted({*_amounts(live, ours), *_amounts(upcoming, ours)}))


def shares(snapshot: Snapshot, config: Config, published: Inventory | None) -> dict[str, Share]:
    """Returns the share of each device that the gate may pick for a count, by device id."""
    counted = counted_variables(snapshot, config, published)
    live, upcoming = _lists(snapshot)
    now = _members(live, upcoming, counted, snapshot, config)
    later = _members(upcoming, live, counted, snapshot, config)
    replicas, sizes = config.gpus.replicas, Counter(now.values())
    found = {device: Share((variable,), replicas) for device, variable in now.items()}
    # Where the config has moved on, Swarm still counts what it was told, and so must the gate.
    outdated = {v for v, amount in _amounts(live, counted).items() if amount != sizes[v] * replicas}
    for card in published.cards if published else ():
        if earlier := tuple(v for v in card.counted_as if v in outdated):
            found[card.uuid] = Share(earlier, card.slots)
    for device, variable in later.items():
        share = found.get(device, Share((), replicas))
        found[device] = share._replace(variables=tuple(dict.fromkeys((*share.variables, variable))))
    return found


def live_kinds(snapshot: Snapshot, config: Config) -> dict[str, str]:
    """Returns, by device id, the kind under which the running dockerd counts each device."""
    live, upcoming = _lists(snapshot)
    kinds = {assignment.variable_for(kind): kind for kind, _ in map(offer.split_entry, live)}
    members = _members(live, upcoming, counted_variables(snapshot, config, None), snapshot, config)
    return {device: kinds[variable] for device, variable in members.items()}


def _lists(snapshot: Snapshot) -> tuple[Sequence[str], Sequence[str]]:
    upcoming = snapshot.configured or ()
    return snapshot.engine.resources if snapshot.engine else upcoming, upcoming


def _amounts(resources: Sequence[str], variables: Collection[str]) -> dict[str, int]:
    return {
        assignment.variable_for(kind): int(value)
        for kind, value in map(offer.split_entry, resources)
        if value.isascii() and value.isdigit() and assignment.variable_for(kind) in variables
    }


def _members(
    resources: Sequence[str],
    other_list: Sequence[str],
    counted: Collection[str],
    snapshot: Snapshot,
    config: Config,
) -> Mapping[str, str]:
    """Returns the variable of each device that one list counts. The other may tell its kind."""
    present = devices(snapshot.reading)
    ids = [device.id for device in present]
    amounts = _amounts(resources, counted)
    named, told = offer.kinds_by_gpu(resources, ids), offer.kinds_by_gpu(other_list, ids)
    members: dict[str, str] = {}
    for device in present:
        if device.id in named or device.is_excluded(config.gpus) or device.is_leased(config.gpus):
            continue
        by_config = kind_of(device.gpus[0], snapshot.kind, config)
        for variable in map(assignment.variable_for, (by_config, told.get(device.id, by_config))):
            if variable in amounts:
                members.setdefault(device.id, variable)
    return members
