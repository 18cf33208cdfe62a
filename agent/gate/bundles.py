"""Finds who holds which GPU, from a claim file in each container's bundle.

A claim ends when its bundle does.
"""

import contextlib
import fcntl
import json
import os
import signal
import time
from collections.abc import Iterator
from typing import NoReturn

from agent.allocation.allocate import as_swarm_said
from agent.allocation.assignment import VARIABLE_PREFIX
from agent.allocation.formats import CLAIM_FILE, Claim, load_claim
from agent.allocation.request import RefusedError, parse_reservation
from agent.gate.records import Records
from agent.gate.spec import environment, is_trial

_REREADS = 20
_LOCK_TIMEOUT = 60


@contextlib.contextmanager
def locked(bundles: str) -> Iterator[None]:
    """Keeps other gates from claiming. Only root can open the folder, and so hold its lock."""
    folder = os.open(bundles, os.O_RDONLY)
    try:
        signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(_LOCK_TIMEOUT)
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        signal.alarm(0)
        os.close(folder)


def _give_up(*_: object) -> NoReturn:
    raise RefusedError(f"another container's create has held the GPU lock for {_LOCK_TIMEOUT}s")


def holders(own_bundle: str, gate: str, variable: str, records: Records) -> dict[str, Claim]:
    """Returns the other containers' claims, by container id. Trials are left out."""
    bundles, own_id = os.path.split(own_bundle)
    # containerd puts a dot before the name of a bundle that it is deleting.
    ids = (name for name in os.listdir(bundles) if name != own_id and not name.startswith("."))
    claims = {key: _claim_in(f"{bundles}/{key}", gate, variable, records) for key in sorted(ids)}
    return {name: claim for name, claim in claims.items() if claim and claim.kind != "trial"}


def read(path: str) -> bytes:
    """Returns a file's bytes, which are empty if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return b""


def write(path: str, data: bytes, mode: int) -> None:
    """Replaces a file atomically. It does not fsync, as a bundle does not outlast a reboot."""
    with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(data)
    os.replace(f"{path}.new", path)


def _claim_in(bundle: str, gate: str, variable: str, records: Records) -> Claim | None:
    data = read(f"{bundle}/{CLAIM_FILE}")
    if data:
        try:
            return load_claim(data)
        except ValueError:  # its spec still names its GPUs
            return _claim_in_spec(bundle, variable)
    claim = None if _has_yet_to_choose(bundle, gate) else _claim_in_spec(bundle, variable)
    return None if claim and records.is_copy_of_task(os.path.basename(bundle)) else claim


def _has_yet_to_choose(bundle: str, gate: str) -> bool:
    """Tells whether a container is still on its way to the gate.

    Such a container holds nothing: it will see this gate's claim and go around it.
    """
    if os.path.exists(f"{bundle}/init.pid"):
        return False
    options = read(f"{bundle}/options.json")
    return not options or json.dumps(gate, ensure_ascii=False).encode() in options


def _claim_in_spec(bundle: str, variable: str) -> Claim | None:
    """Infers a claim from the spec, as for a container started before the gate or around it."""
    for _ in range(_REREADS):
        data = read(f"{bundle}/config.json")
        if data.rstrip().endswith(b"}") and VARIABLE_PREFIX.encode() not in data:
            return None
        try:
            spec = json.loads(data)
        except ValueError:  # NVIDIA's runtime rewrites the file in place
            if not os.path.exists(f"{bundle}/config.json"):
                break
            time.sleep(0.005)
        else:
            reservation = parse_reservation(environment(spec), variable)
            return as_swarm_said(reservation) if reservation and not is_trial(spec) else None
    return None
