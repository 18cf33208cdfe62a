"""The gate's set-up: its keys in daemon.json, the runtime behind it, and its inventory."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from agent.allocation import assignment
from agent.allocation.formats import INVENTORY_FILE, RUNTIME_NAME, Card, Inventory
from agent.config import Config
from agent.errors import AgentError
from agent.model import Assessment, Gpu, Stub
from agent.rules import advertise, topology
from agent.rules.answers import accountable_uses
from agent.rules.health import faulty_gpus

_NVIDIA_RUNTIME = "nvidia-container-runtime"

Settings = Mapping[str, Any]


def default_runtime(settings: Settings) -> str:
    return str(settings.get("default-runtime") or "runc")


def runtimes(settings: Settings) -> dict[str, Any]:
    registered = settings.get("runtimes")
    return registered if isinstance(registered, dict) else {}


def has_replicas(resources: Iterable[str]) -> bool:
    return any(assignment.is_replica(entry.partition("=")[2]) for entry in resources)


def keys(settings: Settings, config: Config, earlier_default: str | None) -> dict[str, Any]:
    """Turned off, it stays registered: containers made under it still call it by name."""
    if config.gate.enabled:
        entry = {RUNTIME_NAME: {"path": str(config.gate.path)}}
        return {"runtimes": runtimes(settings) | entry, "default-runtime": RUNTIME_NAME}
    if default_runtime(settings) != RUNTIME_NAME:
        return {}
    # Written out even if it is runc, since a reload does not notice a key that was removed.
    usable = (name for name in (earlier_default, "nvidia") if name in {"runc", *runtimes(settings)})
    return {"default-runtime": next(usable, "runc")}


def differ_only_in_agent_keys(one: Settings, other: Settings) -> bool:
    defaults = {default_runtime(one), default_runtime(other)}
    same_default = len(defaults) == 1 or RUNTIME_NAME in defaults
    return same_default and others_digest(one) == others_digest(other)


def others_digest(settings: Settings) -> str:
    """Stands for all that the agent never writes."""
    rest = {k: v for k, v in settings.items() if k not in (advertise.KEY, "default-runtime")}
    rest["runtimes"] = runtimes(settings) | {RUNTIME_NAME: None}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def stub(settings: Settings, config: Config, earlier_default: str | None) -> Stub:
    default = default_runtime(settings)
    replaced = earlier_default or "nvidia" if default == RUNTIME_NAME else default
    return Stub(
        path=str(config.gate.path),
        next_runtime=_next_runtime(settings, config, replaced),
        inventory=str(config.paths.run / INVENTORY_FILE),
        deny=config.verify.unreserved == "deny",
    )


def _next_runtime(settings: Settings, config: Config, replaced: str) -> tuple[str, ...]:
    if config.gate.next_runtime:
        return (str(config.gate.next_runtime),)
    name = "nvidia" if replaced == "runc" else replaced
    entry = runtimes(settings).get(name, {"path": _NVIDIA_RUNTIME} if name == "nvidia" else {})
    path = str(entry.get("path", "")) if isinstance(entry, dict) else ""
    if not path or (name != "nvidia" and not PurePath(path).name.startswith(_NVIDIA_RUNTIME)):
        raise AgentError(
            f"The gate would take every container away from the runtime {replaced!r}.",
            f"If you want that, set gate.next_runtime to the path of {_NVIDIA_RUNTIME}.",
        )
    return (path, *map(str, entry.get("runtimeArgs") or ()))


def inventory(assessment: Assessment, config: Config) -> Inventory:
    snapshot = assessment.snapshot
    uuids = [gpu.uuid for gpu in snapshot.gpus]
    upcoming = Counter(advertise.gpus_in(snapshot.configured or (), uuids))
    live = (
        Counter(advertise.gpus_in(snapshot.engine.resources, uuids))
        if snapshot.engine
        else upcoming
    )
    faulty = faulty_gpus(snapshot)
    claimed = {(w.container.id, gpu) for w in assessment.workloads for gpu in w.assigned or ()}
    uses = accountable_uses(snapshot, assessment.workloads, config.verify)
    busy = {use.gpu for use in uses if (use.container, use.gpu) not in claimed}

    def card(gpu: Gpu) -> Card:
        uuid = gpu.uuid
        usable = uuid not in config.gpus.exclude and not gpu.mig_enabled
        leased = usable and config.gpus.leases(uuid)
        # A restart may apply the upcoming count before anyone writes the inventory again.
        slots = max(live[uuid], upcoming[uuid]) if usable and live[uuid] and not leased else 0
        result = Card(uuid, gpu.index, gpu.minor, gpu.memory_bytes, slots)
        if leased:
            result = result._replace(
                lease="after-restart" if live[uuid] or upcoming[uuid] else "yes"
            )
        return result._replace(faulty=uuid in faulty, busy=uuid in busy)

    return Inventory(
        assignment.variable_for(snapshot.kind),
        config.gate.placement,
        tuple(map(card, snapshot.gpus)),
        topology.scores(snapshot.gpus),
    )
