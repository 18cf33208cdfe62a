from dataclasses import replace

import pytest

from agent.rules.verify.causes import node_cause
from tests.scenes import ENGINE, GONE, GOOD_TOOLKIT, VARIABLE, A, container, judge, snapshot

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
