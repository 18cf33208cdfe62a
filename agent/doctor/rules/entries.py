"""Decides which entries of a resource list are meant as GPUs, and what each of them names."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from agent.allocation import assignment
from agent.gpus import offer
from agent.gpus.devices import devices, named_by
from agent.model.places import FileLocation
from agent.model.snapshot import Snapshot
from agent.setup.options import OptionValue

EntryForm = Literal["right", "count", "ungated-count", "short", "stale", "replica", "unknown"]

# Such as NVIDIA-A100 or GPU0, but not GPU_MEMORY or AMD-GPU.
_LIKELY_KIND = re.compile(r"(?!.*(mem|ram|[gm]i?b\b|slot|share|core|amd|intel)).*(nvidia|gpu|cuda)")
_SHORTEST_BARE_UUID = 6


class ResourceEntry(NamedTuple):
    """Holds one `KIND=value` entry that is meant as a GPU, and how right its value is."""

    kind: str
    value: str
    form: EntryForm
    device: str | None  # the one on this node that it means
    place: FileLocation

    @property
    def text(self) -> str:
        """Returns the entry as dockerd's list spells it, `KIND=value`."""
        return f"{self.kind}={self.value}"


class EntryReader:
    """Picks the GPU entries out of resource lists, and traces each to a device of this node."""

    def __init__(
        self,
        snapshot: Snapshot,
        everything: Sequence[OptionValue],
        gated: bool,
        counted: Collection[str],
        has_wiped_instances: bool = False,
    ) -> None:
        """Learns from `everything` which kinds are GPUs.

        `counted` are the variables of the kinds whose counts are the gate's.
        """
        self._snapshot, self._gated, self._counted = snapshot, gated, counted
        self._ids = [device.id for device in devices(snapshot.reading)]
        self._uuids = [gpu.uuid for gpu in snapshot.gpus if not gpu.mig_enabled]
        # A reboot takes MIG instances away, and whatever makes them may not have run yet.
        is_down = snapshot.dockerd is not None and snapshot.dockerd.stopped
        may_be_early = is_down and any(gpu.mig_enabled for gpu in snapshot.gpus)
        self.awaits_instances = has_wiped_instances or may_be_early
        pairs = [offer.split_entry(value.text) for value in everything if "=" in value.text]
        self._kinds = {kind for kind, value in pairs if self._is_surely_gpu(kind, value)}
        if not self._kinds:
            self._kinds = {kind for kind, _ in pairs if _LIKELY_KIND.match(kind.lower())}

    def read(self, values: Iterable[OptionValue]) -> list[ResourceEntry]:
        """Returns the entries that are meant as GPUs. Others, such as VRAM=320, are left out."""
        pairs = ((*offer.split_entry(text), place) for text, place in values if "=" in text)
        return [
            ResourceEntry(kind, value, *self._trace(kind, value), place)
            for kind, value, place in pairs
            if kind in self._kinds or self._is_surely_gpu(kind, value)
        ]

    def read_texts(self, texts: Iterable[str]) -> list[ResourceEntry]:
        """Does as `read` does, for entries that have no location in a file."""
        return self.read(OptionValue(text, FileLocation("")) for text in texts)

    def identity(self, entry: ResourceEntry) -> str:
        """Returns the entry's value as it should be spelt. Replicas of one GPU differ in it."""
        name = assignment.gpu_of(entry.value)
        whole = assignment.expand(name, self._uuids) or assignment.canonical(name)
        return whole + entry.value.removeprefix(name)

    def _is_surely_gpu(self, kind: str, value: str) -> bool:
        toolkit = self._snapshot.toolkit
        return bool(
            kind == self._snapshot.kind
            or assignment.variable_for(kind) in (toolkit.swarm_resource if toolkit else ())
            or assignment.variable_for(kind) in self._counted
            or assignment.names_device(value)
            or offer.gpu_kind([f"{kind}={value}"])
            or (
                len(value) >= _SHORTEST_BARE_UUID and assignment.expand(f"GPU-{value}", self._uuids)
            )
        )

    def _trace(self, kind: str, value: str) -> tuple[EntryForm, str | None]:
        if assignment.is_count(value):
            if assignment.variable_for(kind) not in self._counted:
                return "count", None
            return "right" if self._gated else "ungated-count", None
        uuid = assignment.expand(value, {*self._uuids, *self._ids})
        if uuid is None:
            is_awaited = self.awaits_instances and assignment.names_mig_device(value)
            return "stale" if self._snapshot.gpus_complete and not is_awaited else "unknown", None
        device = named_by(value, self._ids)
        if assignment.is_replica(value) and not self._gated:
            return "replica", device
        is_whole = assignment.canonical(assignment.gpu_of(value)) == uuid
        return "right" if is_whole else "short", device


def variables(entries: Iterable[ResourceEntry]) -> list[str]:
    """Returns the environment variables that Swarm sets for these entries' kinds, each once."""
    return list(dict.fromkeys(assignment.variable_for(entry.kind) for entry in entries))
