"""Finds GPU containers that did not start, or crashed, from what Docker keeps of them."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent.allocation import assignment
from agent.allocation.formats import RUNTIME_NAME
from agent.allocation.request import LEASE
from agent.host.docker.runtime_errors import without_secrets
from agent.model.snapshot import Container, Crash, FailedStart
from agent.util.durations import parse_timestamp

RECORD = "config.v2.json"
_MAX_ERROR = 1000
_FOUND_DEAD = 255  # by a dockerd that starts after a crash of the node
_RESTORING = 60.0  # the seconds after its start in which it may find them so
_FROM_THE_RUNTIME = re.compile(r"OCI runtime|shim|device driver|CDI|runtime name|/dev/nvidia")


@dataclass(frozen=True)
class Attempt:
    """Describes a container that is not running, and how it failed if it asked for a GPU."""

    title: str
    service: str
    is_waiting: bool  # a task that Swarm has made ready, and starts after its restart delay
    failure: FailedStart | None = None
    crash: Crash | None = None


def read_record(record: Path, status: str) -> dict[str, Any] | None:
    """Reads from dockerd's files what `docker inspect` would give, or None if it cannot.

    `docker inspect` itself waits for as long as the runtime is at work on the container.
    """
    try:
        details: dict[str, Any] = json.loads((record / RECORD).read_bytes())
        details["HostConfig"] = json.loads((record / "hostconfig.json").read_bytes())
    except (FileNotFoundError, PermissionError):  # it is gone; or the lack of root is reported
        return None
    details["State"]["Status"] = status
    return details | {"Id": details["ID"]}


def attempt(
    details: dict[str, Any], container: Container, record: Path, variables: Sequence[str]
) -> Attempt:
    """Judges whether a stopped container asked for a GPU, and failed to start or crashed.

    `record` is dockerd's folder for the container, and `variables` are Swarm's for GPUs.
    """
    state = details["State"]
    is_waiting = state["Status"] == "created" and not state["Error"]
    environment = dict(entry.partition("=")[::2] for entry in details["Config"]["Env"] or ())
    # The gate refuses only those that ask for a GPU, and knows of counts of every kind.
    asks = f"{RUNTIME_NAME}: " in state["Error"] or _asks_for_gpu(details, environment, variables)
    if not (asks and _FROM_THE_RUNTIME.search(state["Error"])):
        crash = _crash(details, container, record, variables) if asks else None
        return Attempt(container.title, container.service, is_waiting, crash=crash)
    failure = FailedStart(
        container.id,
        container.title,
        container.service,
        at=_time_of_last_try(details, record),
        error=without_secrets(state["Error"], environment, details["Path"])[:_MAX_ERROR],
        retried=_docker_gave_up(details, record),
    )
    return Attempt(container.title, container.service, is_waiting, failure)


def _crash(
    details: dict[str, Any], container: Container, record: Path, variables: Sequence[str]
) -> Crash | None:
    """Describes a task that ran and then failed by itself. Returns None for any other container."""
    state = details["State"]
    has_failed = state["ExitCode"] and not (state["Running"] or state["Error"])
    was_stopped = details["HasBeenManuallyStopped"] or _ended_with_dockerd(details, record)
    if not (container.service and has_failed) or was_stopped:
        return None
    # The gate may have given it other GPUs than Swarm's.
    promised = () if container.runtime == RUNTIME_NAME else variables
    texts = (
        text
        for variable in promised
        for text in assignment.gpu_variables(container.resources, variable).values()
    )
    values = assignment.split_values(",".join(texts))
    return Crash(
        container.id,
        container.service,
        at=parse_timestamp(state["FinishedAt"]),
        exit_code=state["ExitCode"],
        is_out_of_memory=state["OOMKilled"],
        gpus=tuple(dict.fromkeys(map(assignment.gpu_of, values))),
    )


def _ended_with_dockerd(details: dict[str, Any], record: Path) -> bool:
    """Tells whether it ended before this dockerd was up, as all do at a restart or a reboot."""
    margin = _RESTORING if details["State"]["ExitCode"] == _FOUND_DEAD else 0
    return parse_timestamp(details["State"]["FinishedAt"]) < _dockerd_started(record) + margin


def _dockerd_started(record: Path) -> float:
    try:
        return (record.parents[1] / "runtimes").stat().st_mtime  # it makes that folder anew
    except OSError:
        return math.inf


def failures(newest_first: Iterable[Attempt]) -> Iterator[FailedStart]:
    """Yields the attempts' failures, each marked as retried if its successor waits to start."""
    waiting: set[str] = set()
    for each in newest_first:
        if each.failure is not None:
            yield replace(each.failure, retried=each.failure.retried or each.title in waiting)
        if each.is_waiting:
            waiting.add(each.title)
        else:
            waiting.discard(each.title)


def _asks_for_gpu(
    details: dict[str, Any], environment: dict[str, str], variables: Sequence[str]
) -> bool:
    host = details["HostConfig"]
    return bool(
        any(assignment.gpu_variables(environment, variable) for variable in variables)
        or environment.get(LEASE)
        or environment.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
        or host.get("DeviceRequests")
        or any("nvidia" in device["PathOnHost"] for device in host.get("Devices") or ())
    )


def _docker_gave_up(details: dict[str, Any], record: Path) -> bool:
    """Tells whether its restart policy made the try, after a crash or at boot, and not a person."""
    state = details["State"]
    policy = (details["HostConfig"].get("RestartPolicy") or {}).get("Name")
    if state["Status"] != "exited" or policy in (None, "", "no"):
        return False
    if details["RestartCount"] or state["ExitCode"] == _FOUND_DEAD:
        return True
    return parse_timestamp(state["FinishedAt"]) < _dockerd_started(record)


def _time_of_last_try(details: dict[str, Any], record: Path) -> float:
    """Dates a failed start. The API has no such time, but dockerd writes `hostname` at each try."""
    times = [parse_timestamp(details["Created"]), parse_timestamp(details["State"]["FinishedAt"])]
    with contextlib.suppress(OSError):
        times.append((record / "hostname").stat().st_mtime)
    return max(times)
