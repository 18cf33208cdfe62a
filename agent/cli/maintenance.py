"""`pause`, `resume` and `reset`: they change the state files, and nudge the daemon."""

import contextlib
import time
from dataclasses import replace

import click

from agent.allocation.assignment import expand
from agent.config import Config
from agent.durations import format_duration
from agent.errors import AgentError
from agent.host.instance import NvmlMarker, nudge_daemon
from agent.host.state_files import Stores
from agent.model.stored import Pause
from agent.phrases import listing
from agent.rules.verify import health

_CLOSE_TIMEOUT = 60.0


def pause(config: Config, seconds: float | None) -> None:
    now = time.time()
    Stores(config.paths).pause.update(lambda _: Pause(now, now + seconds if seconds else None))
    nudge_daemon(config.paths.run)
    if not NvmlMarker(config.paths.run).wait_until_dropped(_CLOSE_TIMEOUT):
        raise AgentError(
            "The agent is paused, but its NVML process has not ended.",
            "It may be stuck in the driver; look for NVRM lines in `dmesg`.",
        )
    end = f"for {format_duration(seconds)}" if seconds else "until `swarm-gpu-agent resume`"
    click.echo(f"Paused {end}: nothing is restarted, and NVML is closed.")


def resume(config: Config) -> None:
    store = Stores(config.paths).pause
    was_paused = store.read().is_active(time.time())
    store.update(lambda _: Pause())
    nudge_daemon(config.paths.run)
    click.echo("Resumed." if was_paused else "The agent was not paused.")


def reset_breaker(config: Config) -> None:
    store = Stores(config.paths).ledger
    was_open = store.read().breaker is not None
    store.update(lambda ledger: replace(ledger, breaker=None))
    nudge_daemon(config.paths.run)
    click.echo(
        "Closed the breaker; the budgets stand." if was_open else "The breaker was not open."
    )


def reset_faults(config: Config, name: str | None) -> None:
    from agent.host.machine import this_machine
    from agent.observe.observer import Observer

    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        snapshot = observer.look_once()
    xids = list(snapshot.xids)
    if name is not None:
        uuid = expand(name, {each for gpu in snapshot.gpus for each in (gpu.uuid, gpu.board)})
        buses = [
            gpu.bus_id
            for gpu in snapshot.gpus
            if uuid in (gpu.uuid, gpu.board) or name in (gpu.number, str(gpu.index))
        ]
        if not buses:
            raise AgentError(f"No GPU here is {name!r}.", "Give an index or UUID from `status`.")
        xids = [xid for xid in xids if xid.bus_id in buses]
    boot_id, codes = machine.kernel.boot_id, config.health.xids
    observer.stores.xids.update(
        lambda old: health.clear(health.remember(old, xids, boot_id, codes), xids)
    )
    nudge_daemon(config.paths.run)
    cleared = listing(f"Xid {xid.code} at {xid.bus_id}" for xid in xids)
    click.echo(f"Cleared {cleared}." if xids else "There was no Xid to clear.")
