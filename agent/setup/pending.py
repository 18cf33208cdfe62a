"""Tells whether dockerd awaits a restart. `status`, `doctor`, `sync` and the daemon ask here."""

from agent.gpus import offer
from agent.model.snapshot import Snapshot
from agent.setup import blockers, labels, options
from agent.setup.blockers import LIVE_RESTORE

# systemd restarts a unit as it has loaded it, so an edit on disk needs this first.
RELOAD_THE_UNIT = "`systemctl daemon-reload`, which can take the GPUs from running containers"


def pending_restart(snapshot: Snapshot) -> str:
    """Says how dockerd's settings on disk differ from those in force, in what needs a restart.

    The text completes "it ...", and is empty if they do not differ, or if either is unknown.
    """
    engine, setup = snapshot.engine, snapshot.dockerd
    if engine is None or snapshot.configured is None:
        return ""
    changes = [pending_gpus(snapshot), labels.pending(snapshot)]
    if setup is not None:
        driver = options.cgroup_driver(setup)
        if driver and engine.cgroup_driver and driver != engine.cgroup_driver:
            changes.append(f"sets the cgroup driver to {driver}")
        key = LIVE_RESTORE
        if engine.live_restore and not (
            setup.settings.get(key) or blockers.is_on(setup.flags, key)
        ):
            changes.append("turns live restore off")
    return "; ".join(filter(None, changes))


def pending_gpus(snapshot: Snapshot) -> str:
    """Says which GPU entries a restart of dockerd would add or drop. The text is empty if none."""
    if snapshot.engine is None or snapshot.configured is None:
        return ""
    live = snapshot.engine.resources
    return offer.difference(live, snapshot.configured, snapshot.kind, snapshot.counted)


def awaits_unit_reload(snapshot: Snapshot) -> bool:
    """Tells whether dockerd's unit has other flags on disk than systemd has loaded."""
    return snapshot.dockerd is not None and snapshot.dockerd.unit.is_edited
