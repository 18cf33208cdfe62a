"""What `node-generic-resources` should hold."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent.allocation import assignment
from agent.allocation.placement import adjacent_order
from agent.config import Gpus
from agent.errors import AgentError
from agent.model import Gpu, Launch, NvmlReading
from agent.phrases import listing
from agent.rules import topology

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
    return launch.flags.get(FLAG) or in_file(settings, launch.config_file)


def ignored_in_file(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Entries under the singular key. dockerd skips them, but they show which kind was meant."""
    entries = settings.get(FLAG)
    return tuple(map(str, entries)) if isinstance(entries, list) else ()


def gpu_kind(*lists: Iterable[str]) -> str | None:
    """The kind that the first list with any GPUs uses for them."""
    for resources in lists:
        pairs = _pairs(resources)
        named = Counter(kind for kind, value in pairs if assignment.names_device(value))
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
    return [uuid for _, value in _pairs(resources) if (uuid := assignment.expand(value, uuids))]


def kinds_by_gpu(resources: Iterable[str], uuids: Sequence[str]) -> dict[str, str]:
    """Also for a full UUID that is not among `uuids`."""
    named = (
        (assignment.expand(value, uuids) or assignment.canonical(assignment.gpu_of(value)), kind)
        for kind, value in _pairs(resources)
    )
    return {uuid: kind for uuid, kind in named if assignment.is_full_uuid(uuid)}


def difference(before: Iterable[str], after: Iterable[str], kind: str) -> str:
    """How the GPU entries differ, order aside. Empty if they do not."""
    old, new = Counter(gpu_entries(before, kind)), Counter(gpu_entries(after, kind))
    changes = (("adds", new - old), ("drops", old - new))
    return "; ".join(f"{verb} {listing(entries, most=4)}" for verb, entries in changes if entries)


def wanted(current: Sequence[str], kind: str, reading: NvmlReading, gpus: Gpus) -> Advertisement:
    """Other kinds stay as they are, and so does the order of everything that stays."""
    offered, notes = _offered(current, kind, reading.gpus, gpus)
    present = [gpu.uuid for gpu in reading.gpus]
    missing = dict.fromkeys(_values(offered, gpus.replicas))
    resources = []
    end_of_kind = None
    for entry, (entry_kind, value) in zip(current, _pairs(current), strict=True):
        if entry_kind != kind:
            resources.append(entry)
            continue
        uuid = assignment.expand(value, present) or ""
        spelt_out = uuid + value.removeprefix(assignment.gpu_of(value))
        if not reading.complete or assignment.names_mig_device(value):
            if assignment.is_count(value):  # a name beside a count stops dockerd
                return Advertisement(tuple(current), notes)
            resources.append(entry)
            missing = {other: None for other in missing if assignment.gpu_of(other) != uuid}
        elif spelt_out in missing:
            resources.append(f"{kind}={spelt_out}")
            del missing[spelt_out]
        end_of_kind = len(resources)
    at = len(resources) if end_of_kind is None else end_of_kind
    resources[at:at] = [f"{kind}={value}" for value in missing]
    return Advertisement(tuple(resources), notes)


def _values(offered: tuple[Gpu, ...], replicas: int) -> list[str]:
    """Swarm takes the first N free, so linked GPUs stand together and replicas apart."""
    uuids = [offered[at].uuid for at in adjacent_order(topology.scores(offered))]
    if replicas == 1:
        return uuids
    return [assignment.replica_value(uuid, number) for number in range(replicas) for uuid in uuids]


def _offered(
    current: Sequence[str], kind: str, found: Sequence[Gpu], gpus: Gpus
) -> tuple[tuple[Gpu, ...], tuple[str, ...]]:
    """The GPUs that Swarm should get under this kind, and why any are left out unasked."""
    present = [gpu.uuid for gpu in found]
    other_kinds = {
        assignment.expand(value, present): k for k, value in _pairs(current) if k != kind
    }
    offered, notes = [], []
    for gpu in found:
        if gpu.uuid in other_kinds:
            notes.append(
                f"GPU {gpu.index} stays under the kind {other_kinds[gpu.uuid]}, as two kinds "
                f"would book it twice. Remove that entry to move it to {kind}."
            )
        elif gpu.uuid in gpus.exclude or gpus.leases(gpu.uuid):
            continue
        elif gpu.mig_enabled:
            notes.append(f"GPU {gpu.index} is in MIG mode, so it is not advertised as a whole.")
        else:
            offered.append(gpu)
    return tuple(offered), tuple(notes)


def _pairs(resources: Iterable[str]) -> list[tuple[str, str]]:
    parts = (entry.partition("=") for entry in resources)
    return [(kind.strip(), value.strip()) for kind, _, value in parts]
