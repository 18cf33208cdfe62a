"""Judges GPU containers that do not start: which failures still count, and what to do."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.allocation.formats import RUNTIME_NAME
from agent.config.schema import Config
from agent.gpus import wiped
from agent.model.assessment import Cause, Finding
from agent.model.findings import new_finding
from agent.model.snapshot import FailedStart, Snapshot
from agent.util.durations import parse_timestamp
from agent.verify.causes import wiped_instances

_TRIES_OF_A_LOOP = 3  # fewer may be a person at a terminal
_ASK_DOCTOR = "Run `swarm-gpu-agent doctor`, and take its steps."
_IF_WIPED = (
    "If a reboot has destroyed this node's MIG instances, create them again, and have that done at "
    "each boot. `swarm-gpu-agent doctor` tells whether, and how."
)
_REINSTALL = "Reinstall the NVIDIA Container Toolkit, all its packages in one version."
# The first that matches the runtime's error is its cause.
_CAUSES = (
    (r"Python failed", "gate-broken", "Reinstall the agent, then run `swarm-gpu-agent sync`."),
    (r"no inventory to pick", "gate-broken", "Run `swarm-gpu-agent sync`, or start the daemon."),
    (
        rf"{RUNTIME_NAME}: .*is faulty",
        "gate-refused",
        "Mend the GPU that `swarm-gpu-agent status` names, or free another.",
    ),
    (rf"{RUNTIME_NAME}: .*is cordoned", "gate-refused", "Uncordon the GPU, or free another."),
    (
        rf"{RUNTIME_NAME}: .*has not reserved it",
        "gate-refused",
        "End that process. If it may share its GPU, add it to verify.exempt.",
    ),
    (
        r"replicas of one GPU count once",
        "gate-refused",
        "Swarm cannot tell which GPUs its free replicas are on. End a task on a full GPU, or run "
        "tasks that need several GPUs on a node without gpus.replicas.",
    ),
    (rf"{RUNTIME_NAME}: the task needs .* 0 of 0 are free", "gate-refused", _IF_WIPED),
    (rf"{RUNTIME_NAME}: .* free", "gate-refused", "Free a GPU, or ask for fewer."),
    (rf"{RUNTIME_NAME}: ", "gate-refused", "Do as the gate's message says."),
    (r"version mismatch", "driver-mismatch", "Drain the node and reboot, to load the new driver."),
    (
        r"driver not loaded|libnvidia-ml\S*: cannot open|LIBRARY_NOT_FOUND|DRIVER_NOT_LOADED",
        "driver-missing",
        "Install or load the NVIDIA driver, until `nvidia-smi` works.",
    ),
    (
        r"nvidia-(ctk|cdi-hook|container)[\w.-]*\\?\"?: (no such file|executable file not found)",
        "toolkit-missing",
        _REINSTALL,
    ),
    (r"could not select device driver", "toolkit-missing", _REINSTALL),
    (r"unresolvable CDI", "cdi-name-missing", _ASK_DOCTOR),
    (r"MIG-\S+: unknown device", "unknown-device", _IF_WIPED),
    (r"unknown device|failed to get device handle", "unknown-device", _ASK_DOCTOR),
    (
        r"unsatisfied condition",
        "driver-too-old",
        "Upgrade the driver, or use an image with an older CUDA.",
    ),
    (r"exec: \\?\"", "command-missing", "Correct its command, or its image."),
)
# These meet every GPU container on the node, whatever it asks for.
NODE_WIDE = ("gate-broken", "driver-mismatch", "driver-missing", "toolkit-missing")


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    """Yields `start-failing` for each service or container that fails repeatedly or unwatched."""
    for owner, failures in _by_owner(snapshot).items():
        if _is_a_loop(failures):
            last, cause = failures[-1], cause_of(failures[-1].error)
            who = f"Tasks of {owner} fail" if last.service else f"{owner} fails"
            fix = cause.fix
            if last.retried and not last.service:
                fix += (
                    f" Docker does not try again, so then run `docker start {owner}`, or remove it."
                )
            yield new_finding(
                "start-failing",
                subject=owner,
                message=f"{who} to start: {runtime_message(last.error)}.",
                fix=fix,
                service=last.service,
                task="" if last.service else last.name,
                cause=cause.code,
            )


def on_wiped_instances(snapshot: Snapshot, config: Config) -> Iterator[Finding]:
    """Yields `start-failing` for each kind whose MIG instances are gone, before any task fails."""
    if gone := wiped_instances(snapshot, config):
        for kind in gone.kinds:
            of_kind = replace(gone, entries=tuple(e for e in gone.entries if e[0] == kind))
            message = f"{of_kind.message} A task that is given one cannot start."
            subject = wiped.subject(kind)
            yield new_finding("start-failing", subject, message, gone.fix, cause=wiped.CODE)


def notes(snapshot: Snapshot) -> Iterator[str]:
    """Yields a note for each of the last three containers that failed to start by hand.

    Whoever typed the command has seen the error, so these are not findings.
    """
    alone = [f[-1] for f in _by_owner(snapshot).values() if not _is_a_loop(f)]
    for failure in alone[-3:]:
        yield f"{failure.name} did not start: {runtime_message(failure.error)}."


def stops_every_gpu_container(finding: Finding, snapshot: Snapshot) -> bool:
    """Tells whether a failed start has a node-wide cause, and no GPU container started since."""
    if finding.cause not in NODE_WIDE:
        return False
    failed_at = _by_owner(snapshot)[finding.subject][-1].at
    with_gpus = (c for c in snapshot.containers or () if c.access and c.access.visible)
    return all(parse_timestamp(container.started_at) <= failed_at for container in with_gpus)


def cause_of(error: str) -> Cause:
    """Returns the cause that a runtime's error points to. Its code is empty if none is known."""
    for pattern, code, fix in _CAUSES:
        if re.search(pattern, error):
            return Cause(code, fix)
    return Cause("", "The words are the runtime's. `swarm-gpu-agent doctor --try` may tell more.")


def runtime_message(error: str) -> str:
    """Strips an error of what dockerd, containerd and its shim have each put around it."""
    words = error.rpartition("OCI runtime create failed: ")[2]
    return " ".join(words.removesuffix(": unknown").split()).rstrip(".")


def _by_owner(snapshot: Snapshot) -> dict[str, list[FailedStart]]:
    """Groups failed starts by service or container name, without those that have started since."""
    started = {
        container.title: parse_timestamp(container.started_at)
        for container in snapshot.containers or ()
        if container.started_at and snapshot.failed_starts
    }
    groups: dict[str, list[FailedStart]] = {}
    for failure in snapshot.failed_starts or ():
        if started.get(failure.name, 0) <= failure.at:
            groups.setdefault(failure.service or failure.name, []).append(failure)
    return groups


def _is_a_loop(failures: Sequence[FailedStart]) -> bool:
    """Tells whether the failures repeat, or are of something that nobody is watching."""
    last = failures[-1]
    return bool(last.service) or last.retried or len(failures) >= _TRIES_OF_A_LOOP
