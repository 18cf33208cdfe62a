"""A soak's outcome, for people."""

from collections import Counter

from benchmarks.soak import verdict
from benchmarks.soak.run import Outcome
from benchmarks.tables import table

_MAX_SHOWN = 10


def summary(outcome: Outcome) -> str:
    truth, problems = outcome.truth, outcome.problems
    failures = Counter(check for check, _ in problems)
    kills = sum(entry.event == "task_replaced" for entry in outcome.log)
    opened = [entry for entry in outcome.log if entry.event == "finding_opened"]
    late = sum(verdict.is_timeout(e) and not verdict.is_explained(e, truth) for e in opened)
    parts = [
        f"{truth.starts} task starts and {len(truth.windows)} faults in {outcome.seconds:.0f} s. "
        f"The agent killed {kills} tasks, and daemon.json had {outcome.daemon_json_versions} "
        f"versions. A source timed out {late} times with no fault of its own.",
        table(("Fault", "Injected"), sorted(Counter(w.fault for w in truth.windows).items())),
        table(("Drift", "Planted", "Found", "Ended too soon to tell"), _drifts(outcome)),
        table(
            ("At rest after", "Anonymous MiB", "Threads", "Descriptors", "Children"),
            ((f"{starts} starts", *reading) for starts, reading in outcome.resources),
        ),
        table(("Check", "Count"), ((check, failures[check]) for check in verdict.CHECKS)),
    ]
    for check in failures:
        texts = [f"- {text}" for kind, text in problems if kind == check]
        parts.append("\n".join((f"{check}:", *texts[:_MAX_SHOWN])))
    return "\n\n".join((*parts, "FAILED" if problems else "Passed"))


def _drifts(outcome: Outcome) -> list[tuple[str, int, int, int]]:
    opened = (entry.fields for entry in outcome.log if entry.event == "finding_opened")
    logged = {(fields["code"], fields["container"]) for fields in opened}
    planted, found, void = Counter(), Counter(), Counter()
    for subject in outcome.truth.subjects.values():
        for drift in subject.drifts:
            was_found = (drift.code, subject.id) in logged
            planted[drift.code] += 1
            found[drift.code] += was_found
            void[drift.code] += drift.cut_short and not was_found
    return [(code, planted[code], found[code], void[code]) for code in sorted(planted)]
