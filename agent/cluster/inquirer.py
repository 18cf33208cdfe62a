"""Keeps asking a manager about the tasks that wait at the gate, and those that may be replaced."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from agent.allocation import formats
from agent.allocation.formats import Fates
from agent.cluster.fates import FateSource
from agent.config.schema import Config
from agent.gate import waiters
from agent.host import gate
from agent.host.linux import files
from agent.model.assessment import Assessment
from agent.util.errors import AgentError
from agent.util.log import LogOnce, log

_POLL = 0.25  # of the folder of waiting tasks
_ASK_EVERY = 3.0
_ASK_EVERY_IF_NONE_WAITS = 15.0


class Inquirer:
    """Has a thread of its own, so that a slow manager and a busy loop do not hold each other up.

    It writes the answers to a file, which the gates and every snapshot read.
    """

    def __init__(self, config: Config, on_change: Callable[[], None]) -> None:
        self._config = config
        self._on_change = on_change
        self._is_manager = False
        self._drifting: tuple[str, ...] = ()
        self._source = FateSource()
        self._fates = waiters.read_fates(str(config.paths.run))
        self._closing = threading.Event()
        self._asked_for: object = None
        self._due_at = 0.0
        self._trouble = LogOnce("manager_unreachable")
        self._write_trouble = LogOnce("state_failed")

    def follow(self, assessment: Assessment, config: Config) -> None:
        """Takes in what the loop has seen."""
        self._config, engine = config, assessment.snapshot.engine
        self._is_manager = self._is_manager if engine is None else engine.manager
        codes = () if config.respond.action == "alert" else config.respond.codes
        workloads = (
            assessment.workload(f.container) for f in assessment.findings if f.code in codes
        )
        task_ids = (workload.container.task_id for workload in workloads if workload)
        self._drifting = tuple(sorted(set(filter(None, task_ids))))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Asks for as long as the block lasts. A stop does not wait for a question."""
        threading.Thread(target=self._run, name="inquirer", daemon=True).start()
        try:
            yield
        finally:
            self._closing.set()

    def _run(self) -> None:
        while not self._closing.wait(_POLL):
            line = files.stamp(self._config.paths.run / formats.WAITERS_FOLDER)
            if (line, self._drifting) == self._asked_for and time.monotonic() < self._due_at:
                continue
            self._asked_for = line, self._drifting
            try:
                self._ask()
            except Exception:  # noqa: BLE001 - without this thread, waiting jobs would be refused
                log.error("inquiry_failed", exc_info=True)
                self._due_at = time.monotonic() + _ASK_EVERY_IF_NONE_WAITS

    def _ask(self) -> None:
        config, now = self._config, time.monotonic()
        line = waiters.in_line(str(config.paths.run))
        stopping = (task_id for waiter in line for task_id in waiter.stopping)
        ids = dict.fromkeys((*(waiter.task_id for waiter in line), *stopping, *self._drifting))
        # Also with nothing to ask, as a folder's time of change can be too coarse to show one.
        self._due_at = now + (_ASK_EVERY_IF_NONE_WAITS if ids and not line else _ASK_EVERY)
        if not ids:
            return
        with self._trouble:
            try:
                told = self._source.ask(ids, config, self._is_manager)
                self._fates = Fates({key: told.get(key, "unknown") for key in ids}, now, now)
            except AgentError as error:
                earlier = {key: self._fates.of(key) for key in ids}
                self._fates = Fates(earlier, now, self._fates.answered_at, error.cause)
                if line or self._is_manager or config.cluster.token_file:  # else nothing is amiss
                    raise
        with self._write_trouble:
            gate.write_fates(config.paths.run, self._fates)
        self._on_change()
