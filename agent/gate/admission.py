"""Chooses one container's GPUs from the node's files as they are now, and edits its spec."""

import contextlib
import json
import os
import time
from collections.abc import Collection
from typing import NamedTuple

from agent.allocation import formats, nodes
from agent.allocation.allocate import allocate
from agent.allocation.assignment import ALL, DEFAULT_KIND, variable_for
from agent.allocation.formats import Claim, Inventory
from agent.allocation.leasing import with_returning
from agent.allocation.pool import Holders
from agent.allocation.request import (
    Lease,
    Monitor,
    RefusedError,
    Request,
    Reservation,
    ShortageError,
    parse_request,
    parse_reservation,
)
from agent.allocation.waiting import can_be_served, with_waiters
from agent.gate import bundles, handover, leases, spec, waiters
from agent.gate.records import Records

_TEST_POLL, _TEST_PATIENCE = 0.05, 60.0


class _Node(NamedTuple):
    """Holds what the agent's files say at one moment."""

    inventory: Inventory | None
    variable: str  # Swarm's, for the node's own kind
    counted: tuple[str, ...]
    state_folder: str
    cordoned: frozenset[str]  # and, for a job, those that do not suit it


class Admission:
    """Takes one container through the gate.

    It reads the node's files anew for each decision, as a task may wait for days.
    """

    def __init__(self, gate: str, inventory_file: str, bundle: str, *, deny: bool) -> None:
        self._gate = gate
        self._inventory_file = inventory_file
        self._bundle = bundle
        self._deny = deny
        self._inventory: Inventory | None = None
        self.run_folder = os.path.dirname(inventory_file)
        self.container = os.path.basename(bundle)
        self.spec: spec.Spec = json.loads(bundles.read(f"{bundle}/config.json"))
        self.records = Records(self.spec, self.container)
        self.task_id = self.records.task_id(self.container)
        self.job = self.records.job_gpus(self.container)

    def wants_gpus(self) -> bool:
        """Tells whether the container asks for GPUs of its own, which a monitor does not."""
        request = _request(self.spec, self._read_node())
        return request is not None and not isinstance(request, Monitor)

    def patience(self) -> float:
        """Returns `gate.wait`, in seconds."""
        return self._inventory.wait if self._inventory else formats.DEFAULT_WAIT

    def as_waiter(self, came_at: float) -> formats.Waiter:
        """Returns the task's entry for the line. `came_at` is by the monotonic clock."""
        title, service = self.records.name_of(self.container)
        return formats.Waiter(
            self.container, self.task_id, title, service, os.getpid(), came_at, time.time()
        )

    def check(self) -> None:
        """Raises RefusedError unless the container could be admitted now. It takes no lock."""
        node = self._read_node()
        if (request := _request(self.spec, node)) is not None:
            self._choose(request, node)

    def stopping_holders(self) -> dict[str, str]:
        """Gives the task id, by container, of each task that has GPUs and was sent a signal."""
        holders = self._holders(self._read_node())
        signalled = (
            key for key in holders if holders[key].gpus and self.records.was_signalled(key)
        )
        return {key: task_id for key in signalled if (task_id := self.records.task_id(key))}

    def fits_without(self, leaving: Collection[str]) -> bool:
        """Tells whether the container would get its GPUs if these holders were gone."""
        node = self._read_node()
        request = _request(self.spec, node)
        staying = {key: each for key, each in self._holders(node).items() if key not in leaving}
        everyone = self._with_waiters(staying, node)
        return request is None or can_be_served(request, node.inventory, everyone, node.cordoned)

    def admit(self) -> None:
        """Claims the container's GPUs and writes them into its spec. Raises RefusedError."""
        node = self._read_node()
        was_edited = self._drop_inherited_reservation(node)
        request = _request(self.spec, node)
        if request is not None and spec.is_trial(self.spec):
            # It computes nothing, so it is served as on an empty node, and is in nobody's way.
            claim = allocate(request, node.inventory, {}, cordoned=node.cordoned)
            self._grant(claim._replace(kind="trial"), request, node)
        elif request is not None:
            # The daemon's test of a GPU ends soon, so it is no shortage and no reason to refuse.
            deadline = time.monotonic() + _TEST_PATIENCE
            while not self._claim(request, despite_tests=time.monotonic() > deadline):
                time.sleep(_TEST_POLL)
        elif self._deny and _asks_unreserved(self.spec, node):
            self._grant(Claim("denied"), None, node)
        elif was_edited:
            self._write_spec()

    def _claim(self, request: Request, *, despite_tests: bool) -> bool:
        """Chooses and grants the GPUs, or returns False while the daemon is testing one of them."""
        with bundles.locked(os.path.dirname(self._bundle)):
            node = self._read_node()  # the wait for the lock may have been long
            claim = self._choose(request, node)
            # A test may have failed since the inventory was read.
            is_noted = handover.note(
                self.run_folder,
                claim.gpus,
                self._bundle,
                is_current=lambda: self._read_node().inventory == node.inventory,
            )
            if not (is_noted or despite_tests):
                return False
            if isinstance(request, Lease):
                leases.remember(node.state_folder, self.container, claim)
            self._grant(claim, request, node)
        return True

    def _drop_inherited_reservation(self, node: _Node) -> bool:
        """Removes the variables that `docker commit` copied from a task, and tells if it did."""
        reservation = parse_reservation(spec.environment(self.spec), node.variable, node.counted)
        if reservation is None or not self.records.is_copy_of_task(self.container):
            return False
        spec.unset(self.spec, reservation.variables)
        return True

    def _choose(self, request: Request, node: _Node) -> Claim:
        holders = self._holders(node)
        everyone, returning = holders, {}
        if node.inventory is not None and isinstance(request, Lease):
            earlier = leases.recall(node.state_folder)
            if self.container in earlier:
                request = request._replace(earlier=earlier[self.container].gpus)
            absent = (key for key in earlier if key not in holders)
            returning = {key: earlier[key] for key in absent if self.records.is_coming_back(key)}
            everyone = with_returning(holders, returning, node.inventory, node.cordoned)

        def name_of(key: str) -> str:
            title = self.records.name_of(key).title
            if key in holders:
                return title
            return f"{title}, which {'Docker is restarting' if key in returning else 'came first'}"

        # If it is coming back itself, those that wait are not due its GPUs.
        others = dict(self._with_waiters(everyone, node))
        others.pop(self.container, None)
        if self.job is not None and node.inventory is not None:
            with contextlib.suppress(ShortageError):  # another task has taken one of them
                barred = node.cordoned | _all_but(self.job.chosen, node.inventory)
                return allocate(request, node.inventory, others, name_of, barred)
        return allocate(request, node.inventory, others, name_of, node.cordoned)

    def _holders(self, node: _Node) -> Holders:
        return bundles.holders(self._bundle, self._gate, node.variable, self.records)

    def _with_waiters(self, holders: Holders, node: _Node) -> Holders:
        if node.inventory is None:
            return holders
        ahead: dict[str, Request] = {}
        for waiter in waiters.in_line(self.run_folder):
            if waiter.container == self.container:
                break
            file = f"{os.path.dirname(self._bundle)}/{waiter.container}/config.json"
            with contextlib.suppress(ValueError, RefusedError):  # it is just leaving the line
                request = _request(json.loads(bundles.read(file)), node)
                if request is not None and waiter.container not in holders:
                    ahead[waiter.container] = request
        return with_waiters(holders, ahead, node.inventory, node.cordoned)

    def _grant(self, claim: Claim, request: Request | None, node: _Node) -> None:
        if isinstance(request, Reservation):
            variables = list(request.variables)
        else:  # one that has no assignment must not seem to have one
            variables = [node.variable] if claim.gpus else []
        inventory = node.inventory
        spec.grant(self.spec, _devices(claim, inventory), variables, _nodes(claim, inventory))
        # A kill between these two fails the create, and the bundle goes with whatever it holds.
        bundles.write(f"{self._bundle}/{formats.CLAIM_FILE}", formats.dump_claim(claim), 0o644)
        self._write_spec()

    def _write_spec(self) -> None:
        file = f"{self._bundle}/config.json"
        bundles.write(file, json.dumps(self.spec).encode(), os.stat(file).st_mode & 0o777)

    def _read_node(self) -> _Node:
        # Should it go missing, a task that waits must not fall back on Swarm's pick.
        inventory = self._inventory = read_inventory(self._inventory_file) or self._inventory
        if inventory is None:
            state, counted = formats.DEFAULT_STATE_FOLDER, counted_by_wrapper(self._gate)
            return _Node(None, variable_for(DEFAULT_KIND), counted, state, self._cordoned(state))
        # Only a task can wait for a GPU to be vacated. Others merely avoid one that is in use.
        cards = tuple(
            card._replace(occupants=_alive(card.occupants) if self.task_id else ())
            for card in inventory.cards
        )
        state = inventory.state or formats.DEFAULT_STATE_FOLDER
        inventory = inventory._replace(cards=cards)
        barred = self._cordoned(state)
        if self.job is not None:
            barred |= _all_but(self.job.allowed, inventory)
        return _Node(inventory, inventory.variable, inventory.counted, state, barred)

    def _cordoned(self, state_folder: str) -> frozenset[str]:
        """Reads the cordoned UUIDs, or none if the file cannot be read.

        Such a file must not stop every GPU container, and `status` reports it.
        """
        name = formats.CORDONS_FILE
        try:  # the run folder has one only while the disk is full
            data = bundles.read(f"{self.run_folder}/{formats.SPARE_PREFIX}{name}")
            return formats.load_cordoned(data or bundles.read(f"{state_folder}/{name}"))
        except (OSError, ValueError):
            return frozenset()


def read_inventory(path: str) -> Inventory | None:
    """Reads the inventory, or returns None if it is missing or damaged."""
    try:
        return formats.load_inventory(bundles.read(path))
    except ValueError:
        return None


def counted_by_wrapper(path: str) -> tuple[str, ...]:
    """Lists the variables that the gate's wrapper script takes for counts.

    Unlike the inventory, the script outlasts a reboot.
    """
    with contextlib.suppress(OSError, ValueError):
        for line in bundles.read(path).decode().splitlines():
            if line.startswith("counted="):
                return tuple(line.removeprefix("counted=").strip("'").split())
    return ()


def _request(its_spec: spec.Spec, node: _Node) -> Request | None:
    return parse_request(spec.environment(its_spec), node.variable, node.counted)


def _asks_unreserved(its_spec: spec.Spec, node: _Node) -> bool:
    return not spec.environment(its_spec).get(node.variable) and spec.asks_for_gpus(its_spec)


def _all_but(uuids: frozenset[str], inventory: Inventory) -> frozenset[str]:
    return frozenset(card.uuid for card in inventory.cards) - uuids


def _alive(occupants: Collection[tuple[int, str]]) -> tuple[tuple[int, str], ...]:
    """Drops the processes that have ended, which nothing else does while the daemon is stopped."""
    return tuple((pid, name) for pid, name in occupants if os.path.exists(f"/proc/{pid}"))


def _devices(claim: Claim, inventory: Inventory | None) -> tuple[str, ...]:
    """Returns the devices to ask of the toolkit, which on WSL knows no UUID."""
    on_wsl = inventory is not None and inventory.is_wsl
    return (ALL,) if claim.kind == "monitor" or (on_wsl and claim.gpus) else claim.gpus


def _nodes(claim: Claim, inventory: Inventory | None) -> list[nodes.Node] | None:
    """Lists the device nodes that the container may keep, or None if that is all or is unknown."""
    if ALL in _devices(claim, inventory):
        return None
    cards = {card.uuid: card for card in inventory.cards} if inventory else {}
    kept: list[nodes.Node] = []
    for card in map(cards.get, claim.gpus):
        if card is None or card.minor is None:
            return None
        kept += [card.minor, *map(nodes.cap, card.caps)]
    return kept
