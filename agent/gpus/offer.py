"""Works out what dockerd's `node-generic-resources` should hold, and reads such lists."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent.allocation import assignment
from agent.allocation.placement import adjacent_order
from agent.config.schema import Config
from agent.gpus import topology, wiped
from agent.gpus.devices import Device, devices, is_kept_back, named_by
from agent.gpus.kinds import GENERIC_KIND, Chooser, Sorting
from agent.model.phrases import listing, name_gpus
from agent.model.setup import Launch
from agent.model.snapshot import Gpu, NvmlReading
from agent.util.errors import AgentError

KEY = "node-generic-resources"
FLAG = "node-generic-resource"

_NO_COUNTS_BY_HAND = (
    "The GPUs stay advertised by UUID, as a count would not tell which are under the kinds listed "
    "by hand. Give each kind a rule in gpus.kinds."
)


@dataclass(frozen=True)
class Advertisement:
    """Holds the `KIND=value` entries that dockerd should advertise, and remarks on them."""

    resources: tuple[str, ...]
    notes: tuple[str, ...] = ()
    undecided: tuple[str, ...] = ()  # what is still wrong, as only a person can settle it


def in_file(settings: Mapping[str, Any], path: str) -> tuple[str, ...]:
    """Returns the entries in daemon.json. Raises AgentError unless they are a list of strings."""
    entries = settings.get(KEY)
    if entries is None:
        return ()
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        raise AgentError(
            f"{KEY} in {path} is not a list of strings, so dockerd will not start.",
            'Write it as ["KIND=value", ...], or remove it.',
        )
    return tuple(entries)


def configured(launch: Launch, settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns what dockerd will advertise after its next start."""
    return launch.next_flags.get(FLAG) or in_file(settings, launch.config_file)


def ignored_in_file(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the entries under the singular key.

    dockerd skips them, but they show which kind was meant.
    """
    entries = settings.get(FLAG)
    return tuple(map(str, entries)) if isinstance(entries, list) else ()


def gpu_kind(*lists: Iterable[str]) -> str | None:
    """Returns the kind that the first list with any GPUs uses for them.

    MIG instances may have a kind of their own.
    """
    for resources in lists:
        pairs = _pairs(resources)
        named = Counter(kind for kind, value in pairs if assignment.names_gpu(value))
        likely = [*dict(named.most_common()), *(k for k, _ in pairs if GENERIC_KIND.fullmatch(k))]
        if likely:
            return likely[0]
    return None


def gpu_entries(resources: Iterable[str], kind: str, counted: Collection[str] = ()) -> list[str]:
    """Returns the entries that stand for GPUs, leaving out other generic resources.

    `counted` are the variables of the kinds whose counts are the gate's, here as below.
    """
    return [
        f"{k}={value}"
        for k, value in _pairs(resources)
        if k == kind or assignment.names_device(value) or assignment.variable_for(k) in counted
    ]


def counts_in(resources: Iterable[str], counted: Collection[str]) -> list[str]:
    """Returns the entries that are counts of the gate's."""
    return [
        f"{kind}={value}"
        for kind, value in _pairs(resources)
        if assignment.is_count(value) and assignment.variable_for(kind) in counted
    ]


def gpus_in(resources: Iterable[str], uuids: Sequence[str]) -> list[str]:
    """Returns the GPU behind each entry that names one."""
    return [uuid for _, value in _pairs(resources) if (uuid := named_by(value, uuids))]


def kinds_by_gpu(resources: Iterable[str], uuids: Sequence[str]) -> dict[str, str]:
    """Returns the kind of each listed GPU by its UUID, even a full one that is not in `uuids`."""
    found = {}
    for kind, value in _pairs(resources):
        uuid = named_by(value, uuids) or assignment.canonical(assignment.gpu_of(value))
        if uuid in uuids or assignment.is_full_uuid(uuid):
            found[uuid] = kind
    return found


def difference(
    before: Iterable[str], after: Iterable[str], kind: str, counted: Collection[str] = ()
) -> str:
    """Says how the GPU entries differ, order aside. The text is empty if they do not."""
    old, new = (Counter(gpu_entries(each, kind, counted)) for each in (before, after))
    changes = (("adds", new - old), ("drops", old - new))
    return "; ".join(f"{verb} {listing(entries, most=4)}" for verb, entries in changes if entries)


def offered(reading: NvmlReading, config: Config) -> tuple[str, ...]:
    """Returns the ids of the devices that Swarm should be offered, without replica numbers.

    Swarm takes the first N free, so linked GPUs stand together.
    """
    free = [device for device in devices(reading) if _is_for_swarm(device, config)]
    whole = [device for device in free if not device.gpus[0].mig]
    order = adjacent_order(topology.scores(tuple(device.gpus[0] for device in whole)))
    return (*(whole[at].id for at in order), *(d.id for d in free if d.gpus[0].mig))


def wanted(
    current: Sequence[str],
    kind: str,
    reading: NvmlReading,
    config: Config,
    booting: bool = False,
    *,
    silent: Sequence[Gpu] = (),
    counted: Collection[str] = (),
    keeps_wiped: bool = True,
) -> Advertisement:
    """Returns what dockerd should advertise in place of `current`.

    Entries that are not GPUs stay as they are, and so does the order of everything that stays.
    `booting` means that dockerd has yet to start, so it will run with this list until its next
    restart. `silent` are the GPUs that do not answer, but are remembered. With `keeps_wiped`, MIG
    instances that were wiped stay listed, so that making them again needs no restart.
    """
    known = replace(reading, gpus=(*reading.gpus, *silent))
    resources = tuple(
        entry for entry in current if not is_kept_back(split_entry(entry)[1], known, config.gpus)
    )
    gone = wiped.instances(_pairs(current), kind, reading, config, counted) if keeps_wiped else None
    about_gone = (f"{gone.message} {gone.fix}",) if gone else ()
    if gone and gone.has_left_mig_mode:  # a job on the whole GPU would keep it from being split
        return Advertisement(resources, undecided=about_gone)

    free, ids = offered(reading, config), [device.id for device in devices(reading)]
    sorting = Sorting(_pairs(current), kind, reading, config, free)
    undecided = list(sorting.undecided())
    as_counts = config.advertise.values == "count" and config.gate.enabled is not False
    if as_counts and (undecided or sorting.has_hand_kinds):
        as_counts = False
        undecided.append(_NO_COUNTS_BY_HAND)
    chooser = Chooser(sorting, reading, silent, config, booting or bool(gone), as_counts)
    counted_kinds = dict(_pairs(counts_in(current, counted)))
    every_kind = dict.fromkeys((*sorting.own_kinds, *counted_kinds, *sorting.listed))

    for each in every_kind:
        now = [value for listed_kind, value in _pairs(resources) if listed_kind == each]
        values = chooser.values(each, now, sorting.members(each), each in counted_kinds)
        resources = _settled(resources, each, values.fresh, ids, values.kept)
        undecided.append(values.undecided)
    notes = (
        *sorting.notes(),
        *_emptied(current, resources, every_kind),
        *(() if gone else _notes(reading, config)),
        *_twice(resources, reading),
    )
    return Advertisement(resources, notes, (*filter(None, undecided), *about_gone))


def kinds_of(device: str, resources: Iterable[str], ids: Sequence[str]) -> list[str]:
    """Returns the kinds under which a device is listed."""
    return list(
        dict.fromkeys(k for k, value in _pairs(resources) if named_by(value, ids) == device)
    )


def _is_for_swarm(device: Device, config: Config) -> bool:
    return not (device.is_excluded(config.gpus) or device.is_leased(config.gpus))


def _emptied(before: Sequence[str], after: Sequence[str], ours: Collection[str]) -> Iterator[str]:
    left = {kind for kind, _ in _pairs(after)}
    if gone := [kind for kind in dict(_pairs(before)) if kind in ours and kind not in left]:
        yield f"No GPU is left under {listing(gone)}: a service that reserves it cannot run here."


def _settled(
    current: tuple[str, ...],
    kind: str,
    values: Sequence[str],
    ids: Sequence[str],
    kept: Collection[str],
) -> tuple[str, ...]:
    """Returns the list with `values` under this kind, besides those of its own that are `kept`."""
    missing = dict.fromkeys(values)
    resources = []
    end_of_kind = None
    for entry, (entry_kind, value) in zip(current, _pairs(current), strict=True):
        if entry_kind != kind:
            resources.append(entry)
            continue
        spelt_out = (named_by(value, ids) or "") + value.removeprefix(assignment.gpu_of(value))
        if value in kept:
            if assignment.is_count(value):  # a name beside a count stops dockerd
                return current
            resources.append(entry)
        elif spelt_out in missing:
            resources.append(f"{kind}={spelt_out}")
            del missing[spelt_out]
        end_of_kind = len(resources)
    at = len(resources) if end_of_kind is None else end_of_kind
    resources[at:at] = [f"{kind}={value}" for value in missing]
    return tuple(resources)


def _notes(reading: NvmlReading, config: Config) -> Iterator[str]:
    """Yields why any GPU is left out although the config did not ask for that."""
    for gpu in reading.gpus:
        if gpu.mig_enabled and gpu.uuid not in config.gpus.exclude:
            yield f"GPU {gpu.index} is in MIG mode and has no instances, so it can run nothing."
    if reading.wsl and len(reading.gpus) > 1 and not offered(reading, config):
        yield "WSL cannot tell GPUs apart, so to exclude or lease one keeps all from Swarm."


def _twice(resources: Sequence[str], reading: NvmlReading) -> Iterator[str]:
    ids = [device.id for device in devices(reading)]
    listed = {(k, device) for k, value in _pairs(resources) if (device := named_by(value, ids))}
    if twice := [device for device, n in Counter(d for _, d in listed).items() if n > 1]:
        yield (
            f"More than one kind lists {name_gpus(twice, reading.gpus)}, so Swarm can book it "
            "twice (duplicate-uuid). Each kind stays, as a service may reserve it."
        )


def split_entry(entry: str) -> tuple[str, str]:
    """Splits a `KIND=value` entry into its kind and its value."""
    kind, _, value = entry.partition("=")
    return kind.strip(), value.strip()


def _pairs(resources: Iterable[str]) -> list[tuple[str, str]]:
    return list(map(split_entry, resources))
