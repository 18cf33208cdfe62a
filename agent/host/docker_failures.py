"""Containers that asked for a GPU and did not start, from what Docker keeps of them."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent.allocation import assignment
from agent.allocation.formats import RUNTIME_NAME
from agent.allocation.request import LEASE
from agent.durations import parse_timestamp
from agent.model.seen import Container, FailedStart

_MAX_ERROR = 1000
_FROM_THE_RUNTIME = re.compile(r"OCI runtime|shim|device driver|CDI|runtime name|/dev/nvidia")
_GPU_VARIABLES = (assignment.VARIABLE_PREFIX, "NVIDIA_", "CUDA_", LEASE)
_SHORTEST_SECRET = 6


@dataclass(frozen=True)
class Attempt:
    """A container that is not running."""

    title: str
    is_waiting: bool  # a task that Swarm has made ready, and starts after its restart delay
    failure: FailedStart | None


def attempt(details: dict[str, Any], container: Container, record: Path, kind: str) -> Attempt:
    """`record` is dockerd's folder for the container, and `kind` the node's for GPUs."""
    state = details["State"]
    is_waiting = state["Status"] == "created" and not state["Error"]
    environment = dict(entry.partition("=")[::2] for entry in details["Config"]["Env"] or ())
    # The gate refuses only those that ask for a GPU, and knows of counts of every kind.
    asks = f"{RUNTIME_NAME}: " in state["Error"] or _asks_for_gpu(details, environment, kind)
    if not (asks and _FROM_THE_RUNTIME.search(state["Error"])):
        return Attempt(container.title, is_waiting, None)
    policy = (details["HostConfig"].get("RestartPolicy") or {}).get("Name")
    failure = FailedStart(
        container.id,
        container.title,
        container.service,
        at=_time_of_last_try(details, record),
        error=_without_values(state["Error"], environment)[:_MAX_ERROR],
        # It has run and ought to run again, yet Docker gives up at the first start that fails.
        retried=state["Status"] == "exited" and policy not in (None, "", "no"),
    )
    return Attempt(container.title, is_waiting, failure)


def failures(newest_first: Iterable[Attempt]) -> Iterator[FailedStart]:
    waiting: set[str] = set()
    for each in newest_first:
        if each.failure is not None:
            yield replace(each.failure, retried=each.failure.retried or each.title in waiting)
        if each.is_waiting:
            waiting.add(each.title)
        else:
            waiting.discard(each.title)


def _asks_for_gpu(details: dict[str, Any], environment: dict[str, str], kind: str) -> bool:
    host = details["HostConfig"]
    return bool(
        assignment.gpu_variables(environment, assignment.variable_for(kind))
        or environment.get(LEASE)
        or environment.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
        or host.get("DeviceRequests")
        or any("nvidia" in device["PathOnHost"] for device in host.get("Devices") or ())
    )


def _time_of_last_try(details: dict[str, Any], record: Path) -> float:
    """The API has no time for a failed start, but dockerd writes this file at each try."""
    times = [parse_timestamp(details["Created"]), parse_timestamp(details["State"]["FinishedAt"])]
    with contextlib.suppress(OSError):
        times.append((record / "hostname").stat().st_mtime)
    return max(times)


def _without_values(error: str, environment: dict[str, str]) -> str:
    """A runtime quotes the variable that it objects to."""
    values = (v for name, v in environment.items() if not name.startswith(_GPU_VARIABLES))
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            error = re.sub(rf"(?<![\w/-]){re.escape(value)}(?![\w/-])", "...", error)
    return error
