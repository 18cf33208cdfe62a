"""Does the gate's work at `create`. On success, the wrapper script goes on to the next runtime."""

import contextlib
import json
import os

from agent.allocation import formats
from agent.allocation.request import LEASE, RefusedError
from agent.gate import REFUSED, leases, refusals, spec, waiting
from agent.gate.admission import Admission, read_inventory
from agent.gate.records import Name


def main(gate: str, inventory_file: str, unreserved: str, bundle: str, log: str) -> int:
    """Gives a container its GPUs, or tells Docker why not, and returns the exit code.

    Installed wrapper scripts call it, so its signature must not change.
    """
    bundle = os.path.abspath(bundle)
    with contextlib.suppress(OSError):
        os.unlink(f"{os.path.dirname(inventory_file)}/{formats.FAILURE_FILE}")
    admission = None
    try:
        admission = Admission(gate, inventory_file, bundle, deny=unreserved == "deny")
        if admission.task_id and admission.wants_gpus():
            waiting.admit_in_turn(admission)
            return 0
        if _must_await_driver(admission):
            leases.wait_until(lambda: _lists_gpus(inventory_file))
        admission.admit()
    except (RefusedError, OSError) as error:
        message = f"{formats.RUNTIME_NAME}: {error}"
        # Only this form reaches `docker run` and `docker service ps`.
        with open(log, "a") as file:
            print(json.dumps({"level": "error", "msg": message}), file=file)
        if admission and spec.is_trial(admission.spec):  # doctor tells of it
            return REFUSED
        container = os.path.basename(bundle)
        name = admission.records.name_of(container) if admission else Name()
        with contextlib.suppress(OSError):  # Docker's own record of it is left
            refusals.note(os.path.dirname(inventory_file), container, name, message)
        return REFUSED
    return 0


def _must_await_driver(admission: Admission) -> bool:
    """Tells whether the container has a lease and Docker restarts it by itself.

    At boot, dockerd can be up before NVML, and tries each container only once.
    """
    has_lease = spec.environment(admission.spec).get(LEASE, "").strip().isdigit()
    return has_lease and admission.records.restarts_by_itself(admission.container)


def _lists_gpus(inventory_file: str) -> bool:
    inventory = read_inventory(inventory_file)
    return inventory is not None and bool(inventory.cards)
