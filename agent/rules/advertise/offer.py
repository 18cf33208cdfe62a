"""What `node-generic-resources` should hold."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent.allocation import assignment
from agent.allocation.placement import adjacent_order
from agent.config import Config
from agent.errors import AgentError
from agent.model.seen import NvmlReading
from agent.model.setup import Launch
from agent.phrases import listing, name_gpus
from agent.rules.advertise.devices import Device, devices, named_by
from agent.rules.verify import topology

KEY = "node-generic-resources"
FLAG = "node-generic-resource"

# Tells a count of GPUs from counts such as GPU_MEMORY, VRAM or AMD-GPU.
_GPU_KIND = re.compile(r"(nvidia(\.com)?[-_./]?)?gpus?|nvidia", re.IGNORECASE)


@dataclass(frozen=True)
class Advertisement:
    resources: tuple[str, ...]
    notes: tuple[str, ...] = ()


def in_file(settings: Mapping[str, Any], path: str) -> tuple[str, ...]:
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
    """What dockerd will advertise after its next start."""
    return launch.next_flags.get(FLAG) or in_file(settings, launch.config_file)


def ignored_in_file(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Entries under the singular key. dockerd skips them, but they show which kind was meant."""
    entries = settings.get(FLAG)
    return tuple(map(str, entries)) if isinstance(entries, list) else ()


def gpu_kind(*lists: Iterable[str]) -> str | None:
    """The kind that the first list with any GPUs uses for them. MIG may have one of its own."""
    for resources in lists:
        pairs = _pairs(resources)
        named = Counter(kind for kind, value in pairs if assignment.names_gpu(value))
        likely = [*dict(named.most_common()), *(k for k, _ in pairs if _GPU_KIND.fullmatch(k))]
        if likely:
            return likely[0]
    return None


def gpu_entries(resources: Iterable[str], kind: str) -> list[str]:
    return [
        f"{k}={value}"
        for k, value in _pairs(resources)
        if k == kind or assignment.names_device(value)
    ]


def gpus_in(resources: Iterable[str], uuids: Sequence[str]) -> list[str]:
    """The GPU behind each entry that names one."""
    return [uuid for _, value in _pairs(resources) if (uuid := named_by(value, uuids))]


def kinds_by_gpu(resources: Iterable[str], uuids: Sequence[str]) -> dict[str, str]:
    """Also for a full UUID that is not among `uuids`."""
    kinds = {}
    for kind, value in _pairs(resources):
        uuid = named_by(value, uuids) or assignment.canonical(assignment.gpu_of(value))
        if uuid in uuids or assignment.is_full_uuid(uuid):
            kinds[uuid] = kind
    return kinds


def difference(before: Iterable[str], after: Iterable[str], kind: str) -> str:
    """How the GPU entries differ, order aside. Empty if they do not."""
    old, new = Counter(gpu_entries(before, kind)), Counter(gpu_entries(after, kind))
    changes = (("adds", new - old), ("drops", old - new))
    return "; ".join(f"{verb} {listing(entries, most=4)}" for verb, entries in changes if entries)


def offered(reading: NvmlReading, config: Config) -> tuple[str, ...]:
    """The ids of the devices that Swarm should be offered, without replica numbers.

    Swarm takes the first N free, so linked GPUs stand together.
    """
    free = [device for device in devices(reading) if _is_for_swarm(device, config)]
    whole = [device for device in free if not device.gpus[0].mig]
    order = adjacent_order(topology.scores(tuple(device.gpus[0] for device in whole)))
    return (*(whole[at].id for at in order), *(d.id for d in free if d.gpus[0].mig))


def kind_for(device_id: str, kind: str, config: Config) -> str:
    """The kind that a device belongs under, where `kind` is that of whole GPUs."""
    return (config.mig.resource_kind or kind) if assignment.names_mig_device(device_id) else kind


def wanted(
    current: Sequence[str], kind: str, reading: NvmlReading, config: Config, booting: bool = False
) -> Advertisement:
    """Other kinds stay as they are, and so does the order of everything that stays.

    `booting`: dockerd has yet to start, so it will run with this list until its next restart.
    """
    ids = [device.id for device in devices(reading)]
    ours = dict.fromkeys((kind, config.mig.resource_kind or kind))
    listed = [(k, device) for k, value in _pairs(current) if (device := named_by(value, ids))]
    # A device that is under our kind too stays under both: a service may reserve either.
    ours_already = {device for k, device in listed if k in ours}
    elsewhere = {d: k for k, d in listed if k not in ours and d not in ours_already}
    # An incomplete reading drops nothing, so what is there must not be added a second time.
    taken = elsewhere if reading.complete else {device for _, device in listed}
    free = [device for device in offered(reading, config) if device not in taken]
    # A reboot takes MIG instances away, and whatever makes them may not have run yet.
    awaits_instances = booting and any(gpu.mig_enabled for gpu in reading.gpus)

    def stays(value: str) -> bool:
        is_awaited = assignment.names_mig_device(value) and not named_by(value, ids)
        if assignment.is_count(value) and elsewhere and not free:
            return True  # no UUID is left to take its place, so its kind would go
        return not reading.complete or (awaits_instances and is_awaited)

    resources = tuple(current)
    for each in ours:
        of_kind = [device for device in free if kind_for(device, kind, config) == each]
        resources = _settled(resources, each, _values(of_kind, config.gpus.replicas), ids, stays)
    notes = (*_notes(elsewhere, kind, reading, config), *_twice(resources, reading))
    return Advertisement(resources, notes)


def kinds_of(device: str, resources: Iterable[str], ids: Sequence[str]) -> list[str]:
    """Those under which a device is listed."""
    return list(
        dict.fromkeys(k for k, value in _pairs(resources) if named_by(value, ids) == device)
    )


def _is_for_swarm(device: Device, config: Config) -> bool:
    return not (device.is_excluded(config.gpus) or device.is_leased(config.gpus))


def _values(ids: Sequence[str], replicas: int) -> list[str]:
    """A device's replicas stand apart, so that tasks spread."""
    if replicas == 1:
        return list(ids)
    return [assignment.replica_value(each, number) for number in range(replicas) for each in ids]


def _settled(
    current: tuple[str, ...],
    kind: str,
    values: Sequence[str],
    ids: Sequence[str],
    stays: Callable[[str], bool],
) -> tuple[str, ...]:
    """The list with `values` under this kind, besides those of its entries that stay."""
    missing = dict.fromkeys(values)
    resources = []
    end_of_kind = None
    for entry, (entry_kind, value) in zip(current, _pairs(current), strict=True):
        if entry_kind != kind:
            resources.append(entry)
            continue
        spelt_out = (named_by(value, ids) or "") + value.removeprefix(assignment.gpu_of(value))
        if stays(value):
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


def _notes(
    elsewhere: Mapping[str, str], kind: str, reading: NvmlReading, config: Config
) -> Iterator[str]:
    """Why any GPU is left out unasked."""
    moves: dict[tuple[str, str], list[str]] = {}
    for device, other in elsewhere.items():
        moves.setdefault((other, kind_for(device, kind, config)), []).append(device)
    for (other, own), ids in moves.items():
        yield (
            f"The kind {other} keeps {name_gpus(ids, reading.gpus)}, as two kinds would book a "
            f"GPU twice. Remove an entry there to move it to {own}."
        )
    for gpu in reading.gpus:
        if gpu.mig_enabled and gpu.uuid not in config.gpus.exclude:
            yield f"GPU {gpu.index} is in MIG mode and has no instances, so it can run nothing."
    if reading.wsl and len(reading.gpus) > 1 and not offered(reading, config):
        yield "WSL cannot tell GPUs apart, so to exclude or lease one keeps all from Swarm."


def _twice(resources: Sequence[str], reading: NvmlReading) -> Iterator[str]:
    ids = [device.id for device in devices(reading)]
    listed = {(k, device) for k, value in _pairs(resources) if (device := named_by(value, ids))}
    if twice := [device for device, kinds in Counter(d for _, d in listed).items() if kinds > 1]:
        yield (
            f"More than one kind lists {name_gpus(twice, reading.gpus)}, so Swarm can book it "
            "twice (duplicate-uuid). Each kind stays, as a service may reserve it."
        )


def split_entry(entry: str) -> tuple[str, str]:
    """Its kind and its value."""
    kind, _, value = entry.partition("=")
    return kind.strip(), value.strip()


def _pairs(resources: Iterable[str]) -> list[tuple[str, str]]:
    return list(map(split_entry, resources))
