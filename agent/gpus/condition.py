"""Follows each card's symptoms from reading to reading, and names the one that matters most."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from agent.gpus import cuda
from agent.gpus.symptoms import BUSY, FABRIC, RESET, RULES, Card, Rule
from agent.model.health import CardHealth, CudaOutcome, Health, Overruled, Signals, Symptom
from agent.model.snapshot import Gpu, Snapshot

LASTING = 5  # readings
_BOOT = 300.0  # the seconds in which a fabric or a licence may still be coming up
_CUDA = "cuda"
_RELOAD = "Drain the node and reboot it, to reload the driver."


class Ailment(NamedTuple):
    """Holds a symptom that counts, with what its finding says."""

    symptom: Symptom
    cause: str
    cure: str
    is_fault: bool


def advance(
    cards: Mapping[str, CardHealth],
    gpus: Sequence[Gpu],
    signals: Mapping[str, Signals],
    *,
    uptime: float,
    is_counted: bool = True,
) -> dict[str, CardHealth]:
    """Updates the cards' symptoms with a reading. A card that it lacks keeps what it had.

    A reading between the regular ones is not counted towards how long a symptom has lasted.
    """
    read = {gpu.board: (gpu, signals[gpu.board]) for gpu in gpus if gpu.board in signals}
    after = dict(cards)
    for board, (gpu, now) in read.items():
        before = cards.get(board, CardHealth())
        peers = [peer for key, peer in read.items() if key != board and peer[0].name == gpu.name]
        after[board] = CardHealth(
            tuple(_symptoms(Card(gpu, now, before, peers), uptime, is_counted)),
            best_pcie_width=max(before.best_pcie_width, now.pcie_width or 0),
            most_nvlinks=max(before.most_nvlinks, now.nvlinks_up),
        )
    return after


def _symptoms(card: Card, uptime: float, is_counted: bool) -> Iterator[Symptom]:
    earlier = {symptom.name: symptom for symptom in card.before.symptoms}
    for name, rule in RULES.items():
        old, sign = earlier.get(name), rule.check(card)
        if sign is not None and not _lacks_load(rule, card.now):
            readings = min(LASTING, (old.readings if old else 0) + is_counted)
            is_settling = rule.is_normal_at_boot and uptime < _BOOT and readings < LASTING
            yield Symptom(name, sign.text, int(sign.level), readings, is_settling)
        elif old is not None and _counts(old) and not _can_judge(rule, card.now):
            yield old


def _lacks_load(rule: Rule, now: Signals) -> bool:
    return rule.needs_load and (now.utilization or 0) < BUSY


def _can_judge(rule: Rule, now: Signals) -> bool:
    return rule.group not in now.unanswered and not _lacks_load(rule, now)


def _counts(symptom: Symptom) -> bool:
    rule = RULES.get(symptom.name)  # a later release may have stored another
    return rule is not None and (rule.is_fault or symptom.readings >= LASTING)


def ailments(gpu: Gpu, snapshot: Snapshot) -> list[Ailment]:
    """Lists what ails a GPU's card and is not overruled, with faults and specific causes first."""
    health, overruled = snapshot.health, snapshot.overruled.levels.get(gpu.board, {})
    found = []
    for symptom in filter(_counts, health.cards.get(gpu.board, CardHealth()).symptoms):
        rule = RULES[symptom.name]
        found.append(Ailment(symptom, rule.cause, rule.cure, rule.is_fault))
    found += map(_of_cuda, filter(cuda.blames_gpu, _cuda_outcomes(gpu, snapshot)))
    return [
        each._replace(cure=each.cure.format(index=gpu.index))
        for each in sorted(found, key=lambda each: not each.is_fault)
        if each.symptom.name not in overruled or each.symptom.level > overruled[each.symptom.name]
    ]


def fault_of(gpu: Gpu, snapshot: Snapshot) -> Ailment | None:
    """Returns the most specific reading or test by which a GPU must not be used, if any."""
    return next((each for each in ailments(gpu, snapshot) if each.is_fault), None)


def is_settling(gpu: Gpu, snapshot: Snapshot) -> bool:
    """Tells whether a GPU has faults, and all are of those that a boot leaves for a while."""
    faults = [each for each in ailments(gpu, snapshot) if each.is_fault]
    return bool(faults) and all(each.symptom.is_settling for each in faults)


def is_cuda_failure(ailment: Ailment) -> bool:
    """Tells whether a test of CUDA found it, so that only another test can end it."""
    return ailment.symptom.name.startswith(_CUDA)


def _cuda_outcomes(gpu: Gpu, snapshot: Snapshot) -> list[CudaOutcome]:
    parts = [each.uuid for each in snapshot.gpus if each.board == gpu.board] if gpu.mig else ()
    outcomes = snapshot.health.cuda
    return [outcomes[uuid] for uuid in parts or (gpu.uuid,) if uuid in outcomes]


def _of_cuda(outcome: CudaOutcome) -> Ailment:
    # Any other error is a new symptom, so that overruling one does not hide the next.
    name = f"{_CUDA}-{outcome.step}-{outcome.code}"
    text = f"failed a test while it was free: {cuda.describe(outcome)}"
    symptom = Symptom(name, text, is_settling=outcome.is_settling)
    if outcome.code == cuda.FABRIC_NOT_READY:  # the only sign of it before Hopper
        return Ailment(symptom, "fabric-not-ready", FABRIC, is_fault=True)
    cure = _RELOAD if outcome.step in ("init", "timeout") else RESET
    return Ailment(symptom, "cuda-failed", f"{cure} If it recurs, return the card.", is_fault=True)


def with_outcome(health: Health, uuid: str, outcome: CudaOutcome, *, uptime: float) -> Health:
    """Records a CUDA test. One that gives no verdict does not end an earlier failure."""
    earlier = health.cuda.get(uuid)
    has_verdict = outcome.step == "ok" or cuda.blames_gpu(outcome)
    if earlier is not None and cuda.blames_gpu(earlier) and not has_verdict:
        outcome = earlier
    is_settling = outcome.code == cuda.FABRIC_NOT_READY and uptime < _BOOT
    return replace(health, cuda=health.cuda | {uuid: replace(outcome, is_settling=is_settling)})


def overrule(overruled: Overruled, symptoms: Iterable[tuple[str, Symptom]]) -> Overruled:
    """Sets these symptoms aside at their present level. Each comes with its card's UUID."""
    levels = dict(overruled.levels)
    for board, symptom in symptoms:
        levels[board] = levels.get(board, {}) | {symptom.name: symptom.level}
    return Overruled(levels)


def still_overruled(overruled: Overruled, snapshot: Snapshot) -> Overruled:
    """Forgets each overruled symptom that has ended, so that it counts again if it returns."""
    levels = dict(overruled.levels)
    for gpu in snapshot.gpus:
        names = levels.pop(gpu.board, {})
        if left := {name: n for name, n in names.items() if not _has_ended(name, gpu, snapshot)}:
            levels[gpu.board] = left
    return Overruled(levels)


def _has_ended(name: str, gpu: Gpu, snapshot: Snapshot) -> bool:
    if name.startswith(_CUDA):
        return {outcome.step for outcome in _cuda_outcomes(gpu, snapshot)} == {"ok"}
    now = snapshot.signals.get(gpu.board)
    if now is None or name not in RULES or not _can_judge(RULES[name], now):
        return False
    symptoms = snapshot.health.cards.get(gpu.board, CardHealth()).symptoms
    return all(symptom.name != name for symptom in symptoms)
