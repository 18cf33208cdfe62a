"""Where the agent's log and the truth disagree. Pure, so that tests can show that it objects."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from soak.node.journal import Entry
from soak.node.truth import Subject, Truth

MISSED = "Planted drifts missed"
FALSE_FINDING = "False findings"
ENDED_EARLY = "Findings resolved while the drift stood"
WRONG_KILL = "Wrong kills"
MISSED_KILL = "Offenders left running"
CRASH = "Crashes"
NO_RECOVERY = "Faults not noticed, or not recovered from"
BAD_FILE = "Bad states of daemon.json"
GROWTH = "Resources that grew"
HARNESS = "Steps that the harness could not take"
CHECKS = (
    *(MISSED, FALSE_FINDING, ENDED_EARLY, WRONG_KILL, MISSED_KILL),
    *(CRASH, NO_RECOVERY, BAD_FILE, GROWTH, HARNESS),
)

_TIMEOUT = re.compile(r"did not answer (in time|within)|did not finish")

Problem = tuple[str, str]


def judge(truth: Truth, log: Sequence[Entry], only: Set[str] | None = None) -> list[Problem]:
    """`only` narrows it to these containers, and to what is about none."""
    subjects = list(truth.subjects.values())
    if only is not None:
        subjects = [subject for subject in subjects if subject.id in only]
        log = [e for e in log if not e.fields.get("container") or e.fields["container"] in only]
    about: dict[str, list[Entry]] = defaultdict(list)
    for entry in log:
        about[entry.fields.get("container", "")].append(entry)
    problems = list(truth.problems)
    for entry in log:
        said = entry.fields.get("message") or entry.fields.get("exception", "")
        if entry.event in ("crashed", "part_failed", "cannot_run", "not_json"):
            problems.append((CRASH, place(truth, entry.at, said)))
        elif entry.event == "finding_opened" and not _is_true(entry, truth):
            problems.append((FALSE_FINDING, place(truth, entry.at, said)))
        elif entry.event == "task_replaced" and not _was_due(entry, truth):
            problems.append((WRONG_KILL, place(truth, entry.at, said)))
    for subject in subjects:
        for check, text in (
            *_drift_problems(subject, about[subject.id]),
            *_kill_problems(subject, about[subject.id], truth),
        ):
            problems.append((check, place(truth, subject.since, text, subject.until)))
    return problems


def is_timeout(entry: Entry) -> bool:
    """On a busy machine a source can be late with no fault injected, and that is worth saying."""
    fields = entry.fields
    return fields["code"] == "evidence-missing" and bool(_TIMEOUT.search(fields["message"]))


def is_explained(entry: Entry, truth: Truth) -> bool:
    key = entry.fields["key"]
    return any(w.since <= entry.at <= w.until and key in w.explains for w in truth.windows)


def _is_true(entry: Entry, truth: Truth) -> bool:
    subject = truth.subjects.get(entry.fields["container"])
    if subject is None and entry.fields["container"]:  # gone before the harness could inspect it
        return any(w.ends_containers and w.since <= entry.at <= w.until for w in truth.windows)
    if subject is None:
        return is_explained(entry, truth) or is_timeout(entry)
    code, gpus = entry.fields["code"], set(entry.fields["gpus"])
    if code == "double-booked":
        return any(gpus <= rival.assigned & subject.assigned for rival in truth.rivals(subject))
    return any(
        drift.code == code and drift.since <= entry.at and gpus <= drift.gpus
        for drift in subject.drifts
    )


def _was_due(entry: Entry, truth: Truth) -> bool:
    subject = truth.subjects.get(entry.fields["container"])
    return subject is not None and entry.at >= subject.may_be_killed_from


def _drift_problems(subject: Subject, log: Sequence[Entry]) -> Iterator[Problem]:
    for drift in subject.drifts:
        mentions = [entry for entry in log if entry.fields.get("code") == drift.code]
        if not drift.cut_short and all(entry.event != "finding_opened" for entry in mentions):
            yield MISSED, f"{drift.code} of {subject.name}"
        if any(e.event == "finding_resolved" and e.at < drift.stood_until for e in mentions):
            yield ENDED_EARLY, f"{drift.code} of {subject.name}"


def _kill_problems(subject: Subject, log: Sequence[Entry], truth: Truth) -> Iterator[Problem]:
    """Goes by exit codes, so that a kill which the agent did not log shows too."""
    if subject.must_be_killed and not subject.got_sigkill:
        yield MISSED_KILL, subject.name
    logged = any(entry.event == "task_replaced" for entry in log)
    by_docker = any(window.ends_containers for window in truth.windows_during(subject))
    was_due = subject.may_be_killed_from <= subject.until
    if subject.got_sigkill and not (logged or by_docker or was_due):
        yield WRONG_KILL, f"{subject.name} got SIGKILL, and the log does not say so"


def place(truth: Truth, since: float, text: str, until: float | None = None) -> str:
    faults = [w.fault for w in truth.windows if w.since <= (until or since) and since <= w.until]
    return f"{text} (during: {', '.join(faults)})" if faults else text
