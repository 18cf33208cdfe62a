"""The soak must object whenever the log and the truth disagree."""

import json

import pytest

from soak.node import resources, verdict
from soak.node.daemon_json import KEY, DaemonJson
from soak.node.journal import Entry
from soak.node.resources import Resources
from soak.node.truth import Drift, Subject, Truth, Window


def line(at, event, code="wrong-gpu", container="c", gpus=("B",), message="text"):
    fields = {"event": event, "code": code, "container": container, "gpus": list(gpus)}
    return Entry(at, fields | {"key": f"{code}:{container or 'nvml'}", "message": message})


FOUND = line(11, "finding_opened")
KILLED = line(15, "task_replaced")
BLIND = {"event": "finding_opened", "code": "evidence-missing", "container": ""}
GUILTY = {"may_be_killed_from": 13, "must_be_killed": True}


def truth(**facts):
    """One task, which holds A and uses B from 10 to 20; and a fault of NVML from 30 to 40."""
    drifts = [Drift("wrong-gpu", frozenset("B"), since=10, stood_until=20)]
    subject = Subject("c", "train.1", 7, frozenset("A"), since=5, until=21, drifts=drifts, **facts)
    fault = Window("NVML hung", 30, 40, frozenset({"evidence-missing:nvml"}))
    return Truth({"c": subject}, [fault])


@pytest.mark.parametrize(
    ("log", "facts", "objections"),
    [
        ([FOUND, line(22, "finding_resolved")], {}, []),
        ([FOUND, KILLED], GUILTY | {"got_sigkill": True}, []),
        ([FOUND, line(35, **BLIND)], {}, []),
        ([], {}, [verdict.MISSED]),
        ([line(9, "finding_opened")], {}, [verdict.FALSE_FINDING]),
        ([line(11, "finding_opened", gpus="BC")], {}, [verdict.FALSE_FINDING]),
        ([FOUND, line(12, "finding_opened", "unreachable")], {}, [verdict.FALSE_FINDING]),
        ([FOUND, line(12, "finding_opened", "double-booked")], {}, [verdict.FALSE_FINDING]),
        ([FOUND, line(12, "finding_opened", container="other")], {}, [verdict.FALSE_FINDING]),
        ([FOUND, line(41, **BLIND)], {}, [verdict.FALSE_FINDING]),
        ([FOUND, line(19, "finding_resolved")], {}, [verdict.ENDED_EARLY]),
        ([FOUND, KILLED], {"got_sigkill": True}, [verdict.WRONG_KILL]),
        ([FOUND], {"got_sigkill": True}, [verdict.WRONG_KILL]),
        ([FOUND, line(12, "task_replaced")], GUILTY | {"got_sigkill": True}, [verdict.WRONG_KILL]),
        ([FOUND, KILLED], GUILTY, [verdict.MISSED_KILL]),
        ([FOUND, line(12, "crashed")], {}, [verdict.CRASH]),
    ],
    ids=[
        *("found", "killed", "blind during the fault", "missed", "before it began"),
        *("another GPU", "another code", "no rival", "another container", "blind afterwards"),
        *("resolved early", "innocent killed", "killed in secret", "killed within the grace"),
        *("kill only claimed", "crashed"),
    ],
)
def test_the_verdict(log, facts, objections):
    assert [check for check, _ in verdict.judge(truth(**facts), log)] == objections


def test_one_thread_or_descriptor_is_a_leak_and_so_is_memory_after_the_warm_up():
    cold, warm = Resources(30, 6, 11, 0), Resources(34, 6, 11, 0)
    assert resources.growth(Resources(35, 6, 11, 0), [cold, warm]) == []
    assert len(resources.growth(Resources(37, 7, 12, 1), [cold, warm])) == 4


GOOD = {"mtu": 1400, KEY: ["NVIDIA-GPU=A"]}


def rename_in(path, text):
    path.with_name("draft").write_text(text)
    path.with_name("draft").replace(path)


@pytest.mark.parametrize(
    ("edit", "is_bad"),
    [
        (lambda path: rename_in(path, json.dumps(GOOD, indent=1)), False),
        (lambda path: path.write_text(json.dumps(GOOD)), True),  # it was empty for a moment
        (lambda path: (path.unlink(), rename_in(path, json.dumps(GOOD))), True),
        (lambda path: rename_in(path, json.dumps(GOOD)[:-1]), True),
        (lambda path: rename_in(path, json.dumps(GOOD | {"mtu": 1500})), True),
        (lambda path: rename_in(path, json.dumps(GOOD | {KEY: []})), True),
    ],
)
def test_no_moment_of_daemon_json_escapes_the_watch(tmp_path, edit, is_bad):
    path, flaws = tmp_path / "daemon.json", []
    path.write_text(json.dumps(GOOD))
    watch = DaemonJson(path, flaws.append)
    edit(path)
    watch.catch_up()
    watch.close()
    assert bool(flaws) == is_bad
