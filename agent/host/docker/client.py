"""Calls the Docker API. A container's environment stops here, but for its resource variables."""

import contextlib
import json
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import docker
import requests

from agent.allocation import trial
from agent.allocation.assignment import VARIABLE_PREFIX
from agent.config import schema
from agent.host.docker import failures, local_socket
from agent.host.docker.failures import RECORD
from agent.host.docker.membership import membership
from agent.host.linux import files
from agent.model.snapshot import Container, Crash, Engine, FailedStart

_TASK_ID = "com.docker.swarm.task.id"
_EVENTS = ["start", "kill", "die", "pause", "unpause", "update", "rename"]
_NEWEST = 100
_KILL_TIMEOUT = 60
_WAIT_FOR_A_LEADER, _LONGEST_ELECTION = 1.0, 60.0
# These ask a job to reload or to save its work, unless its container stops by one of them.
_GENTLE_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)

# With the stamp of dockerd's record when that was read.
_StampedAttempt = tuple[files.Stamp, failures.Attempt | None]


class DockerClient:
    """Implements `machine.Docker` over the local socket.

    Use it from one thread at a time. Only `events` and the actions are safe from other threads, as
    they connect anew.
    """

    def __init__(self, settings: schema.Docker) -> None:
        self._settings = settings
        self._open_api: docker.APIClient | None = None
        self._records = Path("/var/lib/docker/containers")  # until dockerd has said where
        self._attempts: dict[str, _StampedAttempt] = {}  # newest first
        self._slow_since: float | None = None

    def engine(self, last: Engine | None = None) -> Engine:
        """Returns the running dockerd's settings and its place in the swarm.

        A manager answers this only once there is a leader. Meanwhile `last` is returned, for up to
        a minute.
        """
        with self._api() as api:
            if last is None or not last.manager or self._has_been_slow_too_long():
                info = api.info()
            else:
                try:
                    info = _get(api, "info", min(api.timeout, _WAIT_FOR_A_LEADER)).json()
                except requests.Timeout:
                    self._slow_since = self._slow_since or time.monotonic()
                    return last
        self._slow_since = None
        self._records = Path(info.get("DockerRootDir", ""), "containers")
        swarm = info.get("Swarm") or {}
        return Engine(
            version=info.get("ServerVersion", ""),
            resources=tuple(map(_resource, info.get("GenericResources") or ())),
            default_runtime=info.get("DefaultRuntime", ""),
            in_swarm=swarm.get("LocalNodeState", "inactive") != "inactive",
            live_restore=bool(info.get("LiveRestoreEnabled")),
            cgroup_driver=info.get("CgroupDriver"),
            labels=tuple(info.get("Labels") or ()),
            # A locked or starting node does not tell its role, so it may be a manager.
            manager=bool(swarm.get("ControlAvailable"))
            or swarm.get("LocalNodeState") in ("locked", "pending", "error"),
            membership=membership(info),
        )

    def _has_been_slow_too_long(self) -> bool:
        since = self._slow_since
        return since is not None and time.monotonic() - since > _LONGEST_ELECTION

    def states(self) -> dict[str, str]:
        """Returns the state of each live container, by id."""
        with self._api() as api:
            return {row["Id"]: row["State"] for row in api.containers()}

    def inspect(self, container_ids: Sequence[str]) -> dict[str, Container]:
        """Returns those of the containers that are running or paused, by id."""
        with self._api() as api:
            found = filter(None, (_details(api, key) for key in container_ids))
            live = [d for d in found if d["State"]["Status"] in ("running", "paused")]
            tasks = _swarm_tasks(api, live)
            return {
                details["Id"]: replace(
                    _container(details, details["Id"] in tasks),
                    told_to_stop=self._was_told_to_stop(api, details),
                )
                for details in live
            }

    def failed_starts(self, variables: Sequence[str]) -> list[FailedStart]:
        """Lists the failed GPU starts among the newest containers that are not running.

        `variables` are the names of Swarm's variables for GPUs.
        """
        with self._api() as api:
            rows = api.containers(
                all=True, limit=_NEWEST, filters={"status": ["created", "exited"]}
            )
            self._attempts = {
                row["Id"]: self._attempt(row["Id"], row["State"], variables) for row in rows
            }
        attempts = (attempt for _, attempt in self._attempts.values() if attempt is not None)
        return list(failures.failures(attempts))

    def crashes(self, variables: Sequence[str], ended: Sequence[str] = ()) -> list[Crash]:
        """Lists the crashed GPU tasks among `ended`, or else those that `failed_starts` passed."""
        attempts = [self._attempt(key, "exited", variables) for key in ended]
        return [a.crash for _, a in attempts or self._attempts.values() if a and a.crash]

    def stopped_services(self) -> set[str]:
        """Returns the services of the containers that `failed_starts` last passed."""
        return {attempt.service for _, attempt in self._attempts.values() if attempt}

    def _attempt(self, container_id: str, status: str, variables: Sequence[str]) -> _StampedAttempt:
        record = self._records / container_id
        stamp, known = files.stamp(record / RECORD), self._attempts.get(container_id)
        if known is not None and known[0] == stamp:
            return known
        details = failures.read_record(record, status)
        if details is None or _is_trial(details):
            return stamp, None
        container = _container(details, is_task=details["Managed"])
        return stamp, failures.attempt(details, container, record, variables)

    def events(self) -> Iterator[str]:
        """Subscribes at once, then yields the id of each container that changes."""
        with contextlib.ExitStack() as on_failure:
            api = on_failure.enter_context(self._own_api())
            stream = api.events(decode=True, filters={"type": "container", "event": _EVENTS})
            until_the_end = on_failure.pop_all()

        def ids() -> Iterator[str]:
            with until_the_end:
                yield from (event["Actor"]["ID"] for event in stream)

        return ids()

    def kill(self, container_id: str) -> None:
        """Sends SIGKILL to a container."""
        with self._own_api() as api:
            api.timeout = _KILL_TIMEOUT
            api.kill(container_id, "SIGKILL")

    def restart_container(self, container_id: str) -> None:
        """Restarts a container, which gets its own stop timeout. docker-py would override that."""
        with self._own_api() as api:
            api.timeout = None  # type: ignore[assignment]
            api.restart(container_id, timeout=None)  # type: ignore[arg-type]

    def close(self) -> None:
        """Closes the shared connection. A later call opens a new one."""
        if self._open_api is not None:
            self._open_api.close()
        self._open_api = None

    @contextlib.contextmanager
    def _api(self) -> Iterator[docker.APIClient]:
        """Yields the shared client.

        A failure closes it, as the next dockerd may be another version.
        """
        self._open_api = self._open_api or local_socket.open_api(self._settings)
        with contextlib.ExitStack() as on_failure, local_socket.translated_errors(self._settings):
            on_failure.callback(self.close)
            yield self._open_api
            on_failure.pop_all()

    @contextlib.contextmanager
    def _own_api(self) -> Iterator[docker.APIClient]:
        api = local_socket.open_api(self._settings)
        with contextlib.closing(api), local_socket.translated_errors(self._settings):
            yield api

    def _was_told_to_stop(self, api: docker.APIClient, details: dict[str, Any]) -> bool | None:
        """Tells whether a running container was told to stop, or None if its record is unreadable.

        The API does not tell, but dockerd marks its own record at any signal that it sends. SIGHUP,
        SIGUSR1, SIGUSR2 and SIGWINCH are no stop, so the events must say which signal it was.
        """
        try:
            record = json.loads((self._records / details["Id"] / RECORD).read_bytes())
            was_signalled = bool(record["HasBeenManuallyStopped"])
        except (OSError, ValueError, KeyError):
            return None
        return was_signalled and not _got_only_gentle_signals(api, details)


def _details(api: docker.APIClient, container_id: str) -> dict[str, Any] | None:
    """Inspects a container.

    Returns None if it is gone, or is the trial of `doctor --try`, which reports on that itself.
    """
    try:
        details = dict(api.inspect_container(container_id))
    except docker.errors.NotFound:
        return None
    return None if _is_trial(details) else details


def _is_trial(details: dict[str, Any]) -> bool:
    return details["Path"] == trial.PROGRAM and trial.LABEL in (details["Config"]["Labels"] or ())


def _swarm_tasks(api: docker.APIClient, containers: Sequence[dict[str, Any]]) -> set[str]:
    """Returns the ids of the real Swarm tasks among these containers.

    Any container can copy Swarm's labels, so only the `is-task` filter is reliable.
    """
    labelled = [d["Id"] for d in containers if _TASK_ID in (d["Config"]["Labels"] or ())]
    if not labelled:
        return set()
    rows = api.containers(all=True, filters={"id": labelled, "is-task": "true"})
    return {row["Id"] for row in rows}


def _got_only_gentle_signals(api: docker.APIClient, details: dict[str, Any]) -> bool:
    """Tells whether every signal that a container got since its start was a gentle one.

    That can be told only while dockerd's last 256 events reach back to the container's start. After
    that the answer is no, so any signal counts as a stop.
    """
    stop_signal = details["Config"].get("StopSignal") or "SIGTERM"
    if stop_signal not in ("SIGTERM", "SIGINT", "SIGQUIT"):
        return False
    sent: list[int] | None = None
    for event in _past_events(api, {"container": [details["Id"]], "event": ["start", "kill"]}):
        if event["Action"] == "start":
            sent = []
        elif sent is not None:
            sent.append(int(event["Actor"]["Attributes"]["signal"]))
    return bool(sent) and all(number in _GENTLE_SIGNALS for number in sent or ())


def _past_events(api: docker.APIClient, filters: dict[str, list[str]]) -> list[dict[str, Any]]:
    """Returns the matching events that dockerd still has, up to its present time.

    `api.events` is not used, as it has no timeout. dockerd would wait for a time yet to come.
    """
    # A ping tells dockerd's time to the second, and unlike `info` it waits for no election.
    second = parsedate_to_datetime(_get(api, "_ping", api.timeout).headers["Date"]).timestamp()
    now = min(max(time.time(), second), second + 1)
    query = {"since": "1", "until": f"{max(now, 1):.6f}", "filters": json.dumps(filters)}
    response = _get(api, "events", api.timeout, **query)
    return [json.loads(line) for line in response.content.splitlines()]


def _get(api: docker.APIClient, path: str, timeout: float, **query: str) -> requests.Response:
    response = api.get(f"{api.base_url}/v{api.api_version}/{path}", params=query, timeout=timeout)
    response.raise_for_status()
    return response


def _resource(entry: dict[str, Any]) -> str:
    spec = entry.get("NamedResourceSpec") or entry["DiscreteResourceSpec"]
    return f"{spec['Kind']}={spec.get('Value', 0)}"


def _container(details: dict[str, Any], is_task: bool) -> Container:
    labels = details["Config"]["Labels"] or {}
    swarm = labels if is_task else {}
    task_id = swarm.get(_TASK_ID, "")
    # `docker commit` copies a task's labels and variables, but not its reservation.
    is_copy = not is_task and _TASK_ID in labels
    variables = (entry.partition("=") for entry in details["Config"]["Env"] or () if not is_copy)
    return Container(
        id=details["Id"],
        name=details["Name"].lstrip("/"),
        image=details["Config"]["Image"],
        pid=details["State"]["Pid"],
        started_at=details["State"]["StartedAt"],
        state=details["State"]["Status"],
        service=swarm.get("com.docker.swarm.service.name", ""),
        task=swarm.get("com.docker.swarm.task.name", "").removesuffix(f".{task_id}"),
        task_id=task_id,
        runtime=details["HostConfig"].get("Runtime", ""),
        privileged=details["HostConfig"]["Privileged"],
        labels=labels,
        # Where a name repeats, the last wins, and that one is Swarm's.
        resources={name: value for name, _, value in variables if name.startswith(VARIABLE_PREFIX)},
    )
