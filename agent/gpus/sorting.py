"""Sorts a node's devices into kinds: by the config's rules, and by how they are listed now."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from agent.allocation import assignment
from agent.config.schema import Config
from agent.gpus import hand_kinds, kinds
from agent.gpus.devices import Device, devices
from agent.model.phrases import listing, name_gpus
from agent.model.snapshot import NvmlReading

# Says no more than "a GPU", unlike GPU_MEMORY, AMD-GPU or H100.
GENERIC_KIND = re.compile(r"(nvidia(\.com)?[-_./]?)?gpus?|nvidia", re.IGNORECASE)
_NEARLY = 0.9  # a card has 92 to 100% of as many GiB as its name has GB


class Sorting:
    """`pairs` are the kinds and values that are advertised, and `kind` is the node's default."""

    def __init__(
        self,
        pairs: Sequence[tuple[str, str]],
        kind: str,
        reading: NvmlReading,
        config: Config,
        offered: Sequence[str],
    ) -> None:
        self._offered = offered
        self.default_kind, self._reading, self._config = kind, reading, config
        self._present = {device.id: device for device in devices(reading)}
        self.listed = hand_kinds.by_kind(pairs, self._present)
        self._ruled = {*config.gpus.kinds, config.mig.resource_kind} - {kind}
        self._unruled = {k: each for k, each in self.listed.items() if k not in self._ruled}
        mig_kind = config.mig.resource_kind or kind
        self.own_kinds = tuple(dict.fromkeys((kind, mig_kind, *config.gpus.kinds)))

    def members(self, kind: str) -> list[str]:
        return [device for device, found in self._kinds_by_device.items() if kind in found]

    @property
    def has_hand_kinds(self) -> bool:
        return bool(self._hand_kinds)

    @property
    def _hand_kinds(self) -> list[str]:
        return [kind for kind in self.listed if kind not in self.own_kinds and self.members(kind)]

    @cached_property
    def _kinds_by_device(self) -> dict[str, list[str]]:
        # An incomplete reading drops nothing, so what is there must not be added a second time.
        movable = (d for d in self._offered if self._reading.complete or not self._listing(d))
        return {device: self._kinds_for(device) for device in movable}

    def _kinds_for(self, device_id: str) -> list[str]:
        """Empty if that would be a guess, and several only where a person has listed it so."""
        gpu = self._present[device_id].gpus[0]
        if ruled := kinds.kind_by_rule(gpu, self._config):
            return [ruled]
        own = kinds.kind_of(gpu, self.default_kind, self._config)
        now = self._listing(device_id)
        if by_hand := [kind for kind in now if kind not in self.own_kinds]:
            return by_hand if len(by_hand) == len(now) else [own, *by_hand]
        if own in now or own != self.default_kind:
            return [own]
        joined = hand_kinds.kind_to_join(gpu, self._unruled, own, self._catch_all)
        return [joined] if joined else []

    def _listing(self, device_id: str) -> list[str]:
        """The kinds that list it now."""
        device = self._present[device_id]
        return [kind for kind, each in self.listed.items() if device in each.devices]

    def is_by_hand(self, kind: str) -> bool:
        """Whether only the list itself tells what this kind is for."""
        return kind in self._unruled and kind != self._catch_all

    @cached_property
    def _catch_all(self) -> str | None:
        """The default kind, unless it is merely the largest of those that a person made."""
        kind = self.default_kind
        if self._config.resource_kind or GENERIC_KIND.fullmatch(kind) or kind not in self._unruled:
            return kind
        members = self._unruled[kind].devices
        is_for_a_model = any(hand_kinds.is_named_for(kind, d.gpus[0]) for d in members)
        others = [each for other, each in self._unruled.items() if other != kind]
        is_one_of_several = any(not _is_for_instances(each) for each in others)
        if is_for_a_model or is_one_of_several:
            return next(filter(GENERIC_KIND.fullmatch, self._unruled), None)
        return kind

    def notes(self) -> Iterator[str]:
        for kind in self._hand_kinds if self._config.resource_kind else ():
            yield (
                f"The kind {kind} keeps {name_gpus(self.members(kind), self._reading.gpus)}, as "
                "two kinds would book a GPU twice. A rule in gpus.kinds would move it."
            )
        for device in self._offered:
            yield from self._near_misses(self._present[device])

    def undecided(self) -> Iterator[str]:
        if unsorted := [device for device, found in self._kinds_by_device.items() if not found]:
            models = listing(dict.fromkeys(self._present[each].gpus[0].name for each in unsorted))
            yield (
                f"Swarm is not offered {name_gpus(unsorted, self._reading.gpus)} ({models}), as "
                f"the kinds listed by hand ({listing(self._unruled)}) leave its kind ambiguous. "
                f"Add a rule to gpus.kinds, or an entry such as KIND={unsorted[0]}."
            )

    def _near_misses(self, device: Device) -> Iterator[str]:
        gpu = device.gpus[0]
        for kind, rule in self._config.gpus.kinds.items():
            if kinds.matches(gpu, rule):
                return
            if not (rule.min_memory and gpu.memory_bytes):
                continue
            if kinds.matches(
                gpu, rule.model_copy(update={"min_memory": rule.min_memory * _NEARLY})
            ):
                yield (
                    f"GPU {gpu.number} has {gpu.memory_bytes / 2**30:.1f}GiB, just short of the "
                    f"min_memory of {kind}. To include it, write {gpu.memory_bytes // 10**9}GB "
                    "or less."
                )


def _is_for_instances(listed: hand_kinds.Listed) -> bool:
    values = (*(device.id for device in listed.devices), *listed.stale)
    return all(map(assignment.names_mig_device, values))
