"""Carries out a move: pins a service to a node, waits for its task, and always unpins it."""

import contextlib
import signal
import time
from collections.abc import Callable, Sequence

import tenacity

from agent.cluster import swarm
from agent.cluster.records import Swarm, Task
from agent.cluster.rules.move import is_same_move, next_constraints, removal_command
from agent.cluster.scheduling_records import AwaitTask, MoveStep, Pin, Unpin
from agent.cluster.service_spec import OutOfSequenceError, ServiceGoneError, ServiceSpec
from agent.config.schema import Config
from agent.host.docker import manager
from agent.host.linux.signals import handling_interruptions
from agent.model.plan import Refuse
from agent.util.errors import AgentError, NoAnswerError

_POLL = 0.2  # tasks emit no events
_PIN_TRIES = 5
_UNPIN_FOR = 60.0  # long enough for an election
_UNPIN_WRITES = 2

Planner = Callable[[Swarm], Sequence[MoveStep]]


class Mover:
    """Carries out the steps of `cluster place --apply`, and passes each to `tell` as it starts.

    `replan` makes the plan anew, which must come out the same just before the first change.
    """

    def __init__(self, config: Config, replan: Planner, tell: Callable[[MoveStep], None]) -> None:
        self._settings = config.docker
        self._replan = replan
        self._tell = tell
        self._interrupted_by = ""
        self._may_be_pinned = False
        self._earlier_tasks: set[str] = set()

    def carry_out(self, steps: Sequence[MoveStep]) -> None:
        """Takes the steps and unpins. Raises AgentError unless the task runs on its new node."""
        with handling_interruptions(self._note_interruption), contextlib.ExitStack() as at_the_end:
            for step in steps:
                if isinstance(step, Unpin):
                    at_the_end.callback(self._unpin, step)
            for step in steps:
                if isinstance(step, Refuse):
                    raise AgentError(step.cause, step.fix)
                if isinstance(step, Pin):
                    self._pin(step, steps)
                elif isinstance(step, AwaitTask):
                    self._await(step)

    def _pin(self, step: Pin, steps: Sequence[MoveStep]) -> None:
        self._tell(step)
        with manager.manager(self._settings) as api:
            for _ in range(_PIN_TRIES):
                spec = ServiceSpec(api, step.service.id)
                now = swarm.read_from(api)  # after the spec, so any later change fails the write
                if not is_same_move(self._replan(now), steps):
                    break
                self._stop_if_interrupted("Nothing was changed.")
                if not spec.has_placement:  # or a rollback of the pin would take it away
                    with contextlib.suppress(OutOfSequenceError):
                        spec.write(())
                    continue
                self._earlier_tasks = {t.id for t in now.tasks_of(step.service) if not t.waits}
                self._may_be_pinned = True  # a write can take effect and lose its answer
                try:
                    spec.write([*spec.constraints, step.constraint])
                except OutOfSequenceError:
                    self._may_be_pinned = False
                else:
                    return
        cause = f"{step.service.name} or the room for it changed meanwhile, so nothing was done."
        raise AgentError(cause, "Run this again.")

    def _await(self, step: AwaitTask) -> None:
        self._tell(step)
        name, node = step.service.name, step.node.hostname
        see_why = f"See `swarm-gpu-agent cluster why {name}`."
        deadline = time.monotonic() + step.timeout
        with manager.manager(self._settings) as api:
            while time.monotonic() < deadline:
                self._stop_if_interrupted(f"The move may be half done. {see_why}")
                for task in self._new_tasks(swarm.read_service(api, step.service.id)):
                    if task.state in ("failed", "rejected"):
                        raise AgentError(f"{task.name} did not start: {task.error}.", see_why)
                    if task.state in ("running", "complete") and task.node_id == step.node.id:
                        return
                    if task.state == "running":
                        cause = f"Another update of {name} has sent its task elsewhere."
                        raise AgentError(cause, "Run this again.")
                time.sleep(_POLL)
        cause = f"No task of {name} ran on {node} in time."
        raise AgentError(cause, f"One that is already starting there goes on. {see_why}")

    def _new_tasks(self, now: Swarm) -> list[Task]:
        return [task for task in now.tasks if task.id not in self._earlier_tasks]

    def _unpin(self, step: Unpin) -> None:
        if not self._may_be_pinned:
            return
        self._tell(step)
        try:
            self._write_until_clean(step)
        except ServiceGoneError:
            return
        except (NoAnswerError, OutOfSequenceError) as error:
            why = error.cause if isinstance(error, NoAnswerError) else "Others keep updating it."
            cause = f"{step.service.name} may still have the constraint {step.constraint}. {why}"
            fix = f"Run `{removal_command(step.service, step.constraint)}`."
            raise AgentError(cause, fix) from None

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type((NoAnswerError, OutOfSequenceError)),
        stop=tenacity.stop_after_delay(_UNPIN_FOR),
        wait=tenacity.wait_exponential(0.05, max=2),
        reraise=True,
    )
    def _write_until_clean(self, step: Unpin) -> None:
        """Removes the pin. Each write starts from the latest spec, so others' changes stay."""
        with manager.manager(self._settings) as api:
            for _ in range(_UNPIN_WRITES):
                spec = ServiceSpec(api, step.service.id)
                waits = any(task.waits for task in swarm.read_service(api, step.service.id).tasks)
                due = next_constraints(step, spec.constraints, spec.previous_constraints, waits)
                if due is None:
                    return
                spec.write(due)

    def _stop_if_interrupted(self, fix: str) -> None:
        if self._interrupted_by:
            raise AgentError(f"Interrupted by {self._interrupted_by}.", fix)

    def _note_interruption(self, number: int, _frame: object) -> None:
        """Records a signal, which ends the waiting but never a write."""
        self._interrupted_by = signal.Signals(number).name
