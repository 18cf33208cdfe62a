"""The gate's work at `create`. If it succeeds, the stub goes on to the next runtime."""

import contextlib
import json
import os
import signal
from typing import NoReturn

from agent.allocation import formats, nodes
from agent.allocation.allocate import allocate
from agent.allocation.assignment import ALL, DEFAULT_KIND, variable_for
from agent.allocation.leasing import with_returning
from agent.allocation.pool import Holders
from agent.allocation.request import LEASE, Lease, RefusedError, Request, Reservation, parse_request
from agent.gate import REFUSED, bundles, leases, refusals, spec
from agent.gate.records import Name, Records

_DEADLINE = 60


def main(gate: str, inventory_file: str, unreserved: str, bundle: str, log: str) -> int:
    bundle = os.path.abspath(bundle)
    container_id, records, is_trial = os.path.basename(bundle), None, False
    try:
        config = json.loads(bundles.read(f"{bundle}/config.json"))
        records, is_trial = Records(config, container_id), spec.is_trial(config)
        if _must_await_driver(config, records, container_id):
            leases.wait_until(lambda: _lists_gpus(inventory_file))
        signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(_DEADLINE)
        _admit(gate, inventory_file, unreserved == "deny", bundle, config, records)
    except (RefusedError, OSError) as error:
        message = f"{formats.RUNTIME_NAME}: {error}"
        # Only this form reaches `docker run` and `docker service ps`.
        with open(log, "a") as file:
            print(json.dumps({"level": "error", "msg": message}), file=file)
        if is_trial:  # doctor tells of it
            return REFUSED
        name = records.name_of(container_id) if records else Name()
        with contextlib.suppress(OSError):  # Docker's own record of it is left
            refusals.note(os.path.dirname(inventory_file), container_id, name, message)
        return REFUSED
    return 0


def _must_await_driver(config: spec.Spec, records: Records, container_id: str) -> bool:
    """At boot, dockerd can be up before NVML, and tries each container only once."""
    has_lease = spec.environment(config).get(LEASE, "").strip().isdigit()
    return has_lease and records.restarts_by_itself(container_id)


def _lists_gpus(inventory_file: str) -> bool:
    inventory = _inventory(inventory_file)
    return inventory is not None and bool(inventory.cards)


def _admit(
    gate: str, inventory_file: str, deny: bool, bundle: str, config: spec.Spec, records: Records
) -> None:
    spec_file = f"{bundle}/config.json"
    environment = spec.environment(config)
    inventory = _inventory(inventory_file)
    variable = inventory.variable if inventory else variable_for(DEFAULT_KIND)
    request = parse_request(environment, variable, inventory.counted if inventory else ())

    if request is not None and spec.is_trial(config):
        # It computes nothing, so it is served as on an empty node, and is in nobody's way.
        claim = allocate(request, inventory, {}, cordoned=_cordoned(inventory))
        claim = claim._replace(kind="trial")
    elif request is not None:
        bundles.lock(os.path.dirname(bundle))
        holders = bundles.holders(bundle, gate, variable)
        claim = _settle(request, inventory, holders, records, os.path.basename(bundle))
    elif deny and not environment.get(variable) and spec.asks_for_gpus(config):
        claim = formats.Claim("denied")
    else:
        return

    if isinstance(request, Reservation):
        variables = list(request.variables)
    else:  # one that has no assignment must not seem to have one
        variables = [variable] if claim.gpus else []
    spec.grant(config, _devices(claim, inventory), variables, _nodes(claim, inventory))
    # A kill between these two fails the create, and the bundle goes with whatever it holds.
    bundles.write(f"{bundle}/{formats.CLAIM_FILE}", formats.dump_claim(claim), 0o644)
    bundles.write(spec_file, json.dumps(config).encode(), os.stat(spec_file).st_mode & 0o777)


def _settle(
    request: Request,
    inventory: formats.Inventory | None,
    holders: Holders,
    records: Records,
    own_id: str,
) -> formats.Claim:
    def name_of(key: str) -> str:
        title = records.name_of(key).title
        return title if key in holders else f"{title}, which Docker is restarting"

    cordoned, state = _cordoned(inventory), _state_folder(inventory)
    if inventory is None or not isinstance(request, Lease):
        return allocate(request, inventory, holders, name_of, cordoned)
    earlier = leases.recall(state)
    if own_id in earlier:
        request = request._replace(earlier=earlier[own_id].gpus)
    absent = (key for key in earlier if key != own_id and key not in holders)
    returning = {key: earlier[key] for key in absent if records.is_coming_back(key)}
    everyone = with_returning(holders, returning, inventory, cordoned)
    claim = allocate(request, inventory, everyone, name_of, cordoned)
    leases.remember(state, earlier, own_id, claim)
    return claim


def _inventory(path: str) -> formats.Inventory | None:
    try:
        return formats.load_inventory(bundles.read(path))
    except ValueError:
        return None


def _state_folder(inventory: formats.Inventory | None) -> str:
    return inventory.state if inventory and inventory.state else formats.DEFAULT_STATE_FOLDER


def _cordoned(inventory: formats.Inventory | None) -> frozenset[str]:
    """A file that cannot be read must not stop every GPU container. `status` tells of it."""
    path = f"{_state_folder(inventory)}/{formats.CORDONS_FILE}"
    try:
        return formats.load_cordoned(bundles.read(path))
    except (OSError, ValueError):
        return frozenset()


def _devices(claim: formats.Claim, inventory: formats.Inventory | None) -> tuple[str, ...]:
    """What to ask of the toolkit, which on WSL knows no UUID."""
    on_wsl = inventory is not None and inventory.is_wsl
    return (ALL,) if claim.kind == "monitor" or (on_wsl and claim.gpus) else claim.gpus


def _nodes(claim: formats.Claim, inventory: formats.Inventory | None) -> list[nodes.Node] | None:
    """Those that the container may keep. None if that is all of them, or is not known."""
    if ALL in _devices(claim, inventory):
        return None
    cards = {card.uuid: card for card in inventory.cards} if inventory else {}
    kept: list[nodes.Node] = []
    for card in map(cards.get, claim.gpus):
        if card is None or card.minor is None:
            return None
        kept += [card.minor, *map(nodes.cap, card.caps)]
    return kept


def _give_up(*_: object) -> NoReturn:
    raise RefusedError(f"another container's create has held the GPU lock for {_DEADLINE}s")
