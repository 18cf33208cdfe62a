"""Writes the truth down: from the workloads' records, Swarm's lists and Docker's events."""

import contextlib
import json
import math
import re
import subprocess
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

import urllib3

from rig import api
from rig.agent import UNIT
from rig.node import Node
from soak.swarm import truth, verdict, workload
from soak.swarm.stage import DOCKER_ERRORS, Stage
from soak.swarm.truth import Run, Span, Task

Json = dict[str, Any]

JOB_LABEL, PLACEHOLDER_LABEL = "swarm-gpu-agent.job", "swarm-gpu-agent.withheld"
_EVENTS = {"type": ["container", "node"], "event": ["create", "kill", "update"]}
_COUNTED = ("ready", "running", "complete")  # the desired states that count against a node
_CRASHES = ("crashed", "part_failed", "cannot_run")
# With the gate on and every GPU reserved, no container has cause for these.
_NEVER_TRUE = ("wrong-gpu", "over-exposed", "unreachable", "double-booked", "gate-failing")
_LIST_EVERY = 0.7


class Witness:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._truth = stage, stage.truth
        self._names = {key: node.name for node, key in stage.node_ids.items()}
        self._boot_time = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        self._done = threading.Event()
        self._running: dict[str, Run] = {}  # by container
        self._standing: dict[tuple[str, str], Span] = {}  # warnings, by node and key
        self._listed: list[Task] = []
        self.services: dict[str, Json] = {}  # by name, as last listed
        self.listed_at = 0.0  # when that listing began
        self.findings: Counter[str] = Counter()

    def tasks_of(self, service: str) -> list[Task]:
        return [task for task in self._listed if task.service == service]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._keep(self._list_the_swarm, _LIST_EVERY)
            for node in self._stage.nodes:
                node.run("install", "-m666", "/dev/null", workload.RECORDS)
                tail = ("tail", "--follow", "--lines=+1", workload.RECORDS)
                journal = ("journalctl", "--follow", "--output=short-unix", f"_SYSTEMD_UNIT={UNIT}")
                for command, take in ((tail, self._take_record), (journal, self._take_log)):
                    process = stack.enter_context(node.popen(*command, stdout=subprocess.PIPE))
                    stack.callback(process.kill)
                    self._keep(partial(self._read_lines, process, partial(take, node)), 1)
                self._keep(partial(self._listen, node, [time.time_ns()]), 0.2)
            stack.callback(self._done.set)
            yield

    def _keep(self, step: Callable[[], None], pause: float) -> None:
        def repeat() -> None:
            while not self._done.is_set():
                try:
                    step()
                except Exception:  # noqa: BLE001 - the run goes on, and fails at its end
                    if not self._done.is_set():
                        self._stage.complain(verdict.HARNESS, traceback.format_exc())
                self._done.wait(pause)

        threading.Thread(target=repeat, daemon=True).start()

    def _read_lines(self, process: subprocess.Popen[str], take: Callable[[str], None]) -> None:
        for line in process.stdout:
            take(line)

    def _take_record(self, node: Node, line: str) -> None:
        uptime, path, what, *rest = line.split()
        at, container = self._boot_time + float(uptime), path.partition("/")[0]
        if what == "began":
            order, part, *devices = rest
            minors = frozenset(int(n) for n in re.findall(r"nvidia(\d+)", " ".join(devices)))
            slot = int(part) if part.isdigit() else 0  # for slot 0, Swarm fills in the node's id
            run = self._running[container] = Run(order, slot, node.name, container, minors, at)
            self._truth.runs.append(run)
        elif run := self._running.pop(container, None):
            run.was_stopped, run.ended = what == "stopped", at

    def _listen(self, node: Node, last: list[int]) -> None:
        """Returns when dockerd goes away. `last` has the time of the last event, in nanoseconds."""
        since = "{}.{:09}".format(*divmod(last[0] + 1, 10**9))
        with (
            contextlib.suppress(*DOCKER_ERRORS, urllib3.exceptions.HTTPError, OSError),
            contextlib.closing(api.connect(node)) as client,
        ):
            for event in client.events(since, filters=_EVENTS, decode=True):
                last[0] = max(last[0], event["timeNano"])
                self._take_event(event, event["timeNano"] / 1e9)

    def _take_event(self, event: Json, at: float) -> None:
        key, details = event["Actor"]["ID"], event["Actor"]["Attributes"]
        if event["Type"] == "node":
            node, slack = self._names[key], self._stage.plan.slack
            if details.get("state.new") == "down":
                self._truth.spans.append(Span(truth.CALLED_DOWN, node, at - 1, at + 1))
            # In an election, a manager can be credited with the session that it passes on.
            if details.get("name") in set(self._names.values()) - {node}:
                self._truth.spans.append(Span(truth.MISTAKEN, node, at - 1, at + slack))
        elif event["Action"] == "create":
            self._truth.created[key] = at
        elif event["Action"] == "kill" and details["signal"] == "9":
            self._truth.killed.setdefault(key, at)

    def _list_the_swarm(self) -> None:
        began = time.time()
        tasks, services = self._stage.ask(lambda client: (client.tasks(), client.services()))
        now, by_id, listed = time.time(), {each["ID"]: each for each in services}, []
        for row in tasks:
            task, service = self._truth.tasks.get(row["ID"]), by_id.get(row["ServiceID"])
            if task is None and service is not None:
                spec = service["Spec"]
                task = Task(row["ID"], spec["Name"], created=_moment(row["CreatedAt"]))
                task.is_placeholder = PLACEHOLDER_LABEL in spec["Labels"]
            if task is not None:
                self._update(task, row, now)
                self._truth.tasks[task.id] = task
                listed.append(task)
        still_there = {task.id for task in listed}
        for task in self._listed:
            if task.id not in still_there:
                task.gone, task.counted_until = now, min(task.counted_until, now)
        self._listed = listed
        self.services = {each["Spec"]["Name"]: each for each in services}
        self.listed_at = began

    def _update(self, task: Task, row: Json, now: float) -> None:
        status, booked = row["Status"], row.get("GenericResources") or ()
        task.slot, task.attempt = row.get("Slot", 0), row["Spec"].get("ForceUpdate", 0)
        task.node = self._names.get(row.get("NodeID"), "")
        task.values = frozenset(each["NamedResourceSpec"]["Value"] for each in booked)
        task.error, task.changed = status.get("Err", ""), _moment(status["Timestamp"])
        task.container = status.get("ContainerStatus", {}).get("ContainerID") or task.container
        task.state, task.gone = status["State"], math.inf
        if task.values:
            task.booked = min(task.booked, now)
        # A leader that has just been deposed can give an old list, so nothing is final.
        is_counted = row["DesiredState"] in _COUNTED
        task.counted_until = math.inf if is_counted else min(task.counted_until, now)

    def _take_log(self, node: Node, line: str) -> None:
        """The agent's word: its warnings, and whatever it should never have to say."""
        if line.startswith("--"):  # journalctl's own
            return
        stamp, _, said = line.split(" ", 2)
        said = said.partition(": ")[2].strip()
        entry = json.loads(said) if said.startswith("{") else {"event": "crashed"}
        at, event, code = float(stamp), entry["event"], entry.get("code")
        if event in _CRASHES:
            self._stage.complain(verdict.CRASH, f"On {node.name}: {said}")
        elif event == "finding_opened":
            self.findings[code] += 1
            if code in _NEVER_TRUE or (code == "gpu-fault" and not self._was_bad(node, entry, at)):
                self._stage.complain(verdict.FALSE_FINDING, f"On {node.name}: {said}")
            elif code == "eviction-risk":
                warning = Span(entry["service"], node.name, at)
                self._standing[node.name, entry["key"]] = warning
                self._truth.warnings.append(warning)
        elif event == "finding_resolved":
            if warning := self._standing.pop((node.name, entry["key"]), None):
                warning.until = at
        elif event == "ready":  # a new process has none of the old one's findings
            for key in [key for key in self._standing.copy() if key[0] == node.name]:
                self._standing.pop(key).until = self._last_death(node, at)

    def _last_death(self, node: Node, before: float) -> float:
        deaths = (s for s in self._truth.spans if (s.what, s.node) == (truth.AGENT_DEAD, node.name))
        return max((each.since for each in deaths if each.since <= before), default=before)

    def _was_bad(self, node: Node, finding: Json, at: float) -> bool:
        """A fault may be told of until the reading after its end."""
        minors = {gpu.minor for gpu in node.driver.gpus if gpu.uuid in finding["gpus"]}
        recently = at - self._stage.plan.patience
        return any(
            span.what in (truth.SICK, truth.LOST) and span.overlaps(recently, at)
            for span in self._truth.spans
            if span.node == node.name and span.gpu in minors
        )


def _moment(text: str) -> float:
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(f"{whole}+00:00").timestamp() + float(f"0.{fraction}0")
