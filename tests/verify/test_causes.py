from dataclasses import replace

import pytest

from agent.doctor.rules.examine import examine
from agent.gpus.offer import KEY
from agent.model.setup import CdiSpecs, DockerdSetup
from agent.verify.causes import double_booking_cause, node_cause
from rig.scenes import (
    ENGINE,
    GONE,
    GOOD_TOOLKIT,
    VARIABLE,
    A,
    B,
    config,
    container,
    judge,
    snapshot,
)

TASK = container("t.1", [0])


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({}, None),
        ({"version": "1.17.9"}, None),
        ({"version": "1.18.0"}, "toolkit-ignores-swarm"),
        ({"version": "1.18.2", "mode": "cdi"}, "toolkit-ignores-swarm"),
        ({"version": "1.18.1", "mode": "legacy"}, None),
        ({"version": "1.18.10"}, None),
        ({"version": "1.19.0-rc.1"}, "toolkit-ignores-swarm"),
        ({"version": "1.19.0-rc.2"}, None),
        ({"version": "1.17.9", "mode": "cdi"}, "toolkit-ignores-swarm"),
        ({"version": None}, None),
        ({"swarm_resource": ()}, "swarm-resource-unset"),
        ({"swarm_resource": ("DOCKER_RESOURCE_GPU",)}, "swarm-resource-mismatch"),
        ({"swarm_resource": ("DOCKER_RESOURCE_GPU", VARIABLE)}, None),
        ({"accepts_variables": False}, "envvar-refused"),
        ({"no_cgroups": True}, None),
        ({"no_cgroups": True, "version": "1.17.9"}, "no-cgroups"),
        ({"no_cgroups": True, "version": "1.17.9", "in_user_namespace": True}, None),
        ({"swarm_resource": (), "lost_at": "/usr/bin/wrapper"}, None),
        ({"mode": "cdi", "cdi": CdiSpecs("nvidia.yaml", ("0",))}, "cdi-name-missing"),
    ],
)
def test_toolkit_faults(changes, code):
    cause = node_cause(TASK, snapshot(toolkit=replace(GOOD_TOOLKIT, **changes)))
    assert (cause and cause.code) == code


def test_runc_as_the_default_runtime():
    engine = replace(ENGINE, default_runtime="runc")
    assert node_cause(TASK, snapshot(engine=engine)).code == "runtime-not-default"


@pytest.mark.parametrize(
    ("value", "code"), [("2", "count-not-uuid"), (A[:12], "truncated-uuid"), (GONE, "stale-uuid")]
)
def test_an_invalid_assignment_carries_doctors_code(value, code):
    findings = judge(container("t.1", value, reach=[0])).findings
    assert [f.cause for f in findings if f.code == "invalid-assignment"] == [code]


@pytest.mark.parametrize(
    ("driver", "code"), [("systemd", "reload-revokes-access"), ("cgroupfs", "access-revoked")]
)
def test_revoked_access_is_put_down_to_a_reload_only_where_that_can_do_it(driver, code):
    revoked = container("t.1", [0], reach=[], visible=[0])
    legacy, engine = replace(GOOD_TOOLKIT, mode="legacy"), replace(ENGINE, cgroup_driver=driver)
    (finding,) = judge(revoked, toolkit=legacy, engine=engine).findings
    assert finding.cause == code


def test_drift_never_advises_a_step_that_is_unsafe_on_its_own():
    unset = replace(GOOD_TOOLKIT, swarm_resource=())
    assert "Set swarm-resource" in node_cause(TASK, snapshot(toolkit=unset)).fix
    short = replace(ENGINE, resources=(f"NVIDIA-GPU={A[:12]}",))
    fix = node_cause(TASK, snapshot(toolkit=unset, engine=short)).fix
    assert ("Set swarm-resource" in fix, "doctor" in fix) == (False, True)


def test_a_container_that_chose_runc_is_not_sent_to_doctor_or_restarted():
    (finding,) = judge(container("plain", [0], reach=[], runtime="runc")).findings
    assert ("doctor" in finding.fix, "create it anew" in finding.fix) == (False, True)


NVIDIA = {"nvidia": {"path": "nvidia-container-runtime"}}


@pytest.mark.parametrize(
    ("default", "runtimes", "code"),
    [
        ("crun", NVIDIA | {"crun": {"path": "crun"}}, "runtime-not-default"),
        ("sysbox", {"sysbox": {"path": "sysbox-runc"}}, "runtime-missing"),
        ("io.containerd.kata.v2", NVIDIA, "runtime-not-default"),
        ("nvidia", {"nvidia": {"path": "nvidia-container-runtime-hook"}}, "runtime-missing"),
        ("gpu", {"gpu": NVIDIA["nvidia"]}, None),
    ],
)
def test_status_and_doctor_agree_whichever_runtime_is_the_default(default, runtimes, code):
    settings = {"default-runtime": default, "runtimes": runtimes, KEY: list(ENGINE.resources)}
    engine = replace(ENGINE, default_runtime=default)
    seen = snapshot(engine=engine, dockerd=DockerdSetup(settings=settings))
    cause = node_cause(TASK, seen)
    assert (cause and cause.code) == code
    assert [fault.code for fault in examine(seen, config()).faults] == ([code] if code else [])


@pytest.mark.parametrize(
    ("resources", "code"),
    [
        ([f"a={A}", f"b={A[:12]}"], "duplicate-uuid"),
        ([f"a={A}", f"a={A}"], None),
        ([f"a={A}::0", f"a={A}::1"], None),
        ([f"a={A}", f"a={B}", f"b={B}"], None),
    ],
)
def test_two_kinds_explain_a_double_booking(resources, code):
    cause = double_booking_cause(A, snapshot(engine=replace(ENGINE, resources=tuple(resources))))
    assert (cause and cause.code) == code
