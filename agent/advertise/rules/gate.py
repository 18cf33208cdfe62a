"""Decides the gate's set-up: its keys in daemon.json, and the runtime behind it."""

import hashlib
import json
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any

from agent.allocation import assignment
from agent.allocation.formats import INVENTORY_FILE, RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import offer
from agent.model.setup import NVIDIA_RUNTIME, Flags, GateWrapper
from agent.model.snapshot import Engine
from agent.setup import labels
from agent.setup.runtimes import Settings, in_file, program_of, registered
from agent.util.errors import AgentError


def default_runtime(settings: Settings) -> str:
    """Returns the default runtime that daemon.json names, or runc if it names none."""
    return str(settings.get("default-runtime") or "runc")


def runtimes(settings: Settings) -> dict[str, Any]:
    """Returns the runtimes that daemon.json registers, by name."""
    return in_file(settings)


def with_flags_runtimes(settings: Settings, flags: Flags) -> Settings:
    """Adds the runtimes that only dockerd's flags register, as a reload would forget them."""
    return {**settings, "runtimes": registered(settings, flags)}


def needs_gate(resources: Iterable[str], counted: Collection[str]) -> bool:
    """Tells whether any entry is a replica, or a count under one of the `counted` variables.

    Counts that are not GPUs, such as VRAM=320, are not among those, and pass untouched.
    """
    pairs = map(offer.split_entry, resources)
    return any(
        assignment.is_replica(value)
        or (assignment.is_count(value) and assignment.variable_for(kind) in counted)
        for kind, value in pairs
    )


def keys(settings: Settings, path: PurePath | None, earlier_default: str | None) -> dict[str, Any]:
    """Returns the keys of daemon.json that turn on the gate at `path`, or with None turn it off.

    A gate that is turned off stays registered: containers made under it still call it by name.
    """
    if path is not None:
        entry = {RUNTIME_NAME: {"path": str(path)}}
        return {"runtimes": runtimes(settings) | entry, "default-runtime": RUNTIME_NAME}
    kept = {"runtimes": runtimes(settings)} if RUNTIME_NAME in runtimes(settings) else {}
    if default_runtime(settings) != RUNTIME_NAME:
        return kept
    # Written out even if it is runc, since a reload does not notice a key that was removed.
    usable = (name for name in (earlier_default, "nvidia") if name in {"runc", *runtimes(settings)})
    return {**kept, "default-runtime": next(usable, "runc")}


def in_use(current: Settings, backup: Settings, engine: Engine | None) -> dict[str, Any]:
    """Returns the keys that a rollback must carry over, because containers depend on them."""
    if RUNTIME_NAME not in runtimes(current):
        return {}
    carried: dict[str, Any] = {"runtimes": runtimes(current)}
    if engine is not None and RUNTIME_NAME in (engine.default_runtime, default_runtime(backup)):
        carried["default-runtime"] = engine.default_runtime
    return carried


def differ_only_in_agent_keys(one: Settings, other: Settings) -> bool:
    """Tells whether two versions of daemon.json differ only in what the agent writes."""
    defaults = {default_runtime(one), default_runtime(other)}
    same_default = len(defaults) == 1 or RUNTIME_NAME in defaults
    return same_default and others_digest(one) == others_digest(other)


def others_digest(settings: Settings) -> str:
    """Returns a hash of the settings that the agent never writes."""
    rest = {k: v for k, v in settings.items() if k not in (offer.KEY, "default-runtime")}
    if labels.MARK in labels.in_file(settings):
        rest[labels.KEY] = labels.merged(labels.in_file(settings), ())
    if not rest.get(labels.KEY):
        rest.pop(labels.KEY, None)
    rest["runtimes"] = runtimes(settings) | {RUNTIME_NAME: None}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def wrapper(settings: Settings, config: Config, earlier_default: str | None) -> GateWrapper:
    """Returns the settings of the gate's wrapper script, such as the runtime that it calls next.

    Raises AgentError if the gate would displace a default runtime other than runc or NVIDIA's,
    unless gate.next_runtime is set.
    """
    default = default_runtime(settings)
    replaced = earlier_default or "nvidia" if default == RUNTIME_NAME else default
    return GateWrapper(
        path=str(config.gate.path),
        next_runtime=_next_runtime(settings, config, replaced),
        inventory=str(config.paths.run / INVENTORY_FILE),
        deny=config.verify.unreserved == "deny",
        keeps_runc=replaced == "runc",
        state_folder=str(config.paths.state),
    )


def _next_runtime(settings: Settings, config: Config, replaced: str) -> tuple[str, ...]:
    if config.gate.next_runtime:
        return (str(config.gate.next_runtime),)
    name = "nvidia" if replaced == "runc" else replaced
    entry = runtimes(settings).get(name, {"path": NVIDIA_RUNTIME} if name == "nvidia" else {})
    path = program_of(entry)
    if not path or (name != "nvidia" and not PurePath(path).name.startswith(NVIDIA_RUNTIME)):
        raise AgentError(
            f"The gate would take every container away from the runtime {replaced!r}.",
            f"If you want that, set gate.next_runtime to the path of {NVIDIA_RUNTIME}.",
        )
    return (path, *map(str, entry.get("runtimeArgs") or ()))
