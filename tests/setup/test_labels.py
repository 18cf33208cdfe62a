"""The labels that describe the GPUs, and the one moment at which they may change."""

from dataclasses import replace

import pytest

from agent.advertise.rules.plan import plan_sync
from agent.advertise.rules.unattended import Attempts, plan_unattended
from agent.model import plan as steps
from agent.model.daemon_json import parse
from agent.model.snapshot import Link
from agent.model.stored import Xid
from agent.setup import labels
from agent.status.snapshot import redacted
from rig.scenes import GPUS, SPLIT, watcher
from tests.advertise.test_plan import NVIDIA, ON, PATH, WHEN_IDLE, facts, names

OURS = list(labels.describing(GPUS))
THEIRS = ["rack=7", "gpu.owner=vision"]


def node(listed=THEIRS, wants=True, seen=None, **fields):
    plain = facts(keys=NVIDIA | {"labels": listed}, seen=seen, **fields)
    snapshot = plain.snapshot
    engine = snapshot.engine and replace(snapshot.engine, labels=tuple(listed))
    setup = replace(snapshot.dockerd, wants_labels=wants)
    return replace(plain, snapshot=replace(snapshot, engine=engine, dockerd=setup))


def linked(*groups):
    def links(at):
        peers = {peer for group in groups if at in group for peer in group} - {at}
        return tuple(Link(GPUS[peer].uuid, "SYS", 2) for peer in sorted(peers))

    return tuple(replace(gpu, links=links(at)) for at, gpu in enumerate(GPUS))


@pytest.mark.parametrize(
    ("gpus", "has", "lacks"),
    [
        (GPUS, "model=h100-80gb-hbm3 memory.24gb=true memory.80gb=true", "memory.94gb nvlink"),
        (linked((0, 1), (2, 3), (1, 2)), "nvlink.2=true", "nvlink.3 nvlink.4"),
        (linked((0, 1, 2, 3)), "nvlink.2=true nvlink.4=true", "nvlink.5"),
        (tuple(replace(gpu, switch_links=18) for gpu in GPUS), "nvlink.4=true", "nvlink.5"),
        (
            (GPUS[0], replace(GPUS[1], name="NVIDIA L4", memory_bytes=23034 * 2**20)),
            "model.l4=true model.h100-80gb-hbm3=true memory.24gb=true",
            "model= memory.32gb",
        ),
        (SPLIT, "model=h100-80gb-hbm3", "memory"),
        ((replace(GPUS[0], memory_bytes=None),), "model=h100-80gb-hbm3", "memory"),
    ],
)
def test_what_they_say(gpus, has, lacks):
    found = labels.describing(gpus)
    assert {f"gpu.{label}" for label in has.split()} <= set(found)
    assert not [start for start in lacks.split() if f"gpu.{start}" in " ".join(found)]


def test_a_link_that_is_down_takes_no_label_away_but_another_model_does():
    before = list(labels.describing(linked((0, 1, 2, 3))))
    assert labels.merged(before, OURS) == before
    other = list(labels.describing([replace(gpu, name="NVIDIA L4") for gpu in GPUS]))
    assert labels.merged(before, other) == other


def test_the_gate_goes_in_while_they_wait_for_a_restart():
    plan = plan_sync(node(), watcher(**ON))
    assert (names(plan), plan.restart_pending) == (
        "WriteGateWrapper WriteDaemonJson ReloadDockerd",
        True,
    )
    assert plan.result.file.settings["labels"] == THEIRS


@pytest.mark.parametrize(
    ("before", "wants", "after"), [(THEIRS, True, THEIRS + OURS), (OURS + THEIRS, False, THEIRS)]
)
def test_they_come_and_go_with_a_restart_which_can_be_rolled_back(before, wants, after):
    start = node(before, wants, backup=parse(PATH, b"{}"))
    by_command = plan_sync(start, watcher(), may_restart=True)
    for plan in (by_command, plan_unattended(start, watcher(**WHEN_IDLE), Attempts(), 0.0)):
        assert names(plan) == "RestartDockerd"
        (restart,) = (step for step in plan.steps if isinstance(step, steps.RestartDockerd))
        assert restart.file.settings["labels"] == after
        assert restart.relabels == restart.rollback == start.file
    assert not by_command.restart_pending


def test_labels_that_dockerd_failed_with_are_not_tried_again_unattended():
    failed = node(rejected=labels.written(node().file, OURS))
    assert names(plan_unattended(failed, watcher(**WHEN_IDLE), Attempts(), 0.0)) == "Refuse"


def test_they_are_written_while_dockerd_is_down():
    assert plan_sync(node(stopped=True), watcher()).result.file.settings["labels"] == THEIRS + OURS


@pytest.mark.parametrize(
    "seen",
    [
        {"gpus": GPUS[:1], "gpus_complete": False},
        {"gpus": (), "gpus_complete": False},
        {"gpus": GPUS[:3], "xids": (Xid(GPUS[3].bus_id, 79, 1),)},
    ],
)
@pytest.mark.parametrize("stopped", [False, True])
def test_no_fault_changes_them(seen, stopped):
    described = node(list(labels.describing(linked((0, 1, 2, 3)))), seen=seen, stopped=stopped)
    plan = plan_sync(described, watcher())
    assert (names(plan), plan.restart_pending) == ("", False)


def test_a_persons_own_labels_stay_while_the_key_is_off():
    assert names(plan_sync(node(["gpu.model=a100"], wants=False), watcher(), True)) == ""


def test_under_label_flags_they_are_only_named():
    flagged = node(wants=None)
    flagged = replace(flagged, launch=replace(flagged.launch, flags={"label": ("a=b",)}))
    plan = plan_sync(flagged, watcher(advertise={"labels": True}), may_restart=True)
    assert (names(plan), "labels" in plan.target.keys) == ("", False)
    assert "--label gpu.model=h100-80gb-hbm3" in plan.target.notes[0]


def test_a_snapshot_keeps_only_ours():
    assert list(redacted(node(THEIRS + OURS).snapshot, watcher()).engine.labels) == OURS
