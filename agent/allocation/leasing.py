"""Settles the GPUs of a lease."""

from collections.abc import Collection

from agent.allocation.formats import Claim, Inventory
from agent.allocation.pool import CORDONED, FAULTY, Holders, Pool, n_gpus, too_small
from agent.allocation.request import LEASE, Lease, RefusedError, ShortageError


class Leases(Pool):
    """Chooses the GPUs of a lease, from those under `gpus.lease`."""

    def lease(self, lease: Lease) -> Claim:
        """Returns a lease's claim, which is the holder's own if one has a lease of that name.

        A container gets its earlier GPUs again if they are free and unused. Raises ShortageError if
        waiting may help, and otherwise RefusedError.
        """
        for key, claim in self._holders.items():
            if lease.name and claim.name == lease.name:
                return self._join(lease, claim, key)
        pool = [gpu for gpu, card in enumerate(self._cards) if card.lease != "no"]
        if not pool:
            raise RefusedError(f"{LEASE} is set, but this node has no GPU under gpus.lease")
        # Whoever asks for a GPU expects a whole one, unless they say how much of one will do.
        if not (lease.size == 1 and lease.min_memory):
            pool = [gpu for gpu in pool if not self._cards[gpu].profile] or pool
        free = [gpu for gpu in pool if not self._obstacle(gpu, lease=lease)]
        if len(free) < lease.size:
            need = f"{LEASE} asks for {n_gpus(lease.size)}"
            shortage = self._shortage(need, free, pool, lease=lease)
            # No waiting helps a lease that is larger than the node.
            raise RefusedError(str(shortage)) if len(pool) < lease.size else shortage
        chosen = [gpu for gpu in free if self._cards[gpu].uuid in lease.earlier]
        if len(chosen) != lease.size or any(self._cards[gpu].busy for gpu in chosen):
            chosen = self._choose(self._smallest(free, lease.size), lease.size)
        return Claim("lease", self._uuids(chosen), name=lease.name, by_topology=True)

    def _smallest(self, free: list[int], size: int) -> list[int]:
        """Returns the unused GPUs of the least memory of which there are enough, or else all."""
        by_bulk: dict[tuple[bool, int], list[int]] = {}
        for gpu in free:
            card = self._cards[gpu]
            if not card.busy:  # cards of one model can differ by a few MiB
                bulk = (not card.profile, round((card.memory_bytes or 0) / 2**30))
                by_bulk.setdefault(bulk, []).append(gpu)
        return next((gpus for _, gpus in sorted(by_bulk.items()) if len(gpus) >= size), free)

    def _join(self, lease: Lease, claim: Claim, holder: str) -> Claim:
        cards = [card for card in self._cards if card.uuid in claim.gpus]
        held = f"the lease {lease.name} of {self._title(holder)} has"
        if len(claim.gpus) != lease.size:
            numbers = ", ".join(card.title for card in cards)
            raise RefusedError(f"{LEASE} asks for {n_gpus(lease.size)}, but {held} {numbers}")
        for card in cards:
            if card.is_among(self._cordoned):
                raise ShortageError(f"{held} {card.title}, which {CORDONED}")
            if card.faulty:
                raise ShortageError(f"{held} {card.title}, which {FAULTY}")
            if shortfall := too_small(card, lease):
                raise RefusedError(f"{held} {card.title}, which {shortfall}")
        return claim


def with_returning(
    holders: Holders, returning: Holders, inventory: Inventory, cordoned: Collection[str]
) -> Holders:
    """Adds to the holders the containers that Docker is about to restart.

    Each keeps its lease only if those GPUs are still free, sound and for lease.
    """
    sound = {
        card.uuid
        for card in inventory.cards
        if card.lease == "yes" and not (card.faulty or card.is_among(cordoned))
    }
    free = sound.difference(gpu for claim in holders.values() for gpu in claim.gpus)
    kept = {key: claim for key, claim in returning.items() if free.issuperset(claim.gpus)}
    return {**holders, **kept}
