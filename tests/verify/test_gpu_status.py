from dataclasses import replace

import pytest
from hypothesis import given

from agent.allocation.formats import Claim
from agent.allocation.nodes import DXG
from agent.model.assessment import GpuStatus
from agent.model.snapshot import Access
from agent.model.stored import Xid
from agent.verify.assess import assess
from agent.verify.gpu_status import gpu_statuses
from rig.scenes import (
    ADVERTISED,
    ENGINE,
    GPUS,
    KIND,
    SPLIT,
    UNDER_WSL,
    UNSPLIT,
    A,
    B,
    C,
    D,
    config,
    container,
    having,
    judge,
    use,
)
from tests.strategies import snapshots

XID = {"xids": (Xid(GPUS[0].bus_id, 79, 1),)}
WSL = having(UNDER_WSL, ["all"], wsl=True, use_known=())
ON_WSL = Access((DXG,), (DXG,))


def of(*things, gpus_config=None, **fields):
    return gpu_statuses(judge(*things, **fields), config(gpus=gpus_config or {}))


@pytest.mark.parametrize(
    ("things", "fields", "state"),
    [
        ((), {}, "free"),
        ((container("t.1", [0]),), {}, "held"),
        ((container("t.1", [0]),), {"use_known": ()}, "held"),
        ((container("x", reach=[0], claim=Claim("lease", (A,))),), {}, "held"),
        ((container("x", reach=[0]), use("x", 0)), {}, "held"),
        ((use(None, 0),), {}, "held"),
        ((use(None, 0, "Xorg"),), {}, "free"),
        ((container("x", reach=[0]),), {}, "free"),
        ((container("t.1", [0]),), XID, "faulty"),
        ((), {"lost": (0,), "gpus_config": {"exclude": [A]}}, "faulty"),
        ((use(None, 0),), {"gpus_config": {"exclude": [A]}}, "excluded"),
        ((), having(SPLIT) | {"gpus_config": {"exclude": [A]}}, "excluded"),
        ((), having(UNSPLIT), "excluded"),
        ((), {"use_known": (B,)}, "unknown"),
        ((), {"containers": None, "engine": None}, "unknown"),
        ((container("t.1", [1], claim_known=False),), {}, "unknown"),
        ((), WSL, "free"),
        ((container("t.1", "all", access=ON_WSL),), WSL, "held"),
        ((container("x", access=ON_WSL),), WSL, "unknown"),
    ],
)
def test_the_state_of_the_first_gpu(things, fields, state):
    assert next(iter(of(*things, **fields).values())).state == state


def test_the_kind_is_the_one_that_dockerd_advertises_now():
    engine = replace(ENGINE, resources=(ADVERTISED[0], f"big={B}"))
    assert of(engine=engine, gpus_config={"lease": [C, D], "exclude": [D]}) == {
        A: GpuStatus("free", KIND),
        B: GpuStatus("free", "big"),
        C: GpuStatus("free", "", for_lease=True),
        D: GpuStatus("excluded", ""),
    }
    assert of(engine=None, containers=None)[A].kind is None


@given(snapshots())
def test_a_free_gpu_is_known_to_be_nobodys(seen):
    assessment = assess(seen, config())
    for uuid, gpu_status in gpu_statuses(assessment, config()).items():
        if gpu_status.state == "free":
            assert seen.containers is not None
            assert seen.wsl or uuid in seen.use_known
            assert all(uuid not in workload.assigned for workload in assessment.workloads)
