"""Defines the files that the gate and the agent share, such as the inventory, claims and cordons.

The records are named tuples, as importing dataclasses would cost the gate a quarter of its time.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from agent.allocation.assignment import ALL

RUNTIME_NAME = "swarm-gpu-gate"
CLAIM_FILE = "gpu-claim.json"
CORDONS_FILE = "cordons.json"
DEFAULT_STATE_FOLDER = "/var/lib/swarm-gpu-agent"
DEFAULT_WAIT = 120.0
FAILURE_FILE = "gate-failed"  # in the run folder, from a failure of its Python until it next runs
FATES_FILE = "fates.json"
INVENTORY_FILE = "inventory.json"
JOB_GPUS_LABEL = "swarm-gpu-agent.job-gpus"  # on the container of a queued job
LEASES_FILE = "leases.json"
REFUSALS_FOLDER = "refusals"
SPARE_PREFIX = "unsaved-"  # of a state file's stand-in in the run folder
STATUS_LINK = "status.sock"
WAITERS_FOLDER = "waiting"
_VERSION = 1

# What becomes of a Swarm task that fails now. Only a manager can tell.
Fate = Literal[
    "unwanted",  # nothing: Swarm is ending it anyway
    "last-try",  # it is not replaced
    "few-tries",  # it is replaced, but its attempts are too few to spend on refusals
    "retried",  # it is replaced, in the end on another node
    "held",  # its job goes back in line; and it may not start yet
    "cleared",  # likewise, but it may start
    "unknown",
]


class Card(NamedTuple):
    """Describes one GPU or MIG instance in the inventory."""

    uuid: str
    number: int  # NVML's index; -1 for an advertised GPU that NVML does not list
    minor: int | None = None
    memory_bytes: int | None = None
    slots: int = 0  # how many Swarm tasks it is advertised for
    substitute_for: str = ""  # Swarm's variable for its kind, if it may stand in for others
    lease: Literal["no", "yes", "after-restart"] = "no"  # the last: dockerd still advertises it
    faulty: bool = False
    busy: bool = False  # used by someone who has no claim on it
    profile: str = ""  # of a MIG instance; only devices with the same one are interchangeable
    mig_index: int | None = None
    caps: Sequence[int] = ()  # the minors of a MIG instance's nvidia-caps nodes
    counted_as: Sequence[str] = ()  # Swarm's variables for the counts that it is part of
    board: str = ""  # the UUID of a MIG instance's GPU
    occupants: Sequence[tuple[int, str]] = ()  # processes that keep tasks off it, by PID and name

    @property
    def title(self) -> str:
        """Names the device for a message, by its index if it has one."""
        if self.uuid == ALL:
            return "WSL's one device"
        instance = "" if self.mig_index is None else f":{self.mig_index}"
        return f"GPU {self.number}{instance}" if self.number >= 0 else self.uuid[:12]

    def is_among(self, uuids: Collection[str]) -> bool:
        """Tells whether these UUIDs cover the device.

        A GPU's UUID stands for its MIG instances too, and on WSL for the one device.
        """
        return self.uuid in uuids or self.board in uuids or (self.uuid == ALL and bool(uuids))


class Inventory(NamedTuple):
    """Holds the devices from which the gate chooses, their link scores and the gate's settings."""

    variable: str  # Swarm's
    placement: str
    cards: tuple[Card, ...]
    scores: tuple[tuple[int, ...], ...]  # in the order of `cards`
    counted: tuple[str, ...] = ()  # Swarm's variables that hold a number of GPUs
    state: str = ""  # the folder of what outlasts a reboot
    wait: float = DEFAULT_WAIT  # `gate.wait`

    @property
    def is_wsl(self) -> bool:
        """Tells whether the node is WSL, where one device stands for all GPUs."""
        return any(card.uuid == ALL for card in self.cards)


class Claim(NamedTuple):
    """Holds the GPUs that the gate gave one container, and how it came to them."""

    kind: Literal["swarm", "lease", "monitor", "denied", "trial"]  # a trial holds nothing
    gpus: tuple[str, ...] = ()
    swarm_said: tuple[str, ...] = ()
    reason: str = ""  # why `gpus` is not what Swarm said
    shared: bool = False  # a replica of each GPU, not the whole
    name: str = ""  # of a lease that several containers share
    by_topology: bool = False
    counts: tuple[tuple[str, int], ...] = ()  # by variable, where Swarm said only how many


class Refusal(NamedTuple):
    """Describes a container that the gate would not start, and why."""

    container: str
    name: str
    service: str
    at: float
    error: str


class Waiter(NamedTuple):
    """Describes a Swarm task that waits at the gate."""

    container: str
    task_id: str
    name: str
    service: str
    pid: int  # of its gate
    came_at: float  # by the monotonic clock, which gives the order
    since: float  # in seconds since 1970
    reason: str = ""
    stopping: tuple[str, ...] = ()  # the ids of tasks that hold GPUs and seem to be stopping


class Fates(NamedTuple):
    """Holds a manager's last answer about some tasks. Times are by the monotonic clock."""

    tasks: Mapping[str, Fate]  # by id; every task that was asked about is here
    asked_at: float = 0.0  # when the last question was put
    answered_at: float = 0.0  # when the last question that got an answer was put
    problem: str = ""  # why the last question got none

    def of(self, task_id: str) -> Fate:
        """Returns a task's fate, which is `unknown` if the answer does not cover it."""
        return self.tasks.get(task_id, "unknown")


class LaterVersionError(ValueError):
    """Reports that a file has another format version, so a later release has written it."""


def dump_inventory(inventory: Inventory) -> bytes:
    """Returns the bytes of inventory.json."""
    return _dump(inventory._asdict() | {"cards": [card._asdict() for card in inventory.cards]})


def dump_claim(claim: Claim) -> bytes:
    """Returns the bytes of a bundle's gpu-claim.json."""
    return _dump(claim._asdict())


def dump_leases(leases: Mapping[str, Claim]) -> bytes:
    """Returns the bytes of leases.json, from the claims by container id."""
    return _dump({"leases": {container: claim._asdict() for container, claim in leases.items()}})


def dump_refusal(refusal: Refusal) -> bytes:
    """Returns the bytes of one file under `refusals/`."""
    return _dump(refusal._asdict())


def dump_waiter(waiter: Waiter) -> bytes:
    """Returns the bytes of one file under `waiting/`."""
    return _dump(waiter._asdict())


def dump_fates(fates: Fates) -> bytes:
    """Returns the bytes of fates.json."""
    return _dump(fates._asdict())


def load_waiter(data: bytes) -> Waiter:
    """Parses a waiting task's file. Raises ValueError if it is damaged or of another version."""
    try:
        waiter = Waiter(**_known(_load(data), Waiter._fields))
        return waiter._replace(stopping=tuple(waiter.stopping))
    except (KeyError, TypeError) as error:
        raise ValueError("not a waiting task") from error


def load_fates(data: bytes) -> Fates:
    """Parses fates.json, and drops the fates that this release does not know.

    Raises ValueError if it is damaged or of another version.
    """
    try:
        fates = Fates(**_known(_load(data), Fates._fields))
        return fates._replace(tasks={k: v for k, v in fates.tasks.items() if v in get_args(Fate)})
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("not a list of fates") from error


def load_refusal(data: bytes) -> Refusal:
    """Parses a refusal's file. Raises ValueError if it is damaged or of another version."""
    try:
        return Refusal(**_known(_load(data), Refusal._fields))
    except (KeyError, TypeError) as error:
        raise ValueError("not a refusal") from error


def load_inventory(data: bytes) -> Inventory:
    """Parses inventory.json. Raises ValueError if it is damaged or of another version."""
    try:
        fields = _load(data)
        cards = tuple(map(_card, fields["cards"]))
        scores = tuple(map(tuple, fields["scores"]))
        if [len(row) for row in scores] != [len(cards)] * len(cards):
            raise ValueError("not a whole inventory")
        inventory = Inventory(**_known(fields, Inventory._fields))
        return inventory._replace(cards=cards, scores=scores, counted=tuple(inventory.counted))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("not an inventory") from error


def load_claim(data: bytes) -> Claim:
    """Parses gpu-claim.json. Raises ValueError if it is damaged or of another version."""
    try:
        return _claim(_load(data))
    except (KeyError, TypeError) as error:
        raise ValueError("not a claim") from error


def load_leases(data: bytes) -> dict[str, Claim]:
    """Parses leases.json into claims by container id.

    Raises ValueError if it is damaged or of another version.
    """
    try:
        return {container: _claim(each) for container, each in _load(data)["leases"].items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("not a list of leases") from error


def load_cordoned(data: bytes) -> frozenset[str]:
    """Returns the UUIDs in the agent's file of cordons. Raises ValueError if it cannot be read."""
    try:
        return frozenset(cordon["gpu"] for cordon in _load(data)["cordons"])
    except (KeyError, TypeError) as error:
        raise ValueError("not a list of cordons") from error


def _card(fields: dict[str, Any]) -> Card:
    card = Card(**_known(fields, Card._fields))
    occupants = tuple((pid, name) for pid, name in card.occupants)
    return card._replace(
        caps=tuple(card.caps), counted_as=tuple(card.counted_as), occupants=occupants
    )


def _claim(fields: dict[str, Any]) -> Claim:
    claim = Claim(**_known(fields, Claim._fields))
    counts = tuple((variable, amount) for variable, amount in claim.counts)
    return claim._replace(gpus=tuple(claim.gpus), swarm_said=tuple(claim.swarm_said), counts=counts)


def _dump(fields: dict[str, Any]) -> bytes:
    return json.dumps({"version": _VERSION, **fields}).encode()


def _load(data: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(data)
    if fields["version"] != _VERSION:
        raise LaterVersionError(f"format {fields['version']!r:.20}")
    return fields


def _known(fields: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Keeps only the keys that this release knows, as a later one may add others."""
    return {name: value for name, value in fields.items() if name in names}
