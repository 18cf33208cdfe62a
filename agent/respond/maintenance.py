"""Runs `pause`, `resume` and `reset`, which change the state files and nudge the daemon."""

import time
from dataclasses import replace

from agent.allocation.assignment import expand
from agent.config.schema import Config
from agent.gpus import condition, health
from agent.host.instance import NvmlMarker, nudge_daemon
from agent.host.machine import Machine
from agent.host.state_files import Stores
from agent.model.health import Symptom
from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import Pause, Xid
from agent.observe.observer import Observer
from agent.util.errors import AgentError

_CLOSE_TIMEOUT = 60.0


def pause(config: Config, seconds: float | None) -> None:
    """Pauses the agent for `seconds`, or until `resume`, and waits for its NVML process to end."""
    now = time.time()
    Stores(config.paths).pause.update(lambda _: Pause(now, now + seconds if seconds else None))
    nudge_daemon(config.paths.run)
    if not NvmlMarker(config.paths.run).wait_until_dropped(_CLOSE_TIMEOUT):
        raise AgentError(
            "The agent is paused, but its NVML process has not ended.",
            "It may be stuck in the driver; look for NVRM lines in `dmesg`.",
        )


def resume(config: Config) -> bool:
    """Ends any pause, and tells whether the agent was paused."""
    store = Stores(config.paths).pause
    was_paused = store.read().is_active(time.time())
    store.update(lambda _: Pause())
    nudge_daemon(config.paths.run)
    return was_paused


def reset_breaker(config: Config) -> bool:
    """Closes the breaker that stops replacements, and tells whether it was open."""
    store = Stores(config.paths).ledger
    was_open = store.read().breaker is not None
    store.update(lambda ledger: replace(ledger, breaker=None))
    nudge_daemon(config.paths.run)
    return was_open


def reset_faults(
    machine: Machine, config: Config, name: str | None
) -> tuple[list[Xid], list[tuple[Gpu, Symptom]]]:
    """Clears the Xids and overrules the symptoms of the named GPU, or of all, and returns both."""
    snapshot = Observer(machine, config).scan_once()
    faults, gpus = list(snapshot.xids), list(snapshot.gpus)
    if name is not None:
        gpus, buses = _named(name, snapshot)
        faults = [xid for xid in faults if xid.bus_id in buses]
    cards = {gpu.board: gpu for gpu in gpus}.values()
    symptoms = [(gpu, each.symptom) for gpu in cards for each in condition.ailments(gpu, snapshot)]
    boot_id, codes, stores = machine.kernel.boot_id, config.health.xids, Stores(config.paths)
    stores.xids.update(
        lambda old: health.clear(health.remember(old, faults, boot_id, codes), faults)
    )
    if by_card := [(gpu.board, symptom) for gpu, symptom in symptoms]:
        stores.overruled.update(lambda old: condition.overrule(old, by_card))
    nudge_daemon(config.paths.run)
    return faults, symptoms


def _named(name: str, snapshot: Snapshot) -> tuple[list[Gpu], list[str | None]]:
    """Returns the listed GPUs and all the bus ids that an index, a UUID or a bus id names."""
    uuids = {each for gpu in snapshot.gpus for each in (gpu.uuid, gpu.board)}
    uuid = expand(name, uuids.union(xid.gpu for xid in snapshot.xids if xid.gpu))
    gpus = [
        gpu
        for gpu in snapshot.gpus
        if uuid in (gpu.uuid, gpu.board) or name.lower() in (gpu.number, str(gpu.index), gpu.bus_id)
    ]
    buses = [gpu.bus_id for gpu in gpus]
    buses += [xid.bus_id for xid in snapshot.xids if name.lower() == xid.bus_id or uuid == xid.gpu]
    if not buses:
        fix = "Give an index, UUID or bus id from `status`."
        raise AgentError(f"No GPU here is {name!r}.", fix)
    return gpus, buses
