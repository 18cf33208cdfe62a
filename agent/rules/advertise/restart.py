"""When dockerd may be restarted, and the file to go back to if it does not come up."""

from dataclasses import replace

from agent.errors import AgentError
from agent.model.daemon_json import DaemonJson, parse
from agent.model.plan import Facts, Refuse, RestartDockerd
from agent.model.seen import Engine
from agent.rules.advertise import gate, offer, pending
from agent.rules.doctor import options


def gpus_await_restart(facts: Facts) -> bool:
    snapshot = facts.snapshot
    if snapshot.engine is None or snapshot.configured is None:
        return False
    return bool(offer.difference(snapshot.engine.resources, snapshot.configured, snapshot.kind))


def restart_or_refusal(facts: Facts, unit: str, only_if_idle: bool) -> RestartDockerd | Refuse:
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
    return RestartDockerd(facts.launch, facts.file, _rollback(facts), only_if_idle)


def keeps_backup(facts: Facts) -> bool:
    """After two writes with no restart between, the older file is the one that has run."""
    engine, backup = facts.snapshot.engine, _restorable_backup(facts)
    if engine is None or backup is None or engine.resources == facts.snapshot.configured:
        return False
    try:
        resources = offer.in_file(backup.settings, str(backup.path))
    except AgentError:
        return False
    return not offer.difference(resources, engine.resources, facts.snapshot.kind)


def after_restart(facts: Facts) -> Facts:
    """The node as a successful restart will leave it."""
    snapshot, setup = facts.snapshot, facts.snapshot.dockerd
    engine = replace(
        snapshot.engine or Engine(version=""),
        resources=snapshot.configured or (),
        default_runtime=gate.default_runtime(facts.file.settings),
        labels=tuple(facts.file.settings.get("labels") or ()),
        cgroup_driver=options.cgroup_driver(setup) if setup else None,
        live_restore=False,
    )
    snapshot = replace(snapshot, engine=engine, containers=(), uses=())
    return replace(facts, snapshot=snapshot, stopped=False, file_is_in_force=True)


def _rollback(facts: Facts) -> DaemonJson | None:
    backup = _restorable_backup(facts)
    if backup is None or facts.keeper:
        return None
    in_use = gate.in_use(facts.file.settings, backup.settings, facts.snapshot.engine)
    return backup.with_settings(in_use)


def _restorable_backup(facts: Facts) -> DaemonJson | None:
    """None if restoring it would also undo what people have changed, such as the data root."""
    empty = parse(facts.file.path, b"{}\n")  # an empty file gets no backup of its own
    current = gate.with_flags_runtimes(facts.file.settings, facts.launch.flags)
    for backup in filter(None, (facts.backup, empty)):
        earlier = gate.with_flags_runtimes(backup.settings, facts.launch.flags)
        if gate.differ_only_in_agent_keys(earlier, current):
            return backup
    return None
