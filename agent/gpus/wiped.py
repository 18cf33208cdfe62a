"""Notices that dockerd lists MIG instances which are gone and have not been made again.

A reboot or a GPU reset destroys a GPU's instances, and may end its MIG mode too. Their entries are
then worth keeping: an instance that is made again in the same place usually has the same UUID.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from agent.allocation import assignment
from agent.config.schema import Config
from agent.gpus.devices import Device, devices, is_kept_back, named_by
from agent.gpus.kinds import kind_of
from agent.model.phrases import listing, name_gpus
from agent.model.snapshot import Gpu, NvmlReading

CODE = "mig-instances-gone"

Pair = tuple[str, str]  # the kind and the value of an entry


@dataclass(frozen=True)
class Wiped:
    """Holds the entries whose MIG instances are gone, and the GPUs that may have had them."""

    entries: tuple[Pair, ...]
    gpus: tuple[Gpu, ...]  # all in MIG mode with no instances, or else all whole

    @property
    def kinds(self) -> list[str]:
        """Lists the kinds of the entries, each once."""
        return list(dict(self.entries))

    @property
    def has_left_mig_mode(self) -> bool:
        """Tells whether the GPUs are whole again."""
        return not self.gpus[0].mig_enabled

    @property
    def message(self) -> str:
        """Says what is gone, and how the GPUs show that."""
        gone = f"The MIG instances under {listing(self.kinds)} are gone, as after a reboot"
        if self.has_left_mig_mode:
            return f"{gone}: no GPU is in MIG mode."
        names = name_gpus((gpu.uuid for gpu in self.gpus), self.gpus)
        state = "is in MIG mode and has" if len(self.gpus) == 1 else "are in MIG mode and have"
        return f"{gone}: {names} {state} no instances."

    @property
    def fix(self) -> str:
        """Says how to get the instances back for good, or else to give them up."""
        mode = "`nvidia-smi -i GPU -mig 1` and " if self.has_left_mig_mode else ""
        return (
            f"Create them again: run `swarm-gpu-agent pause`, {mode}"
            "`nvidia-smi mig -i GPU -cgi PROFILES -C`, then `swarm-gpu-agent resume`. Have that "
            "done at each boot, before swarm-gpu-agent-sync.service, as nvidia-mig-manager.service "
            "does. To give them up instead, drain the node and run "
            "`swarm-gpu-agent sync --restart-docker`."
        )


def subject(kind: str) -> str:
    """Returns the subject of the finding about one kind, which no service or container can have."""
    return f"mig/{kind}"


def finding_key(kind: str) -> str:
    """Returns the key by which other nodes know that finding."""
    return f"start-failing:{subject(kind)}"


def instances(
    pairs: Iterable[Pair],
    default_kind: str,
    reading: NvmlReading,
    config: Config,
    counted: Collection[str],
) -> Wiped | None:
    """Finds the listed instances that are gone. A new layout, or a partial reading, gives None.

    `counted` are the variables of the kinds whose counts are the gate's.
    """
    if not reading.complete:
        return None
    pairs = [pair for pair in pairs if not is_kept_back(pair[1], reading, config.gpus)]
    ours = [gpu for gpu in reading.gpus if _is_for_swarm(gpu, config)]
    counts = {
        kind: int(value)
        for kind, value in pairs
        if value.isascii() and value.isdigit() and assignment.variable_for(kind) in counted
    }
    return _by_name(pairs, ours, reading) or _by_count(counts, ours, default_kind, config)


def _is_for_swarm(gpu: Gpu, config: Config) -> bool:
    device = Device(gpu.uuid, (gpu,))
    return not (device.is_excluded(config.gpus) or device.is_leased(config.gpus))


def _by_name(pairs: Sequence[Pair], ours: Sequence[Gpu], reading: NvmlReading) -> Wiped | None:
    ids = [device.id for device in devices(reading)]
    stale = [(k, v) for k, v in pairs if assignment.names_device(v) and not named_by(v, ids)]
    gone = tuple(pair for pair in stale if _is_instance_uuid(pair[1]))
    listed = {named_by(value, ids) for _, value in pairs}
    unlisted = tuple(gpu for gpu in ours if gpu.uuid not in listed)
    if not gone or any(gpu.mig for gpu in unlisted):  # others have taken their place
        return None
    if empty := tuple(gpu for gpu in ours if gpu.mig_enabled):
        return Wiped(gone, empty)
    # Where a whole GPU's entry is stale too, the cards have changed.
    if unlisted and len(gone) == len(stale) and not any(gpu.mig for gpu in ours):
        return Wiped(gone, unlisted)
    return None


def _is_instance_uuid(value: str) -> bool:
    uuid = assignment.canonical(assignment.gpu_of(value))
    return assignment.names_mig_device(uuid) and assignment.is_full_uuid(uuid)


def _by_count(
    counts: dict[str, int], ours: Sequence[Gpu], default_kind: str, config: Config
) -> Wiped | None:
    kinds = [kind_of(gpu, default_kind, config) for gpu in ours if not gpu.mig_enabled]
    # By kind, how many more tasks its devices could take than its count admits.
    spare = {k: kinds.count(k) * config.gpus.replicas - counts.get(k, 0) for k in (*counts, *kinds)}
    rules = config.gpus.kinds
    only_instances = {config.mig.resource_kind, *(k for k in rules if rules[k].mig_profile)}
    only_instances.discard(default_kind)

    if gpus := tuple(gpu for gpu in ours if gpu.mig_enabled):
        by_memory = (kind for kind in rules if rules[kind].min_memory is not None)
        possible = {*only_instances, *by_memory, config.mig.resource_kind or default_kind}
    elif any(n > 0 for n in spare.values()) and not any(gpu.mig for gpu in ours):
        # A short count that whole GPUs share could as well mean that a card was taken out.
        gpus, possible = tuple(ours), only_instances
    else:
        return None
    short = tuple((k, str(count)) for k, count in counts.items() if k in possible and spare[k] < 0)
    return Wiped(short, gpus) if short else None
