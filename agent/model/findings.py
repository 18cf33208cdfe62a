"""Lists every kind of finding. A test checks the table in docs/findings.md against this one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent.model.assessment import Finding, Severity

Code = Literal[
    "wrong-gpu",
    "over-exposed",
    "unreachable",
    "double-booked",
    "unreserved-use",
    "invalid-assignment",
    "gpu-fault",
    "gpu-degraded",
    "start-failing",
    "crash-looping",
    "gpu-awaited",
    "restart-pending",
    "poor-placement",
    "evidence-missing",
    "breaker-open",
    "idle-reservation",
    "books-failing",
    "config-invalid",
    "part-failing",
    "gate-failing",
    "cluster-cut-off",
    "counts-unsafe",
    "eviction-risk",
    "leaked",
    "stranded",
    "no-agent",
]


class FindingKind(NamedTuple):
    """Holds what all findings with one code have in common."""

    severity: Severity  # unless its rule knows better
    cure: str  # likewise
    # "if it lasts": not if it is over before its group is sent, as after a restart of dockerd.
    alerts: Literal["yes", "if it lasts", "no"] = "yes"
    # Who raises it: the rules from a snapshot, the running daemon, or `cluster status`.
    raised_by: Literal["snapshot", "daemon", "cluster"] = "snapshot"
    # Whether missing evidence can hide it. If so, `has_ended` says what disproves it.
    can_hide: bool = True


_REPLACE = "Mend its cause, then replace the task."

FINDINGS: dict[Code, FindingKind] = {
    "wrong-gpu": FindingKind("critical", _REPLACE),
    "over-exposed": FindingKind("warning", _REPLACE),
    "unreachable": FindingKind("critical", _REPLACE),
    "double-booked": FindingKind("critical", "Turn on the gate, then replace one of the tasks."),
    "unreserved-use": FindingKind("warning", "Reserve a GPU for it, stop it, or exempt it."),
    "invalid-assignment": FindingKind("warning", "Run `sync`, then restart dockerd."),
    "gpu-fault": FindingKind("critical", "Cordon the GPU, then reset it or reboot."),
    "gpu-degraded": FindingKind("warning", "Check its cooling, power or seating, as it says."),
    "start-failing": FindingKind("warning", "Do as the runtime's error says."),
    "crash-looping": FindingKind("warning", "Read the service's output."),
    "gpu-awaited": FindingKind(
        "warning",
        "Free, mend or uncordon a GPU. Do not restart dockerd, as that fails the task.",
        can_hide=False,
    ),
    "restart-pending": FindingKind(
        "warning", "Drain the node, then run `sync --restart-docker`.", alerts="if it lasts"
    ),
    "poor-placement": FindingKind("info", "Set `gate.placement: topology`.", alerts="no"),
    "evidence-missing": FindingKind(
        "warning", "Mend the source that it names.", alerts="if it lasts"
    ),
    "breaker-open": FindingKind(
        "warning",
        "Find the cause. Changing the toolkit or the default runtime closes the breaker, and so "
        "does `swarm-gpu-agent reset breaker`.",
    ),
    "idle-reservation": FindingKind("warning", "Ask its owner.", raised_by="daemon"),
    "books-failing": FindingKind(
        "warning", "Make room, or move the database away.", raised_by="daemon", can_hide=False
    ),
    "config-invalid": FindingKind(
        "warning",
        "Run `swarm-gpu-agent config check` for the cure, and then reload the agent.",
        can_hide=False,
    ),
    "part-failing": FindingKind(
        "warning",
        "Look for `part_failed` in the agent's log, restart the agent, and report a bug.",
        raised_by="daemon",
        can_hide=False,
    ),
    "gate-failing": FindingKind(
        "warning", "Reinstall the agent, then run `doctor --try`.", can_hide=False
    ),
    "cluster-cut-off": FindingKind(
        "warning", "Do as its message says.", "if it lasts", "daemon", can_hide=False
    ),
    "counts-unsafe": FindingKind(
        "warning", "Upgrade Docker on the managers.", raised_by="daemon", can_hide=False
    ),
    "eviction-risk": FindingKind(
        "warning",
        "Remove the finished job's service, or advertise counts.",
        raised_by="daemon",
        can_hide=False,
    ),
    "leaked": FindingKind("warning", "Do as `cluster why` says.", "no", "cluster"),
    "stranded": FindingKind("warning", "Run `docker service update --force`.", "no", "cluster"),
    "no-agent": FindingKind("warning", "Check that node's agent and firewall.", "no", "cluster"),
}


def kind_of(finding: Finding) -> FindingKind | None:
    """Returns a finding's row of the table, or None if a later release stored its code."""
    return next((kind for code, kind in FINDINGS.items() if code == finding.code), None)


def new_finding(
    code: Code,
    subject: str,
    message: str,
    fix: str | None = None,
    *,
    severity: Severity | None = None,
    container: str = "",
    service: str = "",
    task: str = "",
    gpus: Sequence[str] = (),
    victims: Sequence[str] = (),
    cause: str = "",
) -> Finding:
    """Makes a finding, with the table's severity and cure unless others are given."""
    kind = FINDINGS[code]
    return Finding(
        code,
        severity or kind.severity,
        subject,
        message,
        kind.cure if fix is None else fix,
        container=container,
        service=service,
        task=task,
        gpus=tuple(gpus),
        victims=tuple(victims),
        cause=cause,
    )
