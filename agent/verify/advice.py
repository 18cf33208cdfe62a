"""Words the next step for a container that has drifted, fitted to what it is and to its node."""

from collections.abc import Iterator, Sequence

from agent.allocation.request import LEASE
from agent.config.schema import Config
from agent.gpus.devices import devices
from agent.gpus.kinds import kind_of
from agent.model.assessment import Workload
from agent.model.phrases import TURN_ON_THE_GATE, name_container
from agent.model.snapshot import Snapshot
from agent.setup.runtime import gate_is_on

_LET_IT_FINISH = "is already shutting down, so let it finish."


def replace_step(workload: Workload) -> str:
    """Returns a sentence on how to replace the container, or to let it finish shutting down."""
    container = workload.container
    if container.told_to_stop:
        return f"It {_LET_IT_FINISH}"
    if container.service:
        how = f"run `docker service update --force {container.service}` on a manager"
    elif workload.bypasses_gate or container.runtime == "runc":  # a restart keeps the runtime
        how = "create it anew"
    else:
        how = f"run `docker restart {container.name}`"
    return f"Once its job can be interrupted, {how}."


def for_double_booking(latest: Workload, earlier: Sequence[Workload], snapshot: Snapshot) -> str:
    """Returns the next step for `latest`, which was assigned a GPU that `earlier` already hold."""
    staying = [each for each in (*earlier, latest) if not each.container.told_to_stop]
    if len(staying) < 2:
        leaving = next(each for each in (*earlier, latest) if each.container.told_to_stop)
        return f"{name_container(leaving.container)} {_LET_IT_FINISH}"
    if gate_is_on(snapshot):
        return replace_step(staying[-1])
    if not any(each.container.service for each in staying):
        return f"Start one of them with another GPU, or {TURN_ON_THE_GATE} and create it anew."
    return (
        "Swarm loses track of GPUs when a manager restarts, and gives a killed task the same one "
        f"again. So {TURN_ON_THE_GATE} before you replace one of the two."
    )


def for_unreserved_use(owner: Workload | None, gpu: str, snapshot: Snapshot, config: Config) -> str:
    """Returns the next step for a use of a GPU that was not reserved.

    `owner` is None for a host process.
    """
    if owner is None:
        return "Stop it, set its GPU aside with gpus.exclude, or list it under verify.exempt."
    if owner.container.told_to_stop:
        return f"It {_LET_IT_FINISH}"
    ways = "; or ".join(_ways_to_get(gpu, owner, snapshot, config))
    if not ways:
        return "Stop it, or list it under verify.exempt."
    first = f"drop {LEASE}=monitor, which is only for looking, and " if owner.is_monitor else ""
    return f"To give it a GPU, {first}{ways}. Otherwise stop it, or list it under verify.exempt."


def _ways_to_get(gpu: str, owner: Workload, snapshot: Snapshot, config: Config) -> Iterator[str]:
    service = owner.container.service
    offered = [each for each in devices(snapshot.reading) if not each.is_excluded(config.gpus)]
    leased = [each for each in offered if each.is_leased(config.gpus)]
    if len(leased) < len(offered) and snapshot.engine is not None and snapshot.engine.in_swarm:
        kinds = (kind_of(each, snapshot.kind, config) for each in snapshot.gpus if each.uuid == gpu)
        one = f"{next(kinds, snapshot.kind)}=1"
        if service:
            yield f"run `docker service update --generic-resource-add {one} {service}` on a manager"
        else:
            yield f"run it as a service with `--generic-resource {one}`"
    if leased:
        first = "" if gate_is_on(snapshot) else f"{TURN_ON_THE_GATE} and "
        if service:
            yield f"{first}run `docker service update --env-add {LEASE}=1 {service}` on a manager"
        else:
            yield f"{first}create it anew with `-e {LEASE}=1`"
