"""What stands in the way of a dockerd restart, and that nothing restarts past it."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.advertise.rules.interruption import obstacles
from agent.advertise.rules.plan import plan_sync
from agent.advertise.rules.unattended import Attempts, plan_unattended
from agent.allocation.formats import Claim
from agent.model.plan import Managers, RestartDockerd
from agent.model.snapshot import SourceFailure
from agent.model.stored import Pause
from rig.scenes import ENGINE, UUIDS, container, snapshot, use, watcher
from tests.advertise.test_plan import UNDER_RUNC, WHEN_IDLE, facts, names

VERIFY = watcher(verify={"exempt": [{"service": "exporter"}]}).verify
MANAGER = replace(ENGINE, manager=True)
NO_NVML = {"gpus": (), "gpus_complete": False, "use_known": ()}
LOST = {"gpus_complete": False, "use_known": UUIDS[:3], "lost": (3,)}
WEB, TRAIN, DB = container("web.1"), container("train.1", [0]), container("db")
EXPORTER = container("exporter.1", reach=[0, 1])


def found(*things, managers=None, **fields):
    in_the_way = obstacles(snapshot(*things, **fields), VERIFY, managers)
    return {obstacle.code: " ".join(obstacle.names) for obstacle in in_the_way}


@pytest.mark.parametrize(
    ("things", "fields", "expected"),
    [
        ((), {}, {}),
        ((), NO_NVML, {}),
        ((WEB,), {}, {"tasks": "web.1"}),
        ((WEB,), LOST, {"tasks": "web.1"}),
        ((WEB,), NO_NVML, {"gpu-work": "web.1"}),
        ((WEB,), NO_NVML | {"gpus_complete": True}, {"tasks": "web.1"}),
        ((container("web.1", reach=None),), {}, {"gpu-work": "web.1"}),
        ((container("sly.1", reach=[0]),), {}, {"gpu-work": "sly.1"}),
        ((EXPORTER,), {}, {"tasks": "exporter.1"}),
        ((EXPORTER, use("exporter.1", 0)), {}, {"gpu-work": "exporter.1"}),
        ((container("dcgm.1", reach=[0], claim=Claim("monitor")),), {}, {"tasks": "dcgm.1"}),
        ((TRAIN,), LOST, {"gpu-work": "train.1"}),
        ((TRAIN, DB, WEB), {}, {"gpu-work": "train.1", "plain-containers": "db", "tasks": "web.1"}),
        ((), {"pause": Pause(0)}, {"paused": ""}),
        ((), {"gaps": (SourceFailure("docker", "Too slow.", ""),)}, {"unknown": ""}),
        ((), {"containers": None, "engine": None}, {"unknown": "", "quorum": ""}),
        ((), {"engine": MANAGER}, {"quorum": ""}),
    ],
)
def test_what_a_restart_would_cost(things, fields, expected):
    assert found(*things, **fields) == expected


@pytest.mark.parametrize(
    ("total", "others", "may_restart"),
    [(1, 0, False), (2, 1, False), (3, 2, True), (3, 1, False), (4, 3, True), (4, 2, False)],
)
def test_quorum(total, others, may_restart):
    assert (found(engine=MANAGER, managers=Managers(total, others)) == {}) is may_restart


def test_a_refusal_takes_the_restarts_place_but_not_a_reloads():
    in_the_way = obstacles(snapshot(TRAIN, DB), VERIFY, None)
    plan = plan_sync(facts(()), watcher(), True, in_the_way)
    assert (names(plan), plan.restart_pending) == ("WriteDaemonJson Refuse", True)
    assert "GPU work (train.1), and would end plain containers (db)." in plan.steps[-1].cause
    assert names(plan_sync(facts(seen=UNDER_RUNC), watcher(), True, in_the_way)) == "ReloadDockerd"


def test_a_default_runtime_that_is_not_loaded_is_a_pending_reload():
    assert plan_sync(facts(seen=UNDER_RUNC), watcher()).outlook.reload_pending
    assert not plan_sync(facts(), watcher()).outlook.reload_pending


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.none() | st.lists(st.sampled_from([WEB, TRAIN, DB, EXPORTER]), max_size=2).map(tuple),
    st.sampled_from([UUIDS, ()]),
    st.booleans(),
)
def test_only_an_empty_worker_is_restarted_unasked(containers, use_known, is_manager):
    engine = replace(ENGINE, resources=(), manager=is_manager)
    seen = {"containers": containers, "engine": engine, "use_known": use_known}
    plan = plan_unattended(facts((), seen=seen), watcher(**WHEN_IDLE), Attempts(), now=1.0)
    restarts = any(isinstance(step, RestartDockerd) for step in plan.steps)
    assert restarts is (containers == () and not is_manager)
