"""What the gate may choose from."""

from collections import Counter

from agent.allocation import assignment
from agent.allocation.formats import Card, Inventory
from agent.config import Config
from agent.model import Assessment, Gpu
from agent.rules import advertise, topology
from agent.rules.answers import accountable_uses
from agent.rules.health import faulty_gpus


def inventory(assessment: Assessment, config: Config) -> Inventory:
    snapshot = assessment.snapshot
    upcoming = snapshot.configured or ()
    live = snapshot.engine.resources if snapshot.engine else upcoming
    present = [gpu.uuid for gpu in snapshot.gpus]
    kinds = advertise.kinds_by_gpu(live, present)
    # Swarm goes on handing out a GPU that was lost or removed before the agent ever saw it.
    absent = [u for u in kinds if u not in present and (snapshot.gpus_complete or snapshot.lost)]
    gpus = (*snapshot.gpus, *(Gpu(uuid, -1, None, "") for uuid in absent))
    # A restart may apply the upcoming list before anyone writes the inventory again.
    slots = Counter(advertise.gpus_in(live, present)) | Counter(
        advertise.gpus_in(upcoming, present)
    )
    faulty = {*faulty_gpus(snapshot), *absent}
    claimed = {(w.container.id, gpu) for w in assessment.workloads for gpu in w.assigned or ()}
    uses = accountable_uses(snapshot, assessment.workloads, config.verify)
    busy = {use.gpu for use in uses if (use.container, use.gpu) not in claimed}

    def card(gpu: Gpu) -> Card:
        uuid = gpu.uuid
        plain = Card(uuid, gpu.index, gpu.minor, gpu.memory_bytes, slots[uuid])
        plain = plain._replace(faulty=uuid in faulty, busy=uuid in busy)
        if uuid in config.gpus.exclude or gpu.mig_enabled:
            return plain
        if config.gpus.leases(uuid):
            return plain._replace(lease="after-restart" if slots[uuid] else "yes")
        variable = assignment.variable_for(kinds[uuid]) if uuid in kinds else ""
        return plain._replace(substitute_for=variable)

    variable = assignment.variable_for(snapshot.kind)
    return Inventory(variable, config.gate.placement, tuple(map(card, gpus)), topology.scores(gpus))
