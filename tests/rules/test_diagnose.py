from dataclasses import replace

import pytest

from agent.rules.diagnose import node_cause
from tests.scenes import ENGINE, GOOD_TOOLKIT, VARIABLE, container, snapshot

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
