"""Settles which GPUs a container gets. Swarm counts; the node chooses.

Two containers get the same GPU only if both hold replicas of it, or both name one lease.
"""

from collections.abc import Collection

from agent.allocation import assignment
from agent.allocation.formats import Claim, Inventory
from agent.allocation.leasing import Leases
from agent.allocation.placement import set_score
from agent.allocation.pool import CORDONED, Holders, NameOf, Pool, n_gpus
from agent.allocation.request import LEASE, Lease, Monitor, Request, Reservation, ShortageError

NO_INVENTORY = (
    "the task has a count of GPUs, and there is no inventory to pick them from. "
    "Run `swarm-gpu-agent sync`"
)


def allocate(
    request: Request,
    inventory: Inventory | None,
    holders: Holders,
    name_of: NameOf = lambda _: "",
    cordoned: Collection[str] = (),
) -> Claim:
    """Returns the claim that serves a request, given what the other containers hold.

    Raises ShortageError if waiting may help, and otherwise RefusedError. `cordoned` are the UUIDs
    of GPUs and MIG instances.
    """
    if isinstance(request, Monitor):
        return Claim("monitor")
    if isinstance(request, Lease):
        if inventory is None:
            raise ShortageError(f"{LEASE} needs the GPU inventory; run `swarm-gpu-agent sync`")
        return Leases(inventory, holders, name_of, cordoned).lease(request)
    if inventory is None and request.counts:
        raise ShortageError(NO_INVENTORY)
    if inventory is None:
        claim = as_swarm_said(request)
    else:
        claim = _Tasks(inventory, holders, name_of, cordoned).task(request)
    for gpu in claim.gpus:  # Swarm's pick stands unchecked where the inventory does not know it
        if assignment.expand(gpu, cordoned):
            raise ShortageError(f"{gpu[:12]} {CORDONED}, and no other GPU is known to be free")
    return claim


def as_swarm_said(reservation: Reservation) -> Claim:
    """Returns a claim on exactly the devices that Swarm named, without checking them."""
    gpus = dict.fromkeys(assignment.canonical(assignment.gpu_of(v)) for v in reservation.values)
    shared = bool(gpus) and all(map(assignment.is_replica, reservation.values))
    return Claim("swarm", tuple(gpus), reservation.values, shared=shared)


class _Tasks(Pool):
    def task(self, reservation: Reservation) -> Claim:
        """Returns a task's claim: first for the devices that Swarm named, then for each count."""
        claim = self._named(reservation)
        for variable, size in reservation.counts:
            claim = self._with_count(claim, variable, size)
        return claim

    def _with_count(self, claim: Claim, variable: str, size: int) -> Claim:
        """Adds `size` GPUs to the claim. Swarm said only how many, so the gate alone chooses."""
        pool = [
            gpu
            for gpu, card in enumerate(self._cards)
            if variable in card.counted_as and card.uuid not in claim.gpus
        ]
        shared = claim.shared if claim.gpus else any(self._cards[gpu].slots > 1 for gpu in pool)
        free = [gpu for gpu in pool if not self._obstacle(gpu, shared)]
        if len(free) < size:
            kind = variable.removeprefix(assignment.VARIABLE_PREFIX)
            raise self._shortage(f"the task needs {n_gpus(size)} of {kind}", free, pool, shared)
        # Where one kind has both, whole GPUs go before MIG instances.
        whole = [gpu for gpu in free if not self._cards[gpu].profile]
        if len(whole) >= size:
            chosen = self._choose(whole, size) if size else []
        else:
            chosen = self._choose(free, size, required=whole)
        return claim._replace(
            gpus=(*claim.gpus, *self._uuids(chosen)),
            shared=shared,
            by_topology=True,
            counts=(*claim.counts, (variable, size)),
        )

    def _named(self, reservation: Reservation) -> Claim:
        """Returns the claim for the devices that Swarm named, with substitutes where called for."""
        claim = as_swarm_said(reservation)
        uuids = [card.uuid for card in self._cards]
        expanded = [assignment.expand(value, uuids) for value in reservation.values]
        if None in expanded:  # a device that the inventory does not know
            return claim
        said = [uuids.index(uuid) for uuid in filter(None, expanded)]
        picked = list(dict.fromkeys(said))
        if not claim.shared:
            # After an election Swarm can name one value twice, and has then counted two GPUs.
            values = reservation.values
            said = picked + [gpu for at, gpu in enumerate(said) if values[at] in values[:at]]
        chosen = []
        # A MIG instance never stands in for one of another size, nor for a whole GPU.
        for profile in dict.fromkeys(self._cards[gpu].profile for gpu in picked):
            alike = [gpu for gpu in said if self._cards[gpu].profile == profile]
            chosen += self._settle(alike, reservation.variables, claim.shared)
        claim = claim._replace(by_topology=self._inventory.placement == "topology")
        if set(chosen) == set(picked):
            return claim._replace(gpus=self._uuids(picked))
        reason = self._why_not(picked, chosen, claim.shared)
        return claim._replace(gpus=self._uuids(chosen), reason=reason)

    def _settle(self, said: list[int], variables: tuple[str, ...], shared: bool) -> list[int]:
        """Returns the GPUs to give for those that Swarm said, which are all of one profile."""
        picked = list(dict.fromkeys(said))
        size, profile = len(said), self._cards[said[0]].profile
        # Only a GPU of the same kind will do, so a task with two kinds gets no substitute.
        offered = [
            gpu
            for gpu, card in enumerate(self._cards)
            if gpu in picked or ((card.substitute_for,) == variables and card.profile == profile)
        ]
        free = [gpu for gpu in offered if not self._obstacle(gpu, shared)]
        if len(free) < size:
            need = f"the task needs {n_gpus(size)}"
            if profile:
                need += " of this MIG profile"
            raise self._shortage(need, free, offered, shared)

        kept = [gpu for gpu in picked if gpu in free]
        by_topology = self._inventory.placement == "topology"
        if not (by_topology or shared):
            return self._choose(free, size, required=kept)
        chosen = self._choose(free, size, preferred=() if by_topology else kept)
        return kept if len(kept) == size and self._is_as_good(kept, chosen, free) else chosen

    def _is_as_good(self, kept: list[int], chosen: list[int], free: list[int]) -> bool:
        """Tells whether Swarm's pick equals the gate's in load and links.

        Where nothing is gained, Swarm's pick stays, so that `docker inspect` stays true.
        """
        if sorted(map(self._load, kept)) != sorted(map(self._load, chosen)):
            return False

        def links(group: list[int]) -> tuple[int, int]:
            rest = [gpu for gpu in free if gpu not in group]
            return set_score(self._inventory.scores, group), set_score(self._inventory.scores, rest)

        return links(kept) == links(chosen)

    def _why_not(self, picked: list[int], chosen: list[int], shared: bool) -> str:
        if obstacles := self._obstacles(picked, shared):
            return obstacles
        if len(picked) < len(chosen):
            return "Swarm named one GPU twice"
        if sorted(map(self._load, picked)) != sorted(map(self._load, chosen)):
            return "it is less loaded"
        return "that is the better placement by topology"
