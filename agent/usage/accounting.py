"""Runs the meter at each turn of the loop, and hands its holds to the recorder."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from agent.config.schema import Config
from agent.host.state_files import Stores
from agent.model.activity import Load
from agent.model.assessment import Assessment, Finding
from agent.model.events import Emit
from agent.model.snapshot import Gpu, Snapshot
from agent.model.stored import Cordon
from agent.usage import read
from agent.usage.database import path_of
from agent.usage.recorder import Recorder
from agent.usage.records import STARTED, Batch, HistoryEntry, KnownGpu
from agent.usage.rules import entries, holders
from agent.usage.rules.hold_counter import Now
from agent.usage.rules.meter import Meter
from agent.util.errors import AgentError
from agent.verify.assess import with_findings

_CHECKPOINT_TICKS, _LONGEST_CHECKPOINT = 30, 60.0


class Accountant:
    def __init__(self, config: Config, emit: Emit, wake: Callable[[], None]) -> None:
        self._config = config
        self._emit = emit
        self._path = path_of(config.paths)
        self.recorder = Recorder(self._path, config.usage.keep, wake)
        self.meter = Meter()
        self._gpus: tuple[Gpu, ...] = ()
        self._cordons: dict[str, Cordon] = {}
        self._checkpoint_at = -math.inf
        self._added: tuple[Assessment, object, Assessment] | None = None  # to what, why, result

    def configure(self, config: Config) -> None:
        self._config, self.recorder.keep = config, config.usage.keep

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        with contextlib.suppress(AgentError):  # the recorder will meet it too, and report it
            self.meter = Meter(read.open_holds(self._path))
        with contextlib.suppress(AgentError):  # a card may have been swapped meanwhile
            stored = Stores(self._config.paths).cordons.read()
            self._cordons = {each.gpu: each for each in stored.cordons}
        self.recorder.add(Batch(entries=(HistoryEntry(time.time(), STARTED),)))
        self.recorder.start()
        try:
            yield
        finally:
            stopped = HistoryEntry(time.time(), "agent_stopped")
            self.recorder.add(replace(self.meter.checkpoint(), entries=(stopped,)))
            self.recorder.close()

    def turn(
        self, assessment: Assessment, load: Load | None, pace: float, more: tuple[Finding, ...] = ()
    ) -> Assessment:
        """Adds the findings of the accounting, and `more`. NVML is read every `pace` seconds."""
        now, config = Now(time.time(), time.monotonic()), self._config
        for event in self.meter.advance(assessment, load, config.usage, now, 2 * pace + 1):
            self._emit(event)
        if assessment.snapshot.gpus != self._gpus:
            self._gpus = gpus = assessment.snapshot.gpus
            self.recorder.add(Batch(gpus=tuple(KnownGpu(g.uuid, g.number, g.board) for g in gpus)))
        period = min(_CHECKPOINT_TICKS * config.verify.interval, _LONGEST_CHECKPOINT)
        if now.uptime - self._checkpoint_at >= period:
            self._checkpoint_at = now.uptime
            self.recorder.add(self.meter.checkpoint())
        self._note_cordons(assessment.snapshot, now.wall)
        return self._with_findings(assessment, more)

    def _note_cordons(self, snapshot: Snapshot, now: float) -> None:
        """The commands record theirs too, but do not wait for a database that is locked."""
        if not snapshot.knows_outages:
            return
        before, self._cordons = self._cordons, {each.gpu: each for each in snapshot.cordons}
        added = (each for gpu, each in self._cordons.items() if gpu not in before)
        changes = (
            *(entries.cordon(each.gpu, each.reason, each.since) for each in added),
            *(entries.uncordon(gpu, now) for gpu in before if gpu not in self._cordons),
        )
        if changes:
            self.recorder.add(Batch(entries=changes))

    def _with_findings(self, assessment: Assessment, more: tuple[Finding, ...]) -> Assessment:
        """The same object for as long as nothing has changed, which is how the loop can tell."""
        idleness, trouble = self.meter.idleness, self.recorder.trouble
        reasons = (idleness, str(trouble), more)
        if self._added is None or self._added[0] is not assessment or self._added[1] != reasons:
            findings = [*more, *holders.findings(assessment, idleness, self._config.usage)]
            if trouble is not None:
                message = f"GPU-hours and events are not being recorded. {trouble.cause}"
                findings.append(Finding("books-failing", "warning", "books", message, trouble.fix))
            result = with_findings(assessment, findings)
            result = replace(result, may_be_idle=holders.undecided(assessment, idleness))
            self._added = assessment, reasons, result
        return self._added[2]
