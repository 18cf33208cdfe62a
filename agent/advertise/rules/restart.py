"""Decides when dockerd may be restarted, and the file to go back to if it does not come up."""

from collections.abc import Sequence
from dataclasses import replace

from agent.advertise.rules import gate
from agent.allocation.assignment import is_count
from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import devices, offer
from agent.model.daemon_json import DaemonJson, parse
from agent.model.plan import Facts, Refuse, RestartDockerd, RestartObstacle
from agent.model.snapshot import Engine, NvmlReading
from agent.setup import labels, options, pending
from agent.util.errors import AgentError


def gpus_await_restart(facts: Facts) -> bool:
    """Tells whether the GPUs' entries, or the labels that describe them, await a restart."""
    return bool(pending.pending_gpus(facts.snapshot) or labels.pending(facts.snapshot))


def has_grounds(facts: Facts, config: Config) -> bool:
    """Tells whether enough is known of the GPUs to justify a restart.

    While no GPU answers, only the operator's wish to drop one is worth a restart.
    """
    if facts.reading.gpus:
        return True
    snapshot, known = facts.snapshot, NvmlReading(facts.silent)
    live = snapshot.engine.resources if snapshot.engine else ()
    dropped = set(live).difference(snapshot.configured or ())
    if offer.counts_in(dropped, snapshot.counted) and (config.gpus.exclude or config.gpus.lease):
        return True
    return any(devices.is_kept_back(offer.split_entry(e)[1], known, config.gpus) for e in dropped)


def labelled(facts: Facts) -> DaemonJson:
    """Returns the file that dockerd is restarted with: daemon.json with the agent's labels."""
    return labels.written(facts.file, labels.to_write(facts.snapshot))


def refusal_for(obstacles: Sequence[RestartObstacle]) -> Refuse | None:
    """Returns one refusal that gives every obstacle's cost and fix, or None if there are none."""
    if not obstacles:
        return None
    costs = ", and ".join(obstacle.cost for obstacle in obstacles)
    fixes = " ".join(obstacle.fix for obstacle in obstacles)
    return Refuse(f"dockerd was not restarted, as that {costs}.", fixes)


def restart_or_refusal(facts: Facts, unit: str, only_if_idle: bool) -> RestartDockerd | Refuse:
    """Returns the restart step, or a refusal if systemd cannot restart dockerd to any effect."""
    if not facts.launch.under_systemd:
        return Refuse(
            f"dockerd is not run by the systemd unit {unit}.",
            "Restart it the way you started it, or set docker.unit in the config.",
        )
    # The containers would be stopped for nothing.
    applies_the_file = gpus_await_restart(facts) and offer.FLAG not in facts.launch.flags
    if pending.awaits_unit_reload(facts.snapshot) and not (applies_the_file or facts.stopped):
        return Refuse(
            f"dockerd was not restarted, as systemd has not loaded the edited flags of {unit}.",
            f"Drain the node and run {pending.RELOAD_THE_UNIT}. Then try again.",
        )
    file = labelled(facts)
    relabels = None if file is facts.file else facts.file
    is_manager = facts.snapshot.engine is not None and facts.snapshot.engine.manager
    return RestartDockerd(facts.launch, file, _rollback(facts), only_if_idle, relabels, is_manager)


def keeps_backup(facts: Facts) -> bool:
    """Tells whether the next write must leave the present backup in place.

    After two writes with no restart between, the older file is the one that has run.
    """
    engine, backup = facts.snapshot.engine, _restorable_backup(facts)
    if engine is None or backup is None or engine.resources == facts.snapshot.configured:
        return False
    try:
        resources = offer.in_file(backup.settings, str(backup.path))
    except AgentError:
        return False
    return not offer.difference(
        resources, engine.resources, facts.snapshot.kind, facts.snapshot.counted
    )


def after_restart(facts: Facts) -> Facts:
    """Returns the facts as a successful restart will leave them."""
    snapshot, setup, file = facts.snapshot, facts.snapshot.dockerd, labelled(facts)
    engine = replace(
        snapshot.engine or Engine(version=""),
        resources=snapshot.configured or (),
        default_runtime=gate.default_runtime(facts.file.settings),
        labels=tuple(labels.in_file(file.settings)),
        cgroup_driver=options.cgroup_driver(setup) if setup else None,
        live_restore=False,
    )
    snapshot = replace(snapshot, engine=engine, containers=(), uses=())
    return replace(facts, snapshot=snapshot, file=file, stopped=False, file_is_in_force=True)


def _rollback(facts: Facts) -> DaemonJson | None:
    snapshot, engine = facts.snapshot, facts.snapshot.engine
    if labels.pending(snapshot) and not pending.pending_gpus(snapshot):
        return facts.file  # the backup is from before the last restart
    backup = _restorable_backup(facts)
    if backup is None or facts.managed_by:
        return None
    earlier = backup.with_settings(gate.in_use(facts.file.settings, backup.settings, engine))
    if engine is not None and labels.to_write(snapshot) is not None:
        ours = labels.with_our_names(engine.labels) if labels.MARK in engine.labels else ()
        earlier = labels.written(earlier, ours)
    listed = backup.settings.get(offer.KEY)
    resources = list(map(str, listed)) if isinstance(listed, list) else []
    known = (*(engine.resources if engine else ()), *(snapshot.configured or ()))
    counts = (entry for entry in resources if is_count(offer.split_entry(entry)[1]))
    if gate.needs_gate(resources, snapshot.counted):
        is_registered = RUNTIME_NAME in gate.runtimes(earlier.settings)
        return earlier.with_settings({"default-runtime": RUNTIME_NAME}) if is_registered else None
    if gate.default_runtime(backup.settings) == RUNTIME_NAME and not set(counts).issubset(known):
        return None  # they may be counts that the gate has since forgotten
    return earlier


def _restorable_backup(facts: Facts) -> DaemonJson | None:
    """Returns the backup, or an empty file, if it differs only in what the agent writes.

    Restoring any other would also undo what people have changed, such as the data root.
    """
    empty = parse(facts.file.path, b"{}\n")  # an empty file gets no backup of its own
    current = gate.with_flags_runtimes(facts.file.settings, facts.launch.flags)
    for backup in filter(None, (facts.backup, empty)):
        earlier = gate.with_flags_runtimes(backup.settings, facts.launch.flags)
        if gate.differ_only_in_agent_keys(earlier, current):
            return backup
    return None
