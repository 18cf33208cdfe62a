"""The end of each scene's summary."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rig.tables import table

_MAX_SHOWN = 10


def conclusion(checks: Sequence[str], problems: Sequence[tuple[str, str]]) -> Iterator[str]:
    failures = Counter(check for check, _ in problems)
    yield table(("Check", "Count"), ((check, failures[check]) for check in checks))
    for check in failures:
        texts = [f"- {text}" for kind, text in problems if kind == check]
        yield "\n".join((f"{check}:", *texts[:_MAX_SHOWN]))
    yield "FAILED" if problems else "Passed"
