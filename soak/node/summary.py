"""The scene's outcome, for people."""

from collections import Counter

from rig.tables import table
from soak import verdict
from soak.node.run import Outcome
from soak.summary import conclusion, count_timeouts, drift_table


def summary(outcome: Outcome) -> str:
    truth, log = outcome.truth, outcome.log
    kills = sum(entry.event == "task_replaced" for entry in log)
    late = count_timeouts(truth, log)
    parts = [
        f"{truth.starts} task starts and {len(truth.windows)} faults in {outcome.seconds:.0f} s. "
        f"The agent killed {kills} tasks, and daemon.json had {outcome.daemon_json_versions} "
        f"versions. A source timed out {late} times with no fault of its own.",
        table(("Fault", "Injected"), sorted(Counter(w.fault for w in truth.windows).items())),
        drift_table(truth.subjects.values(), log),
        table(
            ("At rest after", "Anonymous MiB", "Threads", "Descriptors", "Children"),
            ((f"{starts} starts", *reading) for starts, reading in outcome.resources),
        ),
        *conclusion(verdict.CHECKS, outcome.problems),
    ]
    return "\n\n".join(parts)
