"""A measured figure beside its peer's, and whether it meets its target."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from rig.tables import table


@dataclass(frozen=True)
class Result:
    name: str
    measure: str
    value: float
    unit: str
    limit: float | None = None  # the target, in the same unit
    target: str = ""  # how the limit comes about
    beside: dict[str, float] = dataclasses.field(default_factory=dict)  # in the same unit

    @property
    def verdict(self) -> str:
        if self.limit is None:
            return "no target"
        return "met" if self.value <= self.limit else "MISSED"

    def as_json(self) -> dict[str, object]:
        return dataclasses.asdict(self) | {"verdict": self.verdict}


def p95(samples: Sequence[float]) -> float:
    """By nearest rank, so it is always one of the samples."""
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


def medians(samples: dict[str, list[float]]) -> dict[str, float]:
    return {name: statistics.median(each) for name, each in samples.items()}


def as_table(results: Sequence[Result]) -> str:
    return table(("Measure", "Agent", "Beside", "Target", "Verdict"), map(_row, results))


def _row(result: Result) -> tuple[str, ...]:
    def figure(value: float) -> str:
        digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{digits} {result.unit}".replace(" %", "%")

    beside = "; ".join(f"{peer}: {figure(value)}" for peer, value in result.beside.items())
    target = "" if result.limit is None else figure(result.limit)
    target += f" ({result.target})" if result.target else ""
    return result.measure, figure(result.value), beside, target, result.verdict
