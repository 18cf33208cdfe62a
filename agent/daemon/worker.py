"""Runs one part of the daemon on a thread of its own."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence

from agent.config.schema import Config
from agent.daemon.guard import Guard
from agent.model.events import Event
from agent.part import NodeState, Part

_EVENTS_KEPT = 10_000  # while a part is stuck; the oldest are dropped
_RETRY_AFTER = 5.0


class Worker:
    """Hands a part the states and events that the loop posts. Posting never waits."""

    def __init__(self, part: Part, wake_loop: Callable[[], None]) -> None:
        self.part = part
        self.guard = Guard(part.name, part.patience, wake_loop)
        self.config: Config | None = None  # the last that the part was given
        self._wake_loop = wake_loop
        self._is_configured = False
        self._latest: NodeState | None = None
        self._states: deque[NodeState] = deque(maxlen=part.states_kept)
        self._events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_stopping = False
        self._finished: NodeState | None = None
        self._progress = threading.Condition()
        self._thread = threading.Thread(target=self._run, name=part.name, daemon=True)

    def start(self, config: Config) -> None:
        """Configures the part, and then starts its thread."""
        with self.guard:
            self._configure(config)
        self._thread.start()

    def post(self, state: NodeState, events: Sequence[Event]) -> None:
        """Has the part called as soon as it is free, unless there is nothing new to tell it."""
        earlier, self._latest = self._latest, state
        if events or state.may_differ_from(earlier):
            self._events.extend(events)
            self._states.append(state)
            self._ring()

    def catch_up(self, state: NodeState, timeout: float) -> None:
        """Waits until the part has dealt with that state or a later one, or for `timeout`.

        The loop must not call it, as the loop never waits for a part.
        """
        with self._progress:
            self._progress.wait_for(lambda: self._has_dealt_with(state), timeout)

    def stop(self) -> None:
        """Has the part closed, once it has ended its present call."""
        self._is_stopping = True
        self._ring()

    def join(self) -> None:
        """Waits for the part to close, for at most its `stop_timeout`."""
        self._thread.join(self.part.stop_timeout)

    def _has_dealt_with(self, state: NodeState) -> bool:
        done = self._finished
        if done is None:
            return False
        return done.scan.at >= state.scan.at or not state.may_differ_from(done)

    def _ring(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def _run(self) -> None:
        rest = None
        while not self._is_stopping:
            if not self._states:
                with contextlib.suppress(queue.Empty):
                    self._bell.get(timeout=rest)
                    continue
            state = self._states.popleft() if self._states else self._latest
            rest = None
            if state is not None and (self.part.takes_stale_states or not state.is_stale):
                rest = self._update(state)
        with self.guard:
            self.part.close(self._take_events())

    def _take_events(self) -> list[Event]:
        return [self._events.popleft() for _ in range(len(self._events))]

    def _update(self, state: NodeState) -> float | None:
        findings, config = self.part.findings, self.config
        rest: float | None = _RETRY_AFTER
        with self.guard:
            if not self._is_configured or state.scan.config is not self.config:
                self._configure(state.scan.config)
            rest = self.part.update(state, self._take_events())
        if self.part.findings != findings or self.config is not config:
            self._wake_loop()
        with self._progress:
            self._finished = state
            self._progress.notify_all()
        return rest

    def _configure(self, config: Config) -> None:
        self._is_configured = False
        try:
            self.part.configure(config)
        finally:
            self.config = config
        self._is_configured = True
