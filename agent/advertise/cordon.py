"""Runs `cordon` and `uncordon`. The gate reads their file itself, so they need no daemon.

Each returns the lines to print, on this node or for `cluster cordon` on a manager.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from agent.advertise.rules import cordoning
from agent.config.schema import Config
from agent.host import gate
from agent.host.instance import daemon_runs, nudge_daemon
from agent.host.machine import this_machine
from agent.host.state_files import Stores
from agent.model.phrases import listing
from agent.model.stored import Cordons
from agent.observe.observer import Observer
from agent.usage import database, write
from agent.usage.records import HistoryEntry
from agent.usage.rules import entries
from agent.util.errors import AgentError
from agent.verify.assess import assess

_MAX_BY = 100


def cordon(config: Config, name: str, reason: str, by: str) -> list[str]:
    """Cordons the GPU with that index or UUID, and says what follows from that."""
    seen, store = _scan(config), Stores(config.paths).cordons
    wanted = replace(cordoning.cordon_for(name, reason, seen), by=by[:_MAX_BY])
    assessment = assess(seen.snapshot, config)
    if fresh := cordoning.inventory_for_gate(assessment, config, seen.published):
        gate.update_inventory(config.paths.run, lambda _: fresh)
    placed = store.update(lambda old: cordoning.with_cordon(old, wanted)).cordons[-1]
    nudge_daemon(config.paths.run)
    return [
        f"Cordoned {placed.title}.",
        *cordoning.consequences(placed, assessment, config),
        *_record(entries.cordon(replace(placed, since=seen.snapshot.taken_at)), config),
        *store.unsaved_notes(),
    ]


def uncordon(config: Config, name: str) -> list[str]:
    """Lifts the cordons on a GPU and on its MIG instances, or says that it had none."""
    seen, store = _scan(config), Stores(config.paths).cordons
    lifted = cordoning.to_lift(name, seen)
    gpus = {each.gpu for each in lifted}
    store.update(lambda old: Cordons(tuple(each for each in old.cordons if each.gpu not in gpus)))
    nudge_daemon(config.paths.run)
    titles = listing(each.title for each in lifted)
    lines = [f"Uncordoned {titles}." if lifted else "That GPU was not cordoned."]
    for each in lifted:
        lines += _record(entries.uncordon(each.gpu, seen.snapshot.taken_at), config)
    return [*lines, *store.unsaved_notes()]


def _record(entry: HistoryEntry, config: Config) -> Iterator[str]:
    """Writes an entry to the history, and yields a note if that fails."""
    try:
        write.record(database.path_of(config.paths), entry)
    except AgentError as error:
        until = " until the daemon can record it" if daemon_runs(config.paths.run) else ""
        yield f"note: `history` will not show this{until}. {error.cause} {error.fix}"


def _scan(config: Config) -> cordoning.GpuEvidence:
    with contextlib.closing(this_machine(config)) as machine:
        observer = Observer(machine, config)
        snapshot = observer.scan_once()
    published = gate.read_inventory(config.paths.run)
    return cordoning.GpuEvidence(
        snapshot, observer.stored.gpus(), published, observer.stored.cards()
    )
