"""The parts that the summaries of both scenes have."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rig.tables import table
from soak import verdict
from soak.journal import Entry
from soak.truth import Subject, Truth

_MAX_SHOWN = 10


def count_timeouts(truth: Truth, log: Iterable[Entry]) -> int:
    """Those that no fault explains."""
    opened = (entry for entry in log if entry.event == "finding_opened")
    return sum(verdict.is_timeout(e) and not verdict.is_explained(e, truth) for e in opened)


def drift_table(subjects: Iterable[Subject], log: Iterable[Entry]) -> str:
    opened = (entry.fields for entry in log if entry.event == "finding_opened")
    logged = {(fields["code"], fields["container"]) for fields in opened}
    planted, found, void = Counter(), Counter(), Counter()
    for subject in subjects:
        for drift in subject.drifts:
            was_found = (drift.code, subject.id) in logged
            planted[drift.code] += 1
            found[drift.code] += was_found
            void[drift.code] += drift.cut_short and not was_found
    rows = [(code, planted[code], found[code], void[code]) for code in sorted(planted)]
    return table(("Drift", "Planted", "Found", "Ended too soon to tell"), rows)


def conclusion(checks: Sequence[str], problems: Sequence[verdict.Problem]) -> Iterator[str]:
    failures = Counter(check for check, _ in problems)
    yield table(("Check", "Count"), ((check, failures[check]) for check in checks))
    for check in failures:
        texts = [f"- {text}" for kind, text in problems if kind == check]
        yield "\n".join((f"{check}:", *texts[:_MAX_SHOWN]))
    yield "FAILED" if problems else "Passed"
