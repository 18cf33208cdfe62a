"""Works out which of a node's GPUs can be had, which are best, and why others cannot be had."""

from collections.abc import Callable, Collection, Mapping, Sequence

from agent.allocation import assignment
from agent.allocation.formats import Card, Claim, Inventory
from agent.allocation.placement import best_set
from agent.allocation.request import Lease, ShortageError

_HELD = "is held"
CORDONED = "is cordoned"
FAULTY = "is faulty"

Holders = Mapping[str, Claim]  # by container id
NameOf = Callable[[str], str]  # from a container's id, for messages; empty if it is not known


class Pool:
    """Does the choosing that tasks and leases share. A GPU here is a position in the inventory."""

    def __init__(
        self, inventory: Inventory, holders: Holders, name_of: NameOf, cordoned: Collection[str]
    ) -> None:
        self._cordoned = cordoned
        self._name_of = name_of
        self._inventory = inventory
        self._cards = inventory.cards
        self._holders = holders
        uuids = [card.uuid for card in self._cards]
        # A task from before the gate may hold a shortened UUID.
        held = {key: {assignment.expand(g, uuids) for g in c.gpus} for key, c in holders.items()}
        self._held_by = [[key for key in held if uuid in held[key]] for uuid in uuids]

    def _obstacle(self, gpu: int, shared: bool = False, lease: Lease | None = None) -> str:
        """Says why this GPU cannot be had, or returns "" if it can."""
        card, holders = self._cards[gpu], self._held_by[gpu]
        all_share = shared and all(self._holders[key].shared for key in holders)
        if holders and not (all_share and len(holders) < card.slots):
            return _HELD
        if card.is_among(self._cordoned):
            return CORDONED
        if card.faulty:
            is_wiped = card.number < 0 and card.profile
            return "is gone until the MIG instances are made again" if is_wiped else FAULTY
        if card.occupants:
            pid, name = card.occupants[0]
            return f"is in use by {name} (PID {pid}), which has not reserved it"
        if lease and card.lease == "after-restart":
            return "is advertised to Swarm until dockerd restarts and `swarm-gpu-agent sync` runs"
        return too_small(card, lease) if lease else ""

    def _choose(
        self,
        free: list[int],
        size: int,
        required: Sequence[int] = (),
        preferred: Sequence[int] = (),
    ) -> list[int]:
        """Picks the least loaded GPUs, then the smallest MIG instances. Links decide the rest."""

        def rank(gpu: int) -> tuple[bool, tuple[int, bool], bool, tuple[bool, int]]:
            card = self._cards[gpu]
            bulk = (False, card.memory_bytes or 0) if card.profile else (True, 0)
            return gpu not in required, self._load(gpu), gpu not in preferred, bulk

        last = sorted(map(rank, free))[size - 1]
        certain = [gpu for gpu in free if rank(gpu) < last]
        possible = [gpu for gpu in free if rank(gpu) <= last]
        return list(best_set(self._inventory.scores, possible, size, certain))

    def _shortage(
        self,
        need: str,
        free: list[int],
        pool: list[int],
        shared: bool = False,
        lease: Lease | None = None,
    ) -> ShortageError:
        have = f"{need}, but {len(free)} of {len(pool)} {'is' if len(free) == 1 else 'are'} free"
        if shared and free:  # Swarm counts replicas, wherever they are
            have += ", as replicas of one GPU count once"
        message = ": ".join(filter(None, (have, self._obstacles(pool, shared, lease))))
        return ShortageError(message, Claim("swarm", self._uuids(free), shared=shared))

    def _obstacles(self, gpus: list[int], shared: bool, lease: Lease | None = None) -> str:
        sentences = []
        for gpu in gpus:
            obstacle = self._obstacle(gpu, shared, lease)
            if obstacle == _HELD:  # names are looked up only for a message
                obstacle += " by " + " and ".join(map(self._name, self._held_by[gpu]))
            if obstacle:
                sentences.append(f"{self._cards[gpu].title} {obstacle}")
        return "; ".join(sentences)

    def _load(self, gpu: int) -> tuple[int, bool]:
        return len(self._held_by[gpu]), self._cards[gpu].busy

    def _name(self, holder: str) -> str:
        name = self._holders[holder].name
        return f"{self._title(holder)} (lease {name})" if name else self._title(holder)

    def _title(self, holder: str) -> str:
        name = self._name_of(holder)
        return f"{holder[:12]} ({name})" if name else holder[:12]

    def _uuids(self, gpus: list[int]) -> tuple[str, ...]:
        return tuple(self._cards[gpu].uuid for gpu in gpus)


def too_small(card: Card, lease: Lease) -> str:
    """Says how a device falls short of a lease's minimum memory, or returns "" if it has enough."""
    if (card.memory_bytes or 0) >= lease.min_memory:
        return ""
    if card.memory_bytes is None:
        return "does not tell its memory"
    return f"has only {card.memory_bytes / 2**30:.1f}GiB"


def n_gpus(size: int) -> str:
    """Words a number of GPUs, as in "1 GPU" or "2 GPUs"."""
    return "1 GPU" if size == 1 else f"{size} GPUs"
