"""Tells who holds which GPU, on whose account, and whether it is idle."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from agent.config.schema import Usage
from agent.model.activity import Account, Activity, GpuHold, GpuLoad, Holder, Load
from agent.model.assessment import Assessment, Finding, Workload
from agent.model.findings import new_finding
from agent.model.phrases import name_container, name_gpus
from agent.model.snapshot import Container
from agent.util.durations import format_duration

STACK_LABELS = ("com.docker.stack.namespace", "com.docker.compose.project")
_LONGEST_NAME = 200  # a label may be of any size
_FRESH = 90.0  # a running daemon brings its open holds up to date more often than this

Pids = Mapping[str, Sequence[int]]  # of one container, by GPU
Owners = Mapping[str, str]  # by a task's container id, as its service's label has it
OPT_OUT_LABEL = "swarm-gpu-agent.idle"


def account_of(container: Container, usage: Usage, owners: Owners | None = None) -> Account:
    """Returns the stack, service and owner to which the container's GPU time is charged.

    The container's own label wins over that of its service.
    """
    labels = container.labels
    stack = next((labels[key] for key in STACK_LABELS if labels.get(key)), "")
    owner = as_name(labels.get(usage.owner_label, "")) or (owners or {}).get(container.id, "")
    return Account(as_name(stack), as_name(container.service), owner)


def as_name(label: str) -> str:
    """Returns a label's value as it is charged: without spaces around it, and not too long."""
    return label.strip()[:_LONGEST_NAME]


def owners_of(holds: Iterable[GpuHold]) -> dict[str, str]:
    """Returns the owners that are on record for tasks, which stand until a manager says more."""
    return {hold.container: hold.account.owner for hold in holds if hold.account.service}


def held_by(workload: Workload) -> tuple[str, ...] | None:
    """Returns the GPUs that the workload holds, or None if that is not known.

    A monitor only watches, and a dead container holds nothing.
    """
    if workload.is_monitor or workload.container.state == "stopping":
        return ()
    return workload.assigned


def pids_by_container(assessment: Assessment) -> dict[str, dict[str, list[int]]]:
    """Groups the PIDs that use GPUs by container id, and then by GPU."""
    pids: dict[str, dict[str, list[int]]] = {}
    for use in assessment.snapshot.uses:
        pids.setdefault(use.container, {}).setdefault(use.gpu, []).append(use.pid)
    return pids


def memory_on(gpu: GpuLoad | None, pids: Iterable[int]) -> int | None:
    """Sums the bytes that these processes use on one GPU. Returns None if any is unknown."""
    total = 0
    for pid in pids:
        process = gpu.processes.get(pid) if gpu else None
        if process is None or process.memory_bytes is None:
            return None
        total += process.memory_bytes
    return total


def memory_of(workload: Workload, pids: Pids, load: Load) -> int | None:
    """Sums the bytes that a container uses on all GPUs. Returns None if any part is unknown."""
    if not workload.use_known:
        return None
    parts = [memory_on(load.get(gpu), on_it) for gpu, on_it in pids.items()]
    return None if None in parts else sum(filter(None, parts))


def least_idle(of_each_gpu: Collection[float | None]) -> float | None:
    """Returns a holder's shortest idle time over its GPUs, or None if that is not known.

    Work on one GPU settles it. Otherwise the times of all must be known.
    """
    known = [seconds for seconds in of_each_gpu if seconds is not None]
    if known and (len(known) == len(of_each_gpu) or min(known) == 0):
        return min(known)
    return None


def activity_of_scan(
    assessment: Assessment,
    load: Load,
    usage: Usage,
    open_holds: Collection[GpuHold] = (),
    uptime: float = 0.0,
) -> Activity:
    """Returns the activity that a single scan shows, without a meter.

    Only a running daemon's `open_holds` tell of idleness, and of the owners of services.
    """
    idle = {
        (hold.container, hold.started_at, hold.gpu): hold.idle_seconds
        for hold in open_holds
        if 0 <= uptime - hold.last_seen_uptime <= _FRESH
    }
    if assessment.snapshot.pause is not None:  # then the daemon is not scanning
        idle = {}
    pids, owners, holders = pids_by_container(assessment), owners_of(open_holds), {}
    for workload in assessment.workloads:
        container, held = workload.container, held_by(workload) or ()
        if not held and not workload.seen_on:
            continue
        of_each_gpu = [idle.get((container.id, container.started_at, gpu)) for gpu in held]
        holders[container.id] = Holder(
            account_of(container, usage, owners),
            memory_of(workload, pids.get(container.id, {}), load),
            held_since=container.started if held else None,
            idle_seconds=least_idle(of_each_gpu) if workload.use_known else None,
        )
    return Activity(load, holders)


class Idleness(NamedTuple):
    """Holds as much of the meter's state as findings depend on. It seldom changes."""

    too_long: frozenset[tuple[str, str]] = frozenset()  # container id and GPU
    in_doubt: frozenset[str] = frozenset()  # containers not seen at work since the daemon began


def findings(
    assessment: Assessment, idleness: Idleness, usage: Usage, owners: Owners
) -> Iterator[Finding]:
    """Yields `idle-reservation` for each container with a GPU idle for `usage.idle_after`."""
    if usage.idle_after is None or not idleness.too_long:
        return
    for workload in filter(_may_alert, assessment.workloads):
        container = workload.container
        idle = [gpu for gpu in workload.assigned or () if (container.id, gpu) in idleness.too_long]
        if not idle:
            continue
        owner = account_of(container, usage, owners).owner
        whose = f"Its owner is {owner}." if owner else f"It has no {usage.owner_label} label."
        gpus, limit = name_gpus(idle, assessment.snapshot.gpus), format_duration(usage.idle_after)
        what = f"holds {gpus}, but has done no work there for at least {limit}"
        yield new_finding(
            "idle-reservation",
            subject=container.id,
            message=f"{name_container(container)} {what}. {whose}",
            fix="Ask its owner to stop it, or to reserve fewer GPUs. If it is meant to wait, give "
            f"its container the label {OPT_OUT_LABEL}=ok.",
            container=container.id,
            service=container.service,
            task=container.title,
            gpus=tuple(idle),
        )


def undecided(assessment: Assessment, idleness: Idleness) -> frozenset[str]:
    """Returns the containers whose idle finding is not disproved, even if it cannot open now."""
    suspects = idleness.in_doubt.union(container for container, _ in idleness.too_long)
    workloads = filter(None, map(assessment.workload, suspects))
    return frozenset(workload.container.id for workload in workloads if _may_alert(workload))


def _may_alert(workload: Workload) -> bool:
    """Tells whether the workload may be reported as idle.

    As with the label for restarts, any value but a plain yes opts out.
    """
    label = workload.container.labels.get(OPT_OUT_LABEL, "true")
    return not workload.exempt and label.strip().lower() in ("true", "yes", "1")
