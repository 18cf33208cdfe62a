"""Writes a node's truth from Docker's events and from what its containers report."""

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
import urllib3

from rig.workloads import PERMITTED
from soak.planter import DOCKER_ERRORS
from soak.swarm import jobs
from soak.swarm.truth import Run, SiteTruth
from soak.truth import BY_SIGKILL, Drift

ORDER_LABEL = "soak.order"
_EVENTS = {
    "type": "container",
    "label": ORDER_LABEL,
    "event": ["create", "start", "kill", "oom", "die"],
}


def from_wall(seconds: float) -> float:
    """Nothing steps the clock in this scene."""
    return seconds - time.time() + time.monotonic()


class Witness:
    def __init__(self, truth: SiteTruth, folder: Path, devices: dict[str, dict]) -> None:
        """`devices` has the device nodes of each GPU and MIG instance."""
        self._truth = truth
        self._folder = folder
        self._devices = devices
        self._events: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._created: dict[str, float] = {}
        self._yet_to_report: dict[str, Run] = {}

    @contextlib.contextmanager
    def listening(self, api: docker.APIClient) -> Iterator[None]:
        done = threading.Event()

        def listen(last: int) -> None:
            while not done.wait(0.1):  # for as long as dockerd is away
                with contextlib.suppress(*DOCKER_ERRORS, urllib3.exceptions.HTTPError, OSError):
                    since = "{}.{:09}".format(*divmod(last + 1, 10**9))
                    for event in api.events(since, filters=_EVENTS, decode=True):
                        last = event["timeNano"]
                        self._events.put(event)

        threading.Thread(target=listen, args=(time.time_ns(),), daemon=True).start()
        try:
            yield
        finally:
            done.set()  # the stream ends with the node

    def catch_up(self) -> None:
        while not self._events.empty():
            self._take_in(self._events.get())
        for run in list(self._yet_to_report.values()):
            self._read_report(run)

    def _take_in(self, event: dict[str, Any]) -> None:
        key, details = event["Actor"]["ID"], event["Actor"]["Attributes"]
        at, order = from_wall(event["timeNano"] / 1e9), self._truth.orders[details[ORDER_LABEL]]
        if event["Action"] == "create":
            self._created[key] = at
            order.containers.append(key)
        elif event["Action"] == "start":
            name = details["name"].rsplit(".", 1)[0]
            times = {"since": at, "created": self._created.pop(key), "started": at}
            run = Run(key, name, 0, frozenset(), is_task=order.is_task, order=order, **times)
            self._truth.subjects[key] = self._yet_to_report[key] = run
        elif run := self._truth.subjects.get(key):
            self._follow(run, event["Action"], details, at)

    def _follow(self, run: Run, action: str, details: dict[str, str], at: float) -> None:
        if action == "oom":
            run.harm = "ran out of memory"
        elif action == "kill" and int(details["signal"]) == signal.SIGKILL:
            run.until = min(run.until, at)
        elif action == "kill" and int(details["signal"]) == signal.SIGTERM:
            run.was_told_to_stop = True
        elif action == "die":
            self._read_report(run)
            self._yet_to_report.pop(run.id, None)
            # Docker tells of an exit late, and by then the GPU may rightly have a new holder.
            with contextlib.suppress(FileNotFoundError):
                run.until = from_wall((self._folder / f"{run.id[:12]}.end").stat().st_mtime)
            run.until, run.exit_code = min(run.until, at), int(details["exitCode"])
            run.got_sigkill = run.exit_code == BY_SIGKILL
            run.died = at

    def _read_report(self, run: Run) -> None:
        file = self._folder / run.id[:12]
        if run.has_reported or not file.exists():
            return
        report = file.read_text()
        if jobs.END_OF_REPORT not in report:
            return
        permitted = set(PERMITTED.findall(report))
        reach = frozenset(uuid for uuid, nodes in self._devices.items() if permitted >= set(nodes))
        run.since, run.assigned = from_wall(file.stat().st_mtime), reach - run.order.extra
        if beyond := reach & run.order.extra:
            run.drifts.append(Drift("over-exposed", beyond, run.created, cut_short=True))
        run.has_reported = True
        del self._yet_to_report[run.id]
