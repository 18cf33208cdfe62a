"""The values that one kind should list, given the devices that belong under it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agent.allocation import assignment
from agent.config.schema import Config
from agent.gpus.devices import Device, devices, named_by
from agent.gpus.kinds import kind_of
from agent.gpus.sorting import Sorting
from agent.model.phrases import listing
from agent.model.snapshot import Gpu, NvmlReading


class Values(NamedTuple):
    fresh: Sequence[str]
    kept: Sequence[str] = ()  # of those that it has now, the ones that stay as they are spelt
    undecided: str = ""


@dataclass(frozen=True)
class Chooser:
    sorting: Sorting
    reading: NvmlReading
    silent: Sequence[Gpu]
    config: Config
    booting: bool
    as_counts: bool

    def values(self, kind: str, now: list[str], members: list[str], is_counted: bool) -> Values:
        """`now` is what it lists, and `is_counted` whether that is a count of the gate's."""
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
        """A reboot takes MIG instances away, and whatever makes them may not have run yet."""
        return self.booting and any(gpu.mig_enabled for gpu in self.reading.gpus)

    def _named(self, ids: Sequence[str]) -> list[str]:
        """A device's replicas stand apart, so that tasks spread."""
        replicas = self.config.gpus.replicas
        if replicas == 1:
            return list(ids)
        return [assignment.replica_value(each, n) for n in range(replicas) for each in ids]

    def _as_listed(self, members: Sequence[str], now: Sequence[str]) -> list[str]:
        """For a kind that is listed by hand, whose replicas are a person's too."""
        replicas: dict[str | None, list[str]] = {}
        for value in now:
            suffix = value.removeprefix(assignment.gpu_of(value))
            replicas.setdefault(named_by(value, self._ids), []).append(suffix)
        return [device + suffix for device in members for suffix in replicas.get(device, [""])]

    def _count_so_far(self, kind: str, now: Sequence[str]) -> Values:
        """While GPUs may be missing, a count falls only by those that are known to be withheld."""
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
