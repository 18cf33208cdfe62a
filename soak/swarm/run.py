"""The course of the scene: lanes of users and lanes of faults, and a verdict as it goes."""

import contextlib
import random
import textwrap
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from rig.agent import UNIT
from rig.stock import agents_seen_from
from soak import host
from soak.lanes import Deck, churning, title
from soak.plan import Plan
from soak.swarm import episodes, evidence, faults, truth, verdict
from soak.swarm.client import Client
from soak.swarm.stage import Stage, set_up
from soak.swarm.truth import Facts, Truth
from soak.swarm.witness import Witness

_REPORT_EVERY = 30
_SETTLING = 5  # by then, all that is to be known of a closed order has come in
_MOST_EVIDENCE = 8  # violations of each kind that are told in full


@dataclass
class Outcome:
    plan: Plan
    truth: Truth
    findings: Counter[str]
    faults: Counter[str] = field(default_factory=Counter)
    seconds: float = 0

    @property
    def remarks(self) -> list[verdict.Remark]:
        return verdict.judge(Facts(self.truth), self.plan.slack)

    @property
    def problems(self) -> list[tuple[str, str]]:
        violations = (each for each in self.remarks if each.kind in verdict.VIOLATIONS)
        return [
            (kind, f"{name}: {text}") for kind, name, text in violations
        ] + self.truth.complaints


def soak(plan: Plan, tell: Callable[[str], None] = lambda _line: None) -> Outcome:
    with set_up(plan) as stage:
        witness = Witness(stage)
        with witness.watching():
            return _Soak(stage, witness, tell).run()


class _Soak:
    def __init__(self, stage: Stage, witness: Witness, tell: Callable[[str], None]) -> None:
        self._stage, self._plan, self._witness, self._tell = stage, stage.plan, witness, tell
        self._client = Client(stage, witness)
        self._outcome = Outcome(stage.plan, stage.truth, witness.findings)
        self._chance = random.Random(stage.plan.seed)
        self._decks: list[Deck] = []
        self._told: set[verdict.Remark] = set()
        self._told_complaints = 0
        self._began = self._reported_at = time.monotonic()

    def run(self) -> Outcome:
        # Node updates go on until the last order has ended, as they cure Swarm's leaks.
        with self._fault_lanes(lambda fault: fault is faults.update_node):
            with self._user_lanes(), self._fault_lanes(lambda f: f is not faults.update_node):
                try:
                    while not self._is_done():
                        time.sleep(0.5)
                        if time.monotonic() - self._reported_at >= _REPORT_EVERY:
                            self._guard(self._client.remove_leftovers)
                            self._report()
                finally:
                    self._stage.is_winding_down = True
                self._tell("Waiting for what has begun.")
            self._stage.is_over = True
        self._outcome.seconds = time.monotonic() - self._began
        self._guard(self._check_recovery)
        self._report(settling=0)
        return self._outcome

    def _is_done(self) -> bool:
        elapsed = time.monotonic() - self._began
        return self._plan.is_cut_short(elapsed) or all(map(self._is_spent, self._decks))

    def _is_spent(self, deck: Deck) -> bool:
        return deck.has_gone_round and len(self._stage.truth.runs) >= self._plan.starts

    def _user_lanes(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        for lanes, turns in episodes.GROUPS:
            play = partial(self._play, self._deck(turns))
            stack.enter_context(churning(self._plan.lanes or lanes, play, self._chance))
        return stack

    def _fault_lanes(self, is_meant: Callable[[faults.Fault], bool]) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        for lanes, rest, turns in faults.GROUPS:
            turns = {
                f: n for f, n in turns.items() if is_meant(f) and self._plan.includes(title(f))
            }
            if turns:
                inject = partial(self._inject, self._deck(turns), rest)
                stack.enter_context(churning(lanes, inject, self._chance))
        return stack

    def _deck(self, turns: dict) -> Deck:
        self._decks.append(Deck(turns, self._chance.getrandbits(32)))
        return self._decks[-1]

    def _play(self, deck: Deck[episodes.Episode], chance: random.Random) -> None:
        if self._stage.is_winding_down or self._is_spent(deck):
            time.sleep(0.1)
        else:
            self._guard(partial(deck.draw(), self._client, chance))

    def _inject(self, deck: Deck[faults.Fault], rest: float, chance: random.Random) -> None:
        stage = self._stage
        goes_on = deck.has(faults.update_node)

        def is_over() -> bool:
            return stage.is_over if goes_on else stage.is_winding_down

        if stage.wait(is_over, self._plan.scaled(chance.uniform(0, rest))):
            time.sleep(0.1)
            return
        fault = deck.draw()
        self._guard(partial(fault, stage, chance))
        self._outcome.faults[title(fault)] += 1

    def _guard(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception:  # noqa: BLE001 - the run goes on, and fails at its end
            self._stage.complain(verdict.HARNESS, traceback.format_exc(chain=False))
            time.sleep(1)

    def _check_recovery(self) -> None:
        stage = self._stage

        def is_empty() -> bool:
            self._client.remove_leftovers()
            return not self._witness.services

        if not stage.wait(is_empty, 2 * self._plan.patience, pause=1):
            stage.complain(verdict.NO_RECOVERY, f"Left over: {', '.join(self._witness.services)}.")
        stage.demand(
            lambda: set(agents_seen_from(stage.managers[0]).values()) == {"ok"},
            "every agent to answer",
        )
        for node in stage.nodes:
            kills = len(Facts(stage.truth).spans(truth.AGENT_DEAD, node=node.name))
            if (restarts := int(node.show(UNIT, "NRestarts"))) > kills:
                text = f"The agent of {node.name} died {restarts} times, and was killed {kills}."
                stage.complain(verdict.CRASH, text)

    def _report(self, settling: float = _SETTLING) -> None:
        self._reported_at = time.monotonic()
        facts, complaints = Facts(self._stage.truth), self._stage.truth.complaints[:]
        remarks = verdict.judge(facts, self._plan.slack, time.time() - settling)
        violations = [remark for remark in remarks if remark.kind in verdict.VIOLATIONS]
        shown = set()
        for remark in (each for each in violations if each not in self._told):
            self._tell(f"VIOLATION {remark.kind}: {remark.order}: {remark.text}")
            earlier = {each.order for each in self._told if each.kind == remark.kind}
            if remark.order not in shown and len(earlier) < _MOST_EVIDENCE:
                shown.add(remark.order)
                self._guard(partial(self._tell_evidence, facts.orders[remark.order], facts))
            self._told.add(remark)
        for check, text in complaints[self._told_complaints :]:
            self._tell(f"VIOLATION {check}: {text}")
        self._told_complaints = len(complaints)
        self._tell(
            f"{evidence.clock(time.time())[:8]} {time.monotonic() - self._began:5.0f} s, "
            f"{len(self._stage.truth.runs):5} starts, {self._outcome.faults.total()} faults, "
            f"{len(violations) + len(complaints)} violations, "
            f"{len(remarks) - len(violations)} allowances. Free: {host.headroom()}"
        )

    def _tell_evidence(self, order: truth.Order, facts: Facts) -> None:
        self._tell(textwrap.indent("\n".join(evidence.about(order, facts, self._stage)), "    "))
