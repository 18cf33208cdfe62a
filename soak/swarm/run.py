"""The course of the scene: rounds of every fault, with a reading of the history after each."""

import random
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from soak.journal import Entry
from soak.lanes import Deck, churning, title
from soak.plan import Plan
from soak.swarm import episodes, ingredients, verdict
from soak.swarm.cast import Cast
from soak.swarm.faults import FAULTS, Fault
from soak.swarm.site import Site
from soak.swarm.stage import Stage, set_up
from soak.swarm.truth import Recorded, SiteTruth
from soak.verdict import CRASH, HARNESS, Problem


class Record(NamedTuple):
    """Of one node."""

    truth: SiteTruth
    log: list[Entry]
    recorded: Recorded


@dataclass
class Outcome:
    plan: Plan
    records: dict[str, Record]  # by node
    faults: Counter[str] = field(default_factory=Counter)
    seconds: float = 0

    @property
    def starts(self) -> int:
        return sum(record.truth.starts for record in self.records.values())

    @property
    def log(self) -> list[Entry]:
        """Of all nodes."""
        logs = ((name, entry) for name, each in self.records.items() for entry in each.log)
        entries = (Entry(entry.at, entry.fields | {"site": name}) for name, entry in logs)
        return sorted(entries, key=lambda entry: entry.at)

    @property
    def ingredients(self) -> dict[str, int]:
        return ingredients.count(record.truth for record in self.records.values())

    @property
    def problems(self) -> list[Problem]:
        problems = [
            (check, f"On {name}: {text}")
            for name, record in self.records.items()
            for check, text in verdict.judge(*record, self.plan.tolerance)
        ]
        if self.plan.lanes and not self.plan.faults:  # or some were left out on purpose
            absent = (name for name, count in self.ingredients.items() if not count)
            problems += ((verdict.NEVER_HAPPENED, name) for name in absent)
        return problems


def soak(plan: Plan, tell: Callable[[str], None] = lambda _line: None) -> Outcome:
    with set_up(plan.patience) as stage:
        return _Soak(stage, plan, tell).run()


class _Soak:
    def __init__(self, stage: Stage, plan: Plan, tell: Callable[[str], None]) -> None:
        self._stage, self._plan, self._tell = stage, plan, tell
        self._chance = random.Random(plan.seed)
        self._episodes = Deck(episodes.EPISODES, plan.seed)
        records = {s.name: Record(s.truth, s.journal.entries, s.recorded) for s in stage.sites}
        self._outcome = Outcome(plan, records)
        self._began = time.monotonic()

    def run(self) -> Outcome:
        faults = [fault for fault in FAULTS if self._plan.includes(title(fault))]
        is_first = True
        while is_first or not self._is_done():
            with churning(self._plan.lanes, self._play, self._chance):
                for fault in self._chance.sample(faults, len(faults)):
                    if is_first or not self._is_done():
                        self._inject(fault)
                while self._plan.lanes and not self._episodes.has_gone_round:
                    time.sleep(0.1)
            self._stage.on_each(_rest)
            is_first = False
        self._outcome.seconds = time.monotonic() - self._began
        return self._outcome

    def _is_done(self) -> bool:
        return self._plan.is_reached(time.monotonic() - self._began, self._outcome.starts)

    def _inject(self, fault: Fault) -> None:
        since = time.monotonic()
        try:
            fault(self._stage, random.Random(self._chance.random()))
        except Exception:  # noqa: BLE001 - the run goes on, and fails at its end
            self._stage.manager_in_use.complain(HARNESS, traceback.format_exc(chain=False))
        self._outcome.faults[title(fault)] += 1
        elapsed, took = time.monotonic() - self._began, time.monotonic() - since
        self._tell(
            f"{elapsed:5.0f} s, {self._outcome.starts:4} starts: {title(fault)} ({took:.1f} s)"
        )

    def _play(self, chance: random.Random) -> None:
        stage, episode = self._stage, self._episodes.draw()
        choice = stage.sites
        if episode in episodes.ON_THE_WORKER:
            choice = [stage.worker]
        elif episode in episodes.ON_A_MANAGER:
            choice = stage.managers
        with stage.seat(choice, chance) as site:
            try:
                with Cast(stage, site, title(episode)) as cast:
                    episode(cast, chance)
            except Exception:  # noqa: BLE001 - as above
                site.complain(HARNESS, traceback.format_exc(chain=False))


def _rest(site: Site) -> None:
    if site.agent.poll() is not None:
        site.complain(CRASH, f"The agent exited with {site.agent.returncode}.")
        site.start_agent()
    if trace := site.new_dockerd_crash():
        site.complain(CRASH, f"dockerd crashed, which can explain other problems here:\n{trace}")
    journal = site.journal

    def has_released_all() -> bool:
        return len(journal.since(0, "gpu_released")) >= len(journal.since(0, "gpu_assigned"))

    site.demand(lambda: not journal.open_findings(), "every finding to be resolved")
    site.demand(has_released_all, "every hold to end", pause=0.1)
    site.read_history()
