"""Sorts a node's devices into resource kinds, and gives the values that each kind lists."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from agent.allocation import assignment
from agent.config.schema import Config, KindRule
from agent.gpus.devices import Device, devices, named_by
from agent.model.phrases import listing, name_gpus
from agent.model.snapshot import Gpu, NvmlReading

_BRAND = re.compile(r"^((nvidia|tesla|geforce) )+")
# Says no more than "a GPU", unlike GPU_MEMORY, AMD-GPU or H100.
GENERIC_KIND = re.compile(r"(nvidia(\.com)?[-_./]?)?gpus?|nvidia", re.IGNORECASE)
_NEARLY = 0.9  # a card has 92 to 100% of as many GiB as its name has GB


def kind_of(gpu: Gpu, default_kind: str, config: Config) -> str:
    """Returns a GPU's kind by the config: its rule's, else the one for MIG, else the default."""
    return kind_by_rule(gpu, config) or (gpu.mig and config.mig.resource_kind) or default_kind


def kind_by_rule(gpu: Gpu, config: Config) -> str | None:
    """Returns the kind of the first rule in `gpus.kinds` that matches, if any does."""
    return next((kind for kind, rule in config.gpus.kinds.items() if matches(gpu, rule)), None)


def matches(gpu: Gpu, rule: KindRule) -> bool:
    """Tells whether a GPU meets every condition of a rule.

    Whoever names a model expects a whole GPU, unless they say how much of one will do.
    """
    if gpu.mig and rule.mig_profile is None and rule.min_memory is None:
        return False
    if rule.model is not None and not is_model(model_of(gpu), rule.model):
        return False
    if rule.mig_profile is not None and not _has_profile(gpu, rule.mig_profile):
        return False
    if rule.min_memory is None:
        return True
    return gpu.memory_bytes is not None and gpu.memory_bytes >= rule.min_memory


def model_of(gpu: Gpu) -> str:
    """Returns a GPU's model name, which for a MIG instance is that of its card."""
    return gpu.name.partition(" MIG ")[0]


def is_model(name: str, pattern: str) -> bool:
    """Tells whether a model name matches a pattern, in any case, with or without the brand.

    A pattern that is not a glob matches whole words, so L4 does not match an L40S.
    """
    name, pattern = _plain(name), _plain(pattern)
    if not name:
        return False
    if re.search(r"[*?\[]", pattern):
        return fnmatchcase(name, pattern) or fnmatchcase(_unbranded(name), _unbranded(pattern))
    return f" {_unbranded(pattern)} ".replace("-", " ") in f" {name} ".replace("-", " ")


def _has_profile(gpu: Gpu, pattern: str) -> bool:
    profile = _plain(gpu.name.partition(" MIG ")[2])
    return gpu.mig is not None and fnmatchcase(profile, _plain(pattern).removeprefix("mig "))


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _unbranded(text: str) -> str:
    return _BRAND.sub("", text)


@dataclass
class KindListing:
    """Holds what dockerd's resources list under one kind."""

    devices: list[Device] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)  # values that name no device here


def by_kind(
    pairs: Iterable[tuple[str, str]], present: Mapping[str, Device]
) -> dict[str, KindListing]:
    """Groups advertised kinds and values by kind, leaving out the kinds that name no GPU."""
    found: dict[str, KindListing] = {}
    for kind, value in pairs:
        if device := named_by(value, list(present)):
            found.setdefault(kind, KindListing()).devices.append(present[device])
        elif assignment.names_device(value):
            found.setdefault(kind, KindListing()).stale.append(value)
    return found


def kind_to_join(
    gpu: Gpu, listed: Mapping[str, KindListing], default: str, catch_all: str | None
) -> str | None:
    """Picks the kind for a card that no kind lists, or None where that would be a guess.

    `catch_all` is the kind for a card that is like no other, if the node has such a kind.
    """
    # A card that the default kind lists tells nothing of a second kind that lists it too.
    shared = listed.get(default, KindListing()).devices
    alike = [
        kind
        for kind, each in listed.items()
        if any(_is_like(gpu, d) and (kind == default or d not in shared) for d in each.devices)
    ]
    named = [kind for kind in listed if is_named_for(kind, gpu)]
    # Nothing but its name tells what such a kind was for, so the card may be meant for it.
    emptied = any(not each.devices for kind, each in listed.items() if kind != catch_all)
    candidates = alike or named
    if len(short := [kind for kind in candidates if listed[kind].stale]) == 1:
        return short[0]
    if len(candidates) == 1 and (candidates[0] in named or not emptied):
        return candidates[0]
    return None if candidates or emptied else catch_all


def is_named_for(kind: str, gpu: Gpu) -> bool:
    """Tells whether a kind is named after this GPU's model.

    H100, gpu-h100 and NVIDIA_H100 are all named for an H100, but not for a MIG instance of one.
    """
    model = re.sub(r"(?i)nvidia(\.com)?|gpus?|[-_./]", " ", kind)
    # GPU0 and 80GB name no model.
    names_model = re.search(r"[a-z]\d|\d{4}", model, re.IGNORECASE) is not None
    return names_model and gpu.mig is None and is_model(gpu.name, model)


def _is_like(gpu: Gpu, device: Device) -> bool:
    """Tells whether the two are of one model. A MIG instance's name includes its profile."""
    other = device.gpus[0]
    return gpu.name == other.name and bool(gpu.mig) == bool(other.mig)


class Sorting:
    """Decides which kind each offered device belongs to, respecting kinds listed by hand.

    `pairs` are the kinds and values that are advertised, and `kind` is the node's default.
    """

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
        self.listed = by_kind(pairs, self._present)
        self._ruled = {*config.gpus.kinds, config.mig.resource_kind} - {kind}
        self._unruled = {k: each for k, each in self.listed.items() if k not in self._ruled}
        mig_kind = config.mig.resource_kind or kind
        self.own_kinds = tuple(dict.fromkeys((kind, mig_kind, *config.gpus.kinds)))

    def members(self, kind: str) -> list[str]:
        """Returns the ids of the offered devices that are sorted into this kind."""
        return [device for device, found in self._kinds_by_device.items() if kind in found]

    @property
    def has_hand_kinds(self) -> bool:
        """Tells whether any device stays under a kind that only a person has listed."""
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
        """Returns a device's kinds: none if it takes a guess, several only if so listed by hand."""
        gpu = self._present[device_id].gpus[0]
        if ruled := kind_by_rule(gpu, self._config):
            return [ruled]
        own = kind_of(gpu, self.default_kind, self._config)
        now = self._listing(device_id)
        if by_hand := [kind for kind in now if kind not in self.own_kinds]:
            return by_hand if len(by_hand) == len(now) else [own, *by_hand]
        if own in now or own != self.default_kind:
            return [own]
        joined = kind_to_join(gpu, self._unruled, own, self._catch_all)
        return [joined] if joined else []

    def _listing(self, device_id: str) -> list[str]:
        """Returns the kinds that list the device now."""
        device = self._present[device_id]
        return [kind for kind, each in self.listed.items() if device in each.devices]

    def is_by_hand(self, kind: str) -> bool:
        """Tells whether only the list itself shows what this kind is for."""
        return kind in self._unruled and kind != self._catch_all

    @cached_property
    def _catch_all(self) -> str | None:
        """Returns the kind for a card that is like no other, if there is one.

        That is the default kind, unless it is merely the largest of those that a person made.
        """
        kind = self.default_kind
        if self._config.resource_kind or GENERIC_KIND.fullmatch(kind) or kind not in self._unruled:
            return kind
        members = self._unruled[kind].devices
        is_for_a_model = any(is_named_for(kind, d.gpus[0]) for d in members)
        others = [each for other, each in self._unruled.items() if other != kind]
        is_one_of_several = any(not _is_for_instances(each) for each in others)
        if is_for_a_model or is_one_of_several:
            return next(filter(GENERIC_KIND.fullmatch, self._unruled), None)
        return kind

    def notes(self) -> Iterator[str]:
        """Yields notes on kinds kept despite `resource_kind`, and GPUs just short of a rule."""
        for kind in self._hand_kinds if self._config.resource_kind else ():
            yield (
                f"The kind {kind} keeps {name_gpus(self.members(kind), self._reading.gpus)}, as "
                "two kinds would book a GPU twice. A rule in gpus.kinds would move it."
            )
        for device in self._offered:
            yield from self._near_misses(self._present[device])

    def undecided(self) -> Iterator[str]:
        """Yields a message if any device is left out because its kind is ambiguous."""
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
            if matches(gpu, rule):
                return
            if not (rule.min_memory and gpu.memory_bytes):
                continue
            if matches(gpu, replace(rule, min_memory=int(rule.min_memory * _NEARLY))):
                yield (
                    f"GPU {gpu.number} has {gpu.memory_bytes / 2**30:.1f}GiB, just short of the "
                    f"min_memory of {kind}. To include it, write {gpu.memory_bytes // 10**9}GB "
                    "or less."
                )


def _is_for_instances(listed: KindListing) -> bool:
    values = (*(device.id for device in listed.devices), *listed.stale)
    return all(map(assignment.names_mig_device, values))


class Values(NamedTuple):
    """Holds the values that one kind should list, and what a person has yet to decide about it."""

    fresh: Sequence[str]
    kept: Sequence[str] = ()  # of those that it has now, the ones that stay as they are spelt
    undecided: str = ""


@dataclass(frozen=True)
class Chooser:
    """Chooses the values that each kind lists, once `Sorting` has given it its devices."""

    sorting: Sorting
    reading: NvmlReading
    silent: Sequence[Gpu]
    config: Config
    booting: bool
    as_counts: bool

    def values(self, kind: str, now: list[str], members: list[str], is_counted: bool) -> Values:
        """Returns what a kind should list for its `members`: their ids, replicas or a count.

        `now` is what it lists at present, and `is_counted` whether that is a count of the gate's.
        """
        if is_counted and (self._awaits_instances or not self.reading.complete):
            return self._count_so_far(kind, now)
        is_own = is_counted or kind in self.sorting.own_kinds
        fresh = self._named(members) if is_own else self._as_listed(members, now)
        if not self.reading.complete:
            return Values(fresh, now)
        stale = [v for v in now if assignment.names_device(v) and not named_by(v, self._ids)]
        kept = [v for v in stale if self._awaits_instances and assignment.names_mig_device(v)]
        # Beside a GPU, a count would stop dockerd.
        others = [
            v for v in now if not (v in stale or named_by(v, self._ids) or assignment.is_count(v))
        ]
        if not members and stale != kept and self.sorting.is_by_hand(kind):
            return Values((), [*stale, *others], _last_of_its_kind(kind, stale))
        if not is_own:
            kept += others
        elif self.as_counts and members and not kept:
            return Values([str(len(fresh))])
        elif not (members or is_counted) and len(now) == 1 and self.sorting.has_hand_kinds:
            kept += filter(assignment.is_count, now)  # no UUID is left for it, so its kind would go
        return Values(fresh, kept)

    @property
    def _ids(self) -> list[str]:
        return [device.id for device in devices(self.reading)]

    @property
    def _awaits_instances(self) -> bool:
        """Tells whether MIG instances may still be to come at this boot.

        A reboot takes them away, and whatever makes them may not have run yet.
        """
        return self.booting and any(gpu.mig_enabled for gpu in self.reading.gpus)

    def _named(self, ids: Sequence[str]) -> list[str]:
        """Returns a value for each replica. A device's replicas stand apart, so tasks spread."""
        replicas = self.config.gpus.replicas
        if replicas == 1:
            return list(ids)
        return [assignment.replica_value(each, n) for n in range(replicas) for each in ids]

    def _as_listed(self, members: Sequence[str], now: Sequence[str]) -> list[str]:
        """Returns the values of a kind listed by hand, with the replicas that a person gave it."""
        replicas: dict[str | None, list[str]] = {}
        for value in now:
            suffix = value.removeprefix(assignment.gpu_of(value))
            replicas.setdefault(named_by(value, self._ids), []).append(suffix)
        return [device + suffix for device in members for suffix in replicas.get(device, [""])]

    def _count_so_far(self, kind: str, now: Sequence[str]) -> Values:
        """Returns a kind's count while GPUs may be missing.

        It falls only by those that are known to be excluded or for lease.
        """
        policy, default = self.config.gpus, self.sorting.default_kind

        def size(some: Iterable[Device]) -> int:
            kinds = [kind_of(device.gpus[0], default, self.config) for device in some]
            return kinds.count(kind) * policy.replicas

        known = devices(NvmlReading((*self.reading.gpus, *self.silent), wsl=self.reading.wsl))
        allowed = size(d for d in known if not (d.is_excluded(policy) or d.is_leased(policy)))
        count = int(now[0]) if now[0].isdecimal() else 0
        if "all" in policy.lease or allowed < count <= size(known):
            return Values([str(allowed)] if allowed else [])
        return Values((), now)


def _last_of_its_kind(kind: str, stale: Sequence[str]) -> str:
    return (
        f"The kind {kind} lists only {listing(stale, most=2)}, which this node does not have. It "
        "stays, as a service may reserve it. To drop it, remove it or add it to gpus.exclude."
    )
