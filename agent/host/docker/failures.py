"""Finds containers that asked for a GPU and did not start, from what Docker keeps of them."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent.allocation import assignment
from agent.allocation.formats import RUNTIME_NAME
from agent.allocation.request import LEASE
from agent.host.docker.runtime_errors import without_secrets
from agent.model.snapshot import Container, FailedStart
from agent.util.durations import parse_timestamp

RECORD = "config.v2.json"
_MAX_ERROR = 1000
_FOUND_DEAD = 255  # by a dockerd that starts after a crash of the node
_FROM_THE_RUNTIME = re.compile(r"OCI runtime|shim|device driver|CDI|runtime name|/dev/nvidia")


@dataclass(frozen=True)
class Attempt:
    """Describes a container that is not running, with its failure if it is a failed GPU start."""

    title: str
    is_waiting: bool  # a task that Swarm has made ready, and starts after its restart delay
    failure: FailedStart | None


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
    """Judges whether a container that is not running asked for a GPU and failed in the runtime.

    `record` is dockerd's folder for the container, and `variables` are Swarm's for GPUs.
    """
    state = details["State"]
    is_waiting = state["Status"] == "created" and not state["Error"]
    environment = dict(entry.partition("=")[::2] for entry in details["Config"]["Env"] or ())
    # The gate refuses only those that ask for a GPU, and knows of counts of every kind.
    asks = f"{RUNTIME_NAME}: " in state["Error"] or _asks_for_gpu(details, environment, variables)
    if not (asks and _FROM_THE_RUNTIME.search(state["Error"])):
        return Attempt(container.title, is_waiting, None)
    failure = FailedStart(
        container.id,
        container.title,
        container.service,
        at=_time_of_last_try(details, record),
        error=without_secrets(state["Error"], environment, details["Path"])[:_MAX_ERROR],
        retried=_docker_gave_up(details, record),
    )
    return Attempt(container.title, is_waiting, failure)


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
    try:
        dockerd_started = (record.parents[1] / "runtimes").stat().st_mtime  # it makes that anew
    except OSError:
        return True
    return parse_timestamp(state["FinishedAt"]) < dockerd_started


def _time_of_last_try(details: dict[str, Any], record: Path) -> float:
    """Dates a failed start. The API has no such time, but dockerd writes `hostname` at each try."""
    times = [parse_timestamp(details["Created"]), parse_timestamp(details["State"]["FinishedAt"])]
    with contextlib.suppress(OSError):
        times.append((record / "hostname").stat().st_mtime)
    return max(times)
