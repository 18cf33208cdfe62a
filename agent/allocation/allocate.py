"""Settles which GPUs a container gets. Swarm counts; the node chooses.

Two containers get the same GPU only if both hold replicas of it, or both name one lease.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from agent.allocation import assignment
from agent.allocation.formats import Card, Claim, Inventory
from agent.allocation.placement import best_set, set_score
from agent.allocation.request import LEASE, Lease, Monitor, RefusedError, Request, Reservation

_HELD = "is held"
_CORDONED = "is cordoned"

Holders = Mapping[str, Claim]  # by container id
NameOf = Callable[[str], str]  # from a container's id, for messages; empty if it is not known


def allocate(
    request: Request,
    inventory: Inventory | None,
    holders: Holders,
    name_of: NameOf = lambda _: "",
    cordoned: Collection[str] = (),
) -> Claim:
    """`cordoned` are the UUIDs of GPUs and MIG instances."""
    if isinstance(request, Monitor):
        return Claim("monitor")
    if inventory is not None:
        node = _Node(inventory, holders, name_of, cordoned)
        claim = node.lease(request) if isinstance(request, Lease) else node.task(request)
    elif isinstance(request, Lease):
        raise RefusedError(f"{LEASE} needs the GPU inventory; run `swarm-gpu-agent sync`")
    else:
        claim = as_swarm_said(request)
    for gpu in claim.gpus:  # Swarm's pick stands unchecked where the inventory does not know it
        if assignment.expand(gpu, cordoned):
            raise RefusedError(f"{gpu[:12]} {_CORDONED}, and no other GPU is known to be free")
    return claim


def as_swarm_said(reservation: Reservation) -> Claim:
    gpus = dict.fromkeys(assignment.canonical(assignment.gpu_of(v)) for v in reservation.values)
    shared = bool(gpus) and all(map(assignment.is_replica, reservation.values))
    return Claim("swarm", tuple(gpus), reservation.values, shared=shared)


def with_returning(
    holders: Holders, returning: Holders, inventory: Inventory, cordoned: Collection[str]
) -> Holders:
    """Containers that Docker is about to restart keep their leases, where those are still good."""
    sound = {
        card.uuid
        for card in inventory.cards
        if card.lease == "yes" and not (card.faulty or card.is_among(cordoned))
    }
    free = sound.difference(gpu for claim in holders.values() for gpu in claim.gpus)
    kept = {key: claim for key, claim in returning.items() if free.issuperset(claim.gpus)}
    return {**holders, **kept}


class _Node:
    """GPUs go by their position in the inventory here."""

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

    def task(self, reservation: Reservation) -> Claim:
        claim = self._named(reservation)
        for variable, size in reservation.counts:
            claim = self._with_count(claim, variable, size)
        return claim

    def _with_count(self, claim: Claim, variable: str, size: int) -> Claim:
        """Swarm said only how many, so the choice is the gate's alone."""
        pool = [
            gpu
            for gpu, card in enumerate(self._cards)
            if variable in card.counted_as and card.uuid not in claim.gpus
        ]
        shared = claim.shared if claim.gpus else any(self._cards[gpu].slots > 1 for gpu in pool)
        free = [gpu for gpu in pool if not self._obstacle(gpu, shared)]
        if len(free) < size:
            kind = variable.removeprefix(assignment.VARIABLE_PREFIX)
            raise self._shortage(f"the task needs {_count(size)} of {kind}", free, pool, shared)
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
        """For the devices that Swarm named."""
        claim = as_swarm_said(reservation)
        uuids = [card.uuid for card in self._cards]
        expanded = [assignment.expand(value, uuids) for value in reservation.values]
        if None in expanded:  # a device that the inventory does not know
            return claim
        said = [uuids.index(uuid) for uuid in filter(None, expanded)]
        picked = list(dict.fromkeys(said))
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
        """The GPUs to give for those that Swarm said, which are all of one profile."""
        picked = list(dict.fromkeys(said))
        size, profile = len(said if shared else picked), self._cards[said[0]].profile
        # Only a GPU of the same kind will do, so a task with two kinds gets no substitute.
        offered = [
            gpu
            for gpu, card in enumerate(self._cards)
            if gpu in picked or ((card.substitute_for,) == variables and card.profile == profile)
        ]
        free = [gpu for gpu in offered if not self._obstacle(gpu, shared)]
        if len(free) < size:
            need = f"the task needs {_count(size)}"
            if profile:
                need += " of this MIG profile"
            raise self._shortage(need, free, offered, shared)

        kept = [gpu for gpu in picked if gpu in free]
        by_topology = self._inventory.placement == "topology"
        if not (by_topology or shared):
            return self._choose(free, size, required=kept)
        chosen = self._choose(free, size, preferred=() if by_topology else kept)
        return kept if len(kept) == size and self._is_as_good(kept, chosen, free) else chosen

    def lease(self, lease: Lease) -> Claim:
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
            raise self._shortage(f"{LEASE} asks for {_count(lease.size)}", free, pool, lease=lease)
        chosen = [gpu for gpu in free if self._cards[gpu].uuid in lease.earlier]
        if len(chosen) != lease.size or any(self._cards[gpu].busy for gpu in chosen):
            chosen = self._choose(self._smallest(free, lease.size), lease.size)
        return Claim("lease", self._uuids(chosen), name=lease.name, by_topology=True)

    def _smallest(self, free: list[int], size: int) -> list[int]:
        """The unused GPUs of the least memory of which there are enough, or else all."""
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
            raise RefusedError(f"{LEASE} asks for {_count(lease.size)}, but {held} {numbers}")
        for card in cards:
            if card.is_among(self._cordoned):
                raise RefusedError(f"{held} {card.title}, which {_CORDONED}")
            if shortfall := _too_small(card, lease):
                raise RefusedError(f"{held} {card.title}, which {shortfall}")
        return claim

    def _obstacle(self, gpu: int, shared: bool = False, lease: Lease | None = None) -> str:
        """Why this GPU cannot be had. Empty if it can."""
        card, holders = self._cards[gpu], self._held_by[gpu]
        all_share = shared and all(self._holders[key].shared for key in holders)
        if holders and not (all_share and len(holders) < card.slots):
            return _HELD
        if card.is_among(self._cordoned):
            return _CORDONED
        if card.faulty:
            return "is faulty"
        if lease and card.lease == "after-restart":
            return "is advertised to Swarm until dockerd restarts and `swarm-gpu-agent sync` runs"
        return _too_small(card, lease) if lease else ""

    def _choose(
        self,
        free: list[int],
        size: int,
        required: Sequence[int] = (),
        preferred: Sequence[int] = (),
    ) -> list[int]:
        """The least loaded come first, then the smallest MIG instances. Links decide the rest."""

        def rank(gpu: int) -> tuple[bool, tuple[int, bool], bool, tuple[bool, int]]:
            card = self._cards[gpu]
            bulk = (False, card.memory_bytes or 0) if card.profile else (True, 0)
            return gpu not in required, self._load(gpu), gpu not in preferred, bulk

        last = sorted(map(rank, free))[size - 1]
        certain = [gpu for gpu in free if rank(gpu) < last]
        possible = [gpu for gpu in free if rank(gpu) <= last]
        return list(best_set(self._inventory.scores, possible, size, certain))

    def _is_as_good(self, kept: list[int], chosen: list[int], free: list[int]) -> bool:
        """Where nothing is gained, Swarm's pick stays, so that `docker inspect` stays true."""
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

    def _shortage(
        self,
        need: str,
        free: list[int],
        pool: list[int],
        shared: bool = False,
        lease: Lease | None = None,
    ) -> RefusedError:
        have = f"{need}, but {len(free)} of {len(pool)} {'is' if len(free) == 1 else 'are'} free"
        if shared and free:  # Swarm counts replicas, wherever they are
            have += ", as replicas of one GPU count once"
        return RefusedError(": ".join(filter(None, (have, self._obstacles(pool, shared, lease)))))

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


def _too_small(card: Card, lease: Lease) -> str:
    if (card.memory_bytes or 0) >= lease.min_memory:
        return ""
    if card.memory_bytes is None:
        return "does not tell its memory"
    return f"has only {card.memory_bytes / 2**30:.1f}GiB"


def _count(size: int) -> str:
    return "1 GPU" if size == 1 else f"{size} GPUs"
