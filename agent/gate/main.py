"""The gate's work at `create`. If it succeeds, the stub goes on to the next runtime."""

import json
import os
import signal
from typing import NoReturn

from agent.allocation import formats
from agent.allocation.allocate import allocate
from agent.allocation.assignment import DEFAULT_KIND, variable_for
from agent.allocation.request import RefusedError, Reservation, parse_request
from agent.gate import REFUSED, bundles, spec

_DEADLINE = 60


def main(gate: str, inventory_file: str, unreserved: str, bundle: str, log: str) -> int:
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_DEADLINE)
    try:
        _admit(gate, inventory_file, unreserved == "deny", os.path.abspath(bundle))
    except (RefusedError, OSError) as error:
        # Only this form reaches `docker run` and `docker service ps`.
        line = json.dumps({"level": "error", "msg": f"{formats.RUNTIME_NAME}: {error}"})
        with open(log, "a") as file:
            print(line, file=file)
        return REFUSED
    return 0


def _admit(gate: str, inventory_file: str, deny: bool, bundle: str) -> None:
    spec_file = f"{bundle}/config.json"
    config = json.loads(bundles.read(spec_file))
    environment = spec.environment(config)
    request = parse_request(environment)
    inventory = _inventory(inventory_file)
    variables = [inventory.variable if inventory else variable_for(DEFAULT_KIND)]

    if request is not None:
        bundles.lock(os.path.dirname(bundle))
        claim = allocate(request, inventory, bundles.holders(bundle, gate))
    elif deny and not environment.get(variables[0]) and spec.asks_for_gpus(config):
        claim = formats.Claim("denied")
    else:
        return

    if isinstance(request, Reservation):
        variables = list(request.variables)
    elif not claim.gpus:
        variables = []  # it has no assignment, and must not seem to have one
    spec.grant(config, claim, variables, _minors(claim, inventory))
    # A kill between these two fails the create, and the bundle goes with whatever it holds.
    bundles.write(f"{bundle}/{formats.CLAIM_FILE}", formats.dump_claim(claim), 0o644)
    bundles.write(spec_file, json.dumps(config).encode(), os.stat(spec_file).st_mode & 0o777)


def _inventory(path: str) -> formats.Inventory | None:
    try:
        return formats.load_inventory(bundles.read(path))
    except ValueError:
        return None


def _minors(claim: formats.Claim, inventory: formats.Inventory | None) -> list[int] | None:
    known = {card.uuid: card.minor for card in inventory.cards} if inventory else {}
    minors = [minor for gpu in claim.gpus if (minor := known.get(gpu)) is not None]
    return minors if len(minors) == len(claim.gpus) else None


def _give_up(*_: object) -> NoReturn:
    raise RefusedError(f"another container's create has held the GPU lock for {_DEADLINE}s")
