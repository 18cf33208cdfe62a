"""What `doctor --try` asks for: one GPU in each way that this node hands them out."""

from agent.allocation import assignment
from agent.allocation.request import LEASE
from agent.config.schema import Config
from agent.doctor.records import Ask
from agent.gpus import offer
from agent.gpus.cordons import cordoned_gpus
from agent.gpus.counts import counted_variables
from agent.gpus.devices import devices, named_by
from agent.gpus.health import faulty_gpus
from agent.model.snapshot import Gap, Snapshot
from agent.setup.runtime import gate_is_on
from agent.verify.answers import workloads

_MOST_FROM_SWARM = 8


def obstacle(snapshot: Snapshot, config: Config) -> Gap | None:
    """Why no container can be tried, if that is so."""
    if snapshot.engine is None:
        silent = Gap("docker", "Docker did not answer.", "Start it.")
        return next((gap for gap in snapshot.gaps if gap.source == "docker"), silent)
    if not asks(snapshot, config):
        fix = "Once `docker info` lists a GPU, run `swarm-gpu-agent doctor --try` again."
        return Gap("docker", "The running dockerd advertises no GPU.", fix)
    return None


def asks(snapshot: Snapshot, config: Config) -> list[Ask]:
    live = snapshot.engine.resources if snapshot.engine else ()
    present = devices(snapshot.reading)
    ids = [device.id for device in present]
    unfit = {*faulty_gpus(snapshot), *cordoned_gpus(snapshot)}
    held = {gpu for each in workloads(snapshot, config.verify) for gpu in each.assigned or ()}

    def rank(ask: Ask) -> tuple[bool, bool]:
        device = named_by(ask.value, ids)
        return device in unfit, device in held

    # The toolkit treats each differently: a GPU, a MIG instance, and a value that names neither.
    alike: dict[tuple[str, bool, bool], list[Ask]] = {}
    counted = counted_variables(snapshot, config, None)
    counts = [e for e in live if assignment.variable_for(offer.split_entry(e)[0]) in counted]
    for entry in (*offer.gpu_entries(live, snapshot.kind), *counts):
        kind, value = offer.split_entry(entry)
        sort = (kind, assignment.names_mig_device(value), named_by(value, ids) is None)
        # Of a count, Swarm tells a task only how many it has reserved.
        ask = Ask(assignment.variable_for(kind), "1" if assignment.is_count(value) else value)
        alike.setdefault(sort, []).append(ask)
    found = [min(group, key=rank) for group in alike.values()][:_MOST_FROM_SWARM]

    advertised = offer.gpus_in(live, ids)
    for_lease = (d for d in present if d.is_leased(config.gpus) and not d.is_excluded(config.gpus))
    if gate_is_on(snapshot) and any(device.id not in advertised for device in for_lease):
        found.append(Ask(LEASE, "1"))
    return found
