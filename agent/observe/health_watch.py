"""Keeps the GPUs' health from one reading to the next."""

import contextlib
import math
import time
from dataclasses import replace

from agent.config import schema
from agent.gpus import condition
from agent.host.linux import procfs
from agent.host.store import Store
from agent.model.health import CudaOutcome, Health, Signals
from agent.model.snapshot import NvmlReading
from agent.util.errors import NoAnswerError

_NEARLY = 0.9  # of the interval, since a timer's readings do not come to the instant


class HealthWatch:
    """Holds the latest signals, and the symptoms and tests of this boot.

    It starts from what the daemon has stored, so a command or a new daemon carries on its counts.
    """

    def __init__(self, store: Store[Health]) -> None:
        self.signals: dict[str, Signals] = {}
        self._health = Health()
        self._counted_at = -math.inf
        with contextlib.suppress(NoAnswerError):  # all of it can be found out again
            self._health = store.read()

    def health(self, settings: schema.Health) -> Health:
        """Returns the node's health. Tests do not count while they are turned off."""
        if self._health.cuda and not settings.cuda_test:
            self._health = replace(self._health, cuda={})
        return self._health

    def take_reading(self, reading: NvmlReading, settings: schema.Health) -> None:
        """Takes in NVML's answer. A card that has stopped answering keeps only its symptoms."""
        if not reading.signals:
            boards = {gpu.board for gpu in reading.gpus}
            self.signals = {key: each for key, each in self.signals.items() if key in boards}
            return
        now = time.monotonic()
        is_counted = now - self._counted_at >= _NEARLY * settings.interval
        if is_counted:
            self._counted_at = now
        self.signals = reading.signals
        cards = condition.advance(
            self._health.cards,
            reading.gpus,
            reading.signals,
            uptime=procfs.uptime(),
            is_counted=is_counted,
        )
        outcomes = self._health.cuda
        if reading.complete:  # MIG instances come and go
            outcomes = {g.uuid: outcomes[g.uuid] for g in reading.gpus if g.uuid in outcomes}
        self._health = Health(cards, outcomes)

    def take_outcome(self, uuid: str, outcome: CudaOutcome) -> None:
        """Takes in the outcome of a CUDA test."""
        self._health = condition.with_outcome(self._health, uuid, outcome, uptime=procfs.uptime())
