"""Runs `cordon` and `uncordon`. The gate reads their file itself, so they need no daemon."""

from agent.advertise.executor import Executor, Listener
from agent.advertise.rules import cordoning
from agent.config.schema import Config
from agent.host import gate
from agent.host.instance import daemon_runs, nudge_daemon
from agent.host.machine import Machine
from agent.host.state_files import Stores
from agent.model.stored import Cordon, Cordons
from agent.observe.observer import Observer
from agent.usage import database, write
from agent.usage.records import HistoryEntry
from agent.usage.rules import entries
from agent.util.errors import AgentError
from agent.verify.assess import assess


def cordon(
    machine: Machine, config: Config, listener: Listener, name: str, reason: str
) -> tuple[Cordon, list[str]]:
    """Cordons a GPU, and returns the cordon with notes for the operator."""
    seen = _scan(machine, config)
    wanted, assessment = cordoning.cordon_for(name, reason, seen), assess(seen.snapshot, config)
    Executor(machine, config, listener).carry_out(
        cordoning.plan_gate(assessment, config, seen.published)
    )
    stored = Stores(config.paths).cordons.update(lambda old: cordoning.with_cordon(old, wanted))
    placed = stored.cordons[-1]
    nudge_daemon(config.paths.run)
    _record(entries.cordon(placed.gpu, placed.reason, seen.snapshot.taken_at), config, listener)
    return placed, list(cordoning.consequences(placed, assessment, config))


def uncordon(machine: Machine, config: Config, listener: Listener, name: str) -> tuple[Cordon, ...]:
    """Lifts the cordons on a GPU and on its MIG instances, and returns them."""
    seen = _scan(machine, config)
    lifted = cordoning.to_lift(name, seen)
    gpus = {each.gpu for each in lifted}
    Stores(config.paths).cordons.update(
        lambda old: Cordons(tuple(each for each in old.cordons if each.gpu not in gpus))
    )
    nudge_daemon(config.paths.run)
    for each in lifted:
        _record(entries.uncordon(each.gpu, seen.snapshot.taken_at), config, listener)
    return lifted


def _record(entry: HistoryEntry, config: Config, listener: Listener) -> None:
    try:
        write.record(database.path_of(config.paths), entry)
    except AgentError as error:
        until = " until the daemon can record it" if daemon_runs(config.paths.run) else ""
        listener.warn(f"`history` will not show this{until}. {error.cause} {error.fix}")


def _scan(machine: Machine, config: Config) -> cordoning.GpuEvidence:
    observer = Observer(machine, config)
    snapshot = observer.scan_once()
    machine.nvml.close()
    published = gate.read_inventory(config.paths.run)
    return cordoning.GpuEvidence(
        snapshot, observer.stored.gpus(), published, observer.stored.cards()
    )
