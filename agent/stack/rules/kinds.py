"""Decides which kinds of generic resource are GPUs, and which kind to advise."""

import re
from collections import Counter
from dataclasses import dataclass

from agent.allocation.assignment import DEFAULT_KIND
from agent.cluster.records import Amount, Swarm
from agent.cluster.rules.bookings import gpu_kinds, holds_gpus
from agent.config.schema import Config

_MODEL = re.compile(r"(?<![a-z])(cuda|rtx|gtx|tesla|g?[abhlptv][0-9]{1,4}(?![0-9]))", re.IGNORECASE)
_MEMORY = re.compile(r"mem|ram", re.IGNORECASE)
_OTHER = re.compile(r"ssd|hdd|nvme|disk|fpga|[ctn]pu|usb|licen[cs]e", re.IGNORECASE)


@dataclass(frozen=True)
class Kinds:
    """Holds the kinds that the config and the swarm know, and judges others by their names."""

    usual: str  # the one to write where the file names none
    of_gpus: frozenset[str]
    offered: frozenset[str] = frozenset()  # empty without a swarm
    most: int | None = None  # GPUs of the usual kind on one node

    def is_gpu(self, kind: str) -> bool:
        """Tells whether the kind is known to count GPUs, or is named after a GPU or a model."""
        if kind in self.of_gpus or holds_gpus(kind, Amount()):
            return True
        return bool(_MODEL.search(kind)) and not _MEMORY.search(kind)

    def may_be_gpu(self, kind: str) -> bool:
        """Tells whether the kind could count GPUs.

        Operators choose the names, so only a telling one, such as that of a disk, rules it out.
        """
        return self.is_gpu(kind) or not (_OTHER.search(kind) or _MEMORY.search(kind))

    def may_book_gpu(self, kind: str) -> bool:
        """Tells whether reserving the kind could reserve a GPU or a share of one.

        Some swarms share their cards by a count of memory.
        """
        return self.is_gpu(kind) or not _OTHER.search(kind)

    def advised(self, kind: str) -> str:
        """Returns the kind as it was written, or the usual kind if that cannot work."""
        is_unknown = bool(self.offered) and kind not in self.offered and self.may_be_gpu(kind)
        return self.usual if not kind or is_unknown else kind


def known_kinds(swarm: Swarm | None, config: Config) -> Kinds:
    """Gathers the kinds from the config and, if there is one, the swarm.

    The usual kind is the config's, unless the swarm offers only other kinds of GPU. Then it is the
    most plentiful of those.
    """
    usual = config.resource_kind or DEFAULT_KIND
    configured = {usual, config.mig.resource_kind, *config.gpus.kinds}
    of_gpus = frozenset(filter(None, configured))
    if swarm is None:
        return Kinds(usual, of_gpus)
    of_gpus |= gpu_kinds(swarm, {})
    offers = [(kind, each.count) for node in swarm.nodes for kind, each in node.resources.items()]
    totals: Counter[str] = Counter()
    for kind, count in offers:
        if kind in of_gpus:
            totals[kind] += count
    if totals and usual not in totals:
        usual = totals.most_common(1)[0][0]
    most = max((count for kind, count in offers if kind == usual), default=None)
    return Kinds(usual, of_gpus, frozenset(kind for kind, _ in offers), most)
