"""The course of the scene: lanes of tasks side by side, and one fault after another."""

import contextlib
import itertools
import random
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from rig.boot import boot_node
from soak import host
from soak.lanes import Deck, churning, title
from soak.node import faults, resources, verdict
from soak.node.cast import Cast
from soak.node.episodes import EPISODES
from soak.node.faults import Fault
from soak.node.journal import Entry
from soak.node.resources import Resources
from soak.node.stage import Stage
from soak.node.truth import Truth, Window
from soak.plan import Plan

# Two for each lane's tasks, as many again that Swarm has yet to take back, and the faults' own.
_GPUS_PER_LANE, _MORE_GPUS = 4, 8
_LANES = 4
_SETTLING = 5


@dataclass
class Outcome:
    truth: Truth
    log: list[Entry]
    seconds: float = 0
    daemon_json_versions: int = 0
    resources: list[tuple[int, Resources]] = field(default_factory=list)  # by starts so far

    @property
    def problems(self) -> list[verdict.Problem]:
        return verdict.judge(self.truth, self.log)


def soak(plan: Plan, tell: Callable[[str], None] = lambda _line: None) -> Outcome:
    plan = replace(plan, lanes=plan.lanes or _LANES)
    with boot_node(_GPUS_PER_LANE * plan.lanes + _MORE_GPUS, toolkit="1.19.0") as node:
        host.confine(node)
        stage = Stage(node, plan.patience)
        with stage.running():
            return _Soak(stage, plan, tell).run()


class _Soak:
    def __init__(self, stage: Stage, plan: Plan, tell: Callable[[str], None]) -> None:
        self._stage, self._plan, self._tell = stage, plan, tell
        self._chance = random.Random(plan.seed)
        self._outcome = Outcome(stage.truth, stage.journal.entries)
        self._episodes = Deck(EPISODES, plan.seed)
        self._began = time.monotonic()
        self._told: set[verdict.Problem] = set()

    def run(self) -> Outcome:
        """The agent is killed only in the first third, so that one process lasts the rest."""
        deadly = [fault for fault in faults.DEADLY if self._plan.includes(title(fault.inject))]
        others = [fault for fault in faults.SURVIVABLE if self._plan.includes(title(fault.inject))]
        with self._churning():
            self._inject_each(deadly)
            while deadly and not self._has_reached(1 / 3):
                self._inject_each([*others, *deadly * 2], unless_reached=1 / 3)
        self._rest()
        for number in itertools.count():
            with self._churning():
                self._inject_each(others or deadly, unless_reached=1 if number else None)
            self._rest()
            if self._has_reached(1):
                break
        self._outcome.seconds = time.monotonic() - self._began
        self._outcome.daemon_json_versions = self._stage.daemon_json.versions
        return self._outcome

    def _has_reached(self, share: float) -> bool:
        elapsed = time.monotonic() - self._began
        return self._plan.is_reached(elapsed, self._stage.truth.starts, share)

    def _inject_each(self, choice: list[Fault], unless_reached: float | None = None) -> None:
        for fault in self._chance.sample(choice, len(choice)):
            if self._plan.is_cut_short(time.monotonic() - self._began):
                return
            if unless_reached is None or not self._has_reached(unless_reached):
                self._inject(fault)

    def _inject(self, fault: Fault) -> None:
        stage, since = self._stage, time.monotonic()
        window = Window(fault.name, since, explains=frozenset(fault.explains))
        window.spoils_kills, window.ends_containers = fault.spoils_kills, fault.ends_containers
        stage.truth.windows.append(window)
        self._play(fault.inject, random.Random(self._chance.random()), must_finish=True)
        self._recover()
        window.until = time.monotonic()
        elapsed, took = window.until - self._began, window.until - since
        self._tell(f"{elapsed:5.0f} s, {stage.truth.starts:4} starts: {fault.name} ({took:.1f} s)")
        self._tell_new_problems()

    def _tell_new_problems(self) -> None:
        """Leaves out the containers that may still run, as the truth about those is not all in."""
        truth = replace(self._stage.truth, subjects=self._stage.truth.subjects.copy())
        before = time.monotonic() - _SETTLING
        ended = {key for key, each in truth.subjects.items() if each.until < before}
        for check, text in verdict.judge(truth, self._outcome.log[:], only=ended):
            if (check, text) not in self._told:
                self._told.add((check, text))
                self._tell(f"VIOLATION {check}: {text}")

    def _recover(self) -> None:
        """The next fault waits for this, or a restart of the agent could make up for a miss."""
        stage, healed = self._stage, time.monotonic()
        if stage.agent.poll() is not None:
            stage.complain(verdict.CRASH, f"The agent exited with {stage.agent.returncode}.")
            stage.start_agent()
        self._play(_canary, self._chance, must_finish=True)

        def is_stale(entry: Entry) -> bool:
            subject = stage.truth.subjects.get(entry.fields["container"])
            return not entry.fields["container"] or (subject is not None and subject.until < healed)

        def stale() -> list[str]:
            return [key for key, entry in stage.journal.open_findings().items() if is_stale(entry)]

        if not stage.wait(lambda: not stale()):
            stage.complain(verdict.NO_RECOVERY, f"Still open: {', '.join(stale())}.")
        subjects = list(stage.truth.subjects.values())
        earlier = [subject for subject in subjects if subject.since < healed < subject.until]
        stage.wait(lambda: all(subject.until <= time.monotonic() for subject in earlier))

    def _play(self, script: faults.Inject, chance: random.Random, must_finish: bool) -> None:
        try:
            finished = False
            with Cast(self._stage, title(script)) as cast:
                script(cast, chance)
                finished = True
            if must_finish and not finished:
                self._stage.complain(verdict.HARNESS, f"{script.__name__} lost a container.")
        except Exception:  # noqa: BLE001 - the run goes on, and fails at its end
            self._stage.complain(verdict.HARNESS, traceback.format_exc(chain=False))

    def _churning(self) -> contextlib.AbstractContextManager[None]:
        def play(chance: random.Random) -> None:
            self._play(self._episodes.draw(), chance, must_finish=False)

        return churning(self._plan.lanes, play, self._chance)

    def _rest(self) -> None:
        stage, readings = self._stage, self._outcome.resources
        stage.demand(lambda: not stage.journal.open_findings(), "every finding to be resolved")
        earlier = [reading for _, reading in readings]
        readings.append((stage.truth.starts, resources.at_rest(stage.agent.pid)))

        def has_settled() -> bool:
            if not resources.leftovers(readings[-1][1], earlier):
                return True
            readings[-1] = (stage.truth.starts, resources.at_rest(stage.agent.pid))
            return False

        stage.wait(has_settled)
        for text in resources.growth(readings[-1][1], earlier):
            stage.truth.problems.append((verdict.GROWTH, text))


def _canary(cast: Cast, _chance: random.Random) -> None:
    cast.expect(faults.stray(cast))
