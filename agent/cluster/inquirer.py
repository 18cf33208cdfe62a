"""Keeps asking a manager about the tasks that wait at the gate, and those that may be replaced."""

import time
from collections.abc import Callable, Sequence

from agent.allocation import formats
from agent.allocation.formats import Fates
from agent.cluster.fates import FateSource, Refine
from agent.config.schema import Config, Paths
from agent.gate import waiters
from agent.host import gate
from agent.host.linux import files
from agent.model.assessment import Assessment
from agent.model.events import Event
from agent.model.snapshot import Membership
from agent.part import NodeState, Part
from agent.util.errors import AgentError
from agent.util.log import LogOnce

_POLL = 0.25  # of the folder of waiting tasks
_ASK_EVERY = 3.0
_ASK_EVERY_IF_NONE_WAITS = 15.0


class Inquirer(Part):
    """Writes a manager's answers to a file, which the gates and every snapshot read."""

    name = "inquirer"
    takes_stale_states = True
    stop_timeout = 0

    def __init__(self, paths: Paths, on_answer: Callable[[], None], refine: Refine) -> None:
        self._on_answer = on_answer
        self._own = Membership()
        self._source = FateSource(refine)
        self._fates = waiters.read_fates(str(paths.run))
        self._asked_for: object = None
        self._due_at = 0.0
        self._trouble = LogOnce("manager_unreachable")
        self._write_trouble = LogOnce("state_failed")

    def update(self, state: NodeState, _events: Sequence[Event]) -> float:
        """Asks again if that is due, or if the waiting or drifting tasks have changed.

        Returns the seconds until it next checks the folder of waiting tasks.
        """
        config, engine = state.scan.config, state.scan.snapshot.engine
        if engine and engine.membership and engine.membership.node_id:
            self._own = engine.membership
        folder_stamp = files.stamp(config.paths.run / formats.WAITERS_FOLDER)
        drifting = _drifting_tasks(state.assessment, config)
        if (folder_stamp, drifting) != self._asked_for or time.monotonic() >= self._due_at:
            self._asked_for = folder_stamp, drifting
            self._ask(drifting, config)
        return _POLL if config.gate.enabled is not False else _ASK_EVERY

    def _ask(self, drifting: Sequence[str], config: Config) -> None:
        now = time.monotonic()
        queue = waiters.in_line(str(config.paths.run))
        stopping = (task_id for waiter in queue for task_id in waiter.stopping)
        ids = dict.fromkeys((*(waiter.task_id for waiter in queue), *stopping, *drifting))
        # Also with nothing to ask, as a folder's time of change can be too coarse to show one.
        self._due_at = now + (_ASK_EVERY_IF_NONE_WAITS if ids and not queue else _ASK_EVERY)
        if not ids:
            return
        with self._trouble:
            try:
                told = self._source.ask(ids, config, self._own)
                self._fates = Fates({key: told.get(key, "unknown") for key in ids}, now, now)
            except AgentError as error:
                earlier = {key: self._fates.of(key) for key in ids}
                self._fates = Fates(earlier, now, self._fates.answered_at, error.cause)
                if queue or self._own.is_manager or config.cluster.is_served:  # else none is amiss
                    raise
        if "held" in self._fates.tasks.values():  # the longer it has waited, the less a moment is
            waited = now - min((waiter.came_at for waiter in queue), default=now)
            self._due_at = now + min(_ASK_EVERY, waited / 10)
        with self._write_trouble:
            gate.write_fates(config.paths.run, self._fates)
        self._on_answer()


def _drifting_tasks(assessment: Assessment, config: Config) -> list[str]:
    """Lists the ids of the tasks that the responder may come to replace."""
    codes = () if config.respond.action == "alert" else config.respond.codes
    workloads = (assessment.workload(f.container) for f in assessment.findings if f.code in codes)
    return sorted({each.container.task_id for each in workloads if each and each.container.task_id})
