"""Judges each scan of the node, and tells the daemon's parts.

The loop only computes. It waits for nothing but its next message, so that no lock, disk or socket
can keep a finding from the parts that are able to act on it.
"""

import contextlib
import enum
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace

from agent.config.schema import Config
from agent.daemon.guard import Guard
from agent.daemon.worker import Worker
from agent.host.systemd import units
from agent.model import events
from agent.model.activity import Activity
from agent.model.assessment import Assessment, Finding
from agent.model.documents import finding_document
from agent.model.events import Event
from agent.model.verdict import verdict_word
from agent.observe.scan import Scan
from agent.part import NodeState
from agent.usage.accounting import Accountant
from agent.verify import open_findings
from agent.verify.assess import assess, with_findings

_CHECK_GUARDS_EVERY = 10.0


class _Signal(enum.Enum):
    WAKE = enum.auto()
    STOP = enum.auto()


# A scan comes with the future in which its sender awaits the result.
_Message = tuple[Scan, "Future[NodeState | None]"] | Event | _Signal


class Loop:
    """Owns the node's state. All but `run` is for other threads to call."""

    def __init__(self, blank: Scan, accountant: Accountant) -> None:
        """Starts from `blank`, which stands in until a scan has been judged."""
        unknown = Assessment(blank.snapshot, (), (), frozenset(), "unknown")
        self.state = NodeState(blank, unknown, is_stale=True)
        self._accountant = accountant
        self._messages: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._guard = Guard("rules", patience=float("inf"), on_failure=self.wake)
        self._events: list[Event] = []  # for the parts' next update
        self._of_snapshot: tuple[Config, Assessment] | None = None  # the rules' own findings
        self._metered = self.state.assessment  # with those of the accounting
        self._joined: tuple[Assessment, Sequence[Finding]] = (self._metered, ())
        self._announced_config = blank.config
        self._is_stopping = False

    def judge(self, scan: Scan) -> NodeState | None:
        """Waits for a scan to be judged, and returns the new state, or None if the rules failed."""
        result: Future[NodeState | None] = Future()
        self._messages.put((scan, result))
        return result.result()

    def emit(self, event: Event) -> None:
        """Has an event passed to every part."""
        self._messages.put(event)

    def wake(self) -> None:
        """Has the loop read the parts' findings again."""
        self._messages.put(_Signal.WAKE)

    def stop(self) -> None:
        """Has `run` return, once it has dealt with the earlier messages."""
        self._is_stopping = True
        self._messages.put(_Signal.STOP)

    def state_to_act_on(self) -> NodeState | None:
        """Returns the latest state, or None if that is stale or the daemon is stopping."""
        state = self.state
        return None if self._is_stopping or state.is_stale else state

    def run(
        self, workers: Sequence[Worker], scanner: Guard, show: Callable[[NodeState], None]
    ) -> None:
        """Deals with messages until `stop`. `show` gets each state before any part does."""
        for message in self._until_stopped():
            before, judged = self.state, None
            with self._guard:
                if isinstance(message, tuple):
                    judged = self._judge(message[0])
                elif not isinstance(message, _Signal):
                    self._events.append(message)
            with self._guard:
                self._publish(judged or (before.scan, before.activity), workers, scanner)
                show(self.state)
                if judged:  # so a daemon whose scans hang or always fail gets a restart
                    units.notify("WATCHDOG=1")
            self._post(workers)
            if isinstance(message, tuple):
                message[1].set_result(self.state if self.state.scan is message[0] else None)
        self._events += self._accountant.finish()
        self._post(workers)

    def _until_stopped(self) -> Iterator[_Message]:
        while True:
            message: _Message = _Signal.WAKE
            with contextlib.suppress(queue.Empty):
                message = self._messages.get(timeout=_CHECK_GUARDS_EVERY)
            if message is _Signal.STOP:
                return
            yield message

    def _judge(self, scan: Scan) -> tuple[Scan, Activity]:
        config, assessment = self._of_snapshot or (None, None)
        if config is not scan.config:
            assessment = None
        if assessment is None or assessment.snapshot != scan.snapshot:
            assessment = assess(scan.snapshot, scan.config, assessment)
            self._of_snapshot = scan.config, assessment
        self._metered = self._accountant.advance(assessment, scan, self._events.append)
        return scan, self._accountant.meter.activity

    def _publish(
        self, latest: tuple[Scan, Activity], workers: Sequence[Worker], scanner: Guard
    ) -> None:
        """Joins the parts' findings to the node's, and notes what has changed."""
        scan, activity = latest
        is_stale = not scan.at or any(g.has_failed_since(scan.at) for g in (scanner, self._guard))
        state = replace(self.state, scan=scan, activity=activity, is_stale=is_stale)
        guards = [scanner, self._guard, *(worker.guard for worker in workers)]
        more = [finding for worker in workers for finding in worker.part.findings]
        more += filter(None, (guard.finding() for guard in guards))
        if self._joined[0] is not self._metered or list(self._joined[1]) != more:
            state = self._with_assessment(state, with_findings(self._metered, more))
            self._joined = self._metered, more
        self.state = state
        is_applied = all(worker.config is scan.config for worker in workers)
        if is_applied and scan.config is not self._announced_config:
            self._announced_config = scan.config
            self._events.append(events.ConfigReloaded(scan.needs_restart))

    def _with_assessment(self, state: NodeState, assessment: Assessment) -> NodeState:
        changes = open_findings.advance(state.open_findings, assessment, time.monotonic())
        self._events += _news(state.assessment, assessment, changes)
        word = verdict_word(assessment.verdict, map(finding_document, assessment.findings))
        units.notify(f"STATUS={word}, {len(changes.open)} open findings")
        return replace(state, assessment=assessment, open_findings=changes.open)

    def _post(self, workers: Sequence[Worker]) -> None:
        now = time.time()
        news = [replace(e, at=now) if isinstance(e, events.Timed) else e for e in self._events]
        for worker in workers:
            worker.post(self.state, news)
        self._events.clear()


def _news(
    before: Assessment, after: Assessment, changes: open_findings.FindingChanges
) -> Iterator[Event]:
    if after.snapshot.pause != before.snapshot.pause:
        yield events.PauseChanged(after.snapshot.pause)
    known = {(workload.container.id, workload.container.pid) for workload in before.workloads}
    for container in after.snapshot.containers or ():
        claim = container.claim
        is_new = (container.id, container.pid) not in known
        if is_new and claim is not None and (claim.reason or claim.kind != "swarm"):
            yield events.GateChose(container, claim)
    yield from (events.FindingChanged("finding_resolved", each) for each in changes.resolved)
    yield from (events.FindingChanged("finding_opened", each) for each in changes.opened)
    yield from (events.FindingChanged("finding_regraded", each) for each in changes.regraded)
