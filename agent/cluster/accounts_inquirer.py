"""Asks the managers who owns this node's tasks, and tells them if it is a lessor."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from agent.cluster import lessors, owners
from agent.cluster.managers import MAX_TASKS, Managers
from agent.config.schema import Config
from agent.model.activity import ServiceOwner
from agent.model.events import Event, GpuAssigned
from agent.model.snapshot import Membership
from agent.part import NodeState, Part
from agent.usage.rules.holders import account_of
from agent.util.errors import AgentError
from agent.util.log import log

_ASK_AGAIN_AFTER = 300.0  # a service's label can change while its tasks run
_SHORTEST_REST, _LONGEST_REST = 0.5, 30.0  # after a question; it doubles while none is answered
_MAX_UNANSWERED = 2000  # of tasks that have ended; the oldest are given up


@dataclass
class _Task:
    id: str
    seen_at: float
    is_answered: bool = False


class _Pace:
    """Spaces out attempts, the more so the longer they fail."""

    def __init__(self) -> None:
        self.rest = _SHORTEST_REST
        self.free_at = 0.0

    def note(self, has_worked: bool) -> None:
        self.rest = _SHORTEST_REST if has_worked else min(2 * self.rest, _LONGEST_REST)
        self.free_at = time.monotonic() + self.rest


class AccountsInquirer(Part):
    """Asks about each GPU task without an owner label, even after its end, until one answers.

    It is apart from the gate's inquirer, so that it never keeps a task waiting.
    """

    name = "inquirer for the accounts"
    takes_stale_states = True
    stop_timeout = 0

    def __init__(self, on_answer: Callable[[Iterable[ServiceOwner]], None]) -> None:
        self._on_answer = on_answer
        self._own = Membership()
        self._managers = Managers()
        self._tasks: dict[str, _Task] = {}  # by container id, oldest first
        self._told: set[tuple[str, str]] = set()  # a manager's id, and this node's
        self._asking, self._telling = _Pace(), _Pace()
        self._all_due_at = 0.0

    def configure(self, _config: Config) -> None:
        """Has all tasks asked about again, as `usage.owner_label` may have changed."""
        self._all_due_at = 0.0

    def update(self, state: NodeState, events: Sequence[Event]) -> float | None:
        """Asks and tells what is due, and returns the seconds until more may be."""
        engine = state.scan.snapshot.engine
        if engine and engine.membership and engine.membership.node_id:
            self._own = engine.membership
        if not self._own.node_id:
            return None
        if time.monotonic() >= self._all_due_at:
            self._all_due_at, self._told = time.monotonic() + _ASK_AGAIN_AFTER, set()
            for task in self._tasks.values():
                task.is_answered = False
        self._follow(state, events)
        due_at = min(self._ask(state.scan.config), self._tell(state), self._all_due_at)
        return max(0.0, due_at - time.monotonic())

    def _follow(self, state: NodeState, events: Sequence[Event]) -> None:
        """Notes the tasks to ask about. The events have those that ended before this state."""
        for event in events:
            if isinstance(event, GpuAssigned) and event.task_id and not event.hold.account.owner:
                hold = event.hold
                self._tasks.setdefault(hold.container, _Task(event.task_id, hold.last_seen))
        live = state.activity.holders
        for workload in filter(None, map(state.assessment.workload, live.keys() - self._tasks)):
            container = workload.container
            if container.task_id and not account_of(container, state.scan.config.usage).owner:
                self._tasks[container.id] = _Task(container.task_id, time.time())
        ended = [key for key in self._tasks if key not in live]
        too_old = set(ended[:-_MAX_UNANSWERED])
        for key in ended:
            if self._tasks[key].is_answered or key in too_old:
                del self._tasks[key]

    def _ask(self, config: Config) -> float:
        """Asks about the tasks that lack an answer, and returns when to come back."""
        due = [(key, task) for key, task in self._tasks.items() if not task.is_answered][:MAX_TASKS]
        if not due:
            return math.inf
        if time.monotonic() < self._asking.free_at:
            return self._asking.free_at
        try:
            told = owners.ask([task.id for _, task in due], config, self._own, self._managers)
        except AgentError as error:
            earlier = self._asking.rest
            self._asking.note(has_worked=False)
            if earlier < self._asking.rest == _LONGEST_REST:  # once, and not for a mere election
                message = f"The owner labels of services do not count for now. {error.cause}"
                log.warning("owners_unknown", message=message, fix=error.fix)
            return self._asking.free_at
        self._asking.note(has_worked=True)
        for _, task in due:
            task.is_answered = True
        self._on_answer(
            [ServiceOwner(key, told[task.id], task.seen_at) for key, task in due if task.id in told]
        )
        return self._asking.free_at

    def _tell(self, state: NodeState) -> float:
        """Tells each manager if this node is a lessor, and returns when to come back."""
        own = self._own
        untold = [each for each in own.managers if (each[0], own.node_id) not in self._told]
        if not untold or not lessors.is_lessor(state.scan.snapshot):
            return math.inf
        if time.monotonic() >= self._telling.free_at:
            for key, address in untold:
                with contextlib.suppress(AgentError):  # a manager need not have an agent
                    lessors.announce(key, address, state.scan.config, own)
                    self._told.add((key, own.node_id))
            self._telling.note(all((key, own.node_id) in self._told for key, _ in untold))
        return self._telling.free_at
