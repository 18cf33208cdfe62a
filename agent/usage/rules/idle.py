"""`idle-reservation`: a held GPU that has done no work for `usage.idle_after`."""

from collections.abc import Iterator
from typing import NamedTuple

from agent.config.schema import Usage
from agent.model.assessment import Assessment, Finding, Workload
from agent.model.phrases import name_container, name_gpus
from agent.usage.rules.holders import account_of
from agent.util.durations import format_duration

OPT_OUT_LABEL = "swarm-gpu-agent.idle"


class Idleness(NamedTuple):
    """As much of the meter as findings depend on. It changes seldom."""

    too_long: frozenset[tuple[str, str]] = frozenset()  # container id and GPU
    in_doubt: frozenset[str] = frozenset()  # containers not seen at work since the daemon began


def findings(assessment: Assessment, idleness: Idleness, usage: Usage) -> Iterator[Finding]:
    if usage.idle_after is None or not idleness.too_long:
        return
    for workload in filter(_may_alert, assessment.workloads):
        container = workload.container
        idle = [gpu for gpu in workload.assigned or () if (container.id, gpu) in idleness.too_long]
        if not idle:
            continue
        owner = account_of(container, usage).owner
        whose = f"Its owner is {owner}." if owner else f"It has no {usage.owner_label} label."
        gpus, limit = name_gpus(idle, assessment.snapshot.gpus), format_duration(usage.idle_after)
        what = f"holds {gpus}, but has done no work there for at least {limit}"
        yield Finding(
            "idle-reservation",
            "warning",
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
    """The containers whose finding is not disproved, whether or not it can be raised now."""
    suspects = idleness.in_doubt.union(container for container, _ in idleness.too_long)
    workloads = filter(None, map(assessment.workload, suspects))
    return frozenset(workload.container.id for workload in workloads if _may_alert(workload))


def _may_alert(workload: Workload) -> bool:
    """As with the label for restarts, any value but a plain yes opts out."""
    label = workload.container.labels.get(OPT_OUT_LABEL, "true")
    return not workload.exempt and label.strip().lower() in ("true", "yes", "1")
