"""The scene's outcome, for people."""

from collections import Counter
from collections.abc import Iterable

from rig.tables import table
from soak.node import verdict
from soak.node.journal import Entry
from soak.node.run import Outcome
from soak.node.truth import Subject
from soak.summary import conclusion


def summary(outcome: Outcome) -> str:
    truth, log = outcome.truth, outcome.log
    kills = sum(entry.event == "task_replaced" for entry in log)
    opened = (entry for entry in log if entry.event == "finding_opened")
    late = sum(verdict.is_timeout(e) and not verdict.is_explained(e, truth) for e in opened)
    parts = [
        f"{truth.starts} task starts and {len(truth.windows)} faults in {outcome.seconds:.0f} s. "
        f"The agent killed {kills} tasks, and daemon.json had {outcome.daemon_json_versions} "
        f"versions. A source timed out {late} times with no fault of its own.",
        table(("Fault", "Injected"), sorted(Counter(w.fault for w in truth.windows).items())),
        _drift_table(truth.subjects.values(), log),
        table(
            ("At rest after", "Anonymous MiB", "Threads", "Descriptors", "Children"),
            ((f"{starts} starts", *reading) for starts, reading in outcome.resources),
        ),
        *conclusion(verdict.CHECKS, outcome.problems),
    ]
    return "\n\n".join(parts)


def _drift_table(subjects: Iterable[Subject], log: Iterable[Entry]) -> str:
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
