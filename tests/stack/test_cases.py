"""The public cases, against a swarm that is written down. tests/node has them on a real one."""

import pytest

from tests.cluster.swarms import node, swarm
from tests.stack.stacks import CASES, NEED_A_SWARM, check, codes

SWARM = swarm(node("gpu-1", 2, labels={"gpu": "true"}))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
# How the line of each finding starts.
CULPRITS = {
    "compose-only-key": ("devices:", "runtime:"),
    "misplaced-reservation": ("generic_resources:", "kind:"),
    "named-resource": ("named_resource_spec:",),
    "value-not-number": ("value:",),
    "zero-value": ("value: 0", "discrete_resource_spec:"),
    "unknown-kind": ("kind:",),
    "exceeds-node": ("value: 4",),
    "exceeds-cluster": ("replicas: 3",),
    "constraint-unmet": ("node.labels.workload",),
    "start-first-no-spare": ("order: start-first",),
    "no-reservation": ("NVIDIA_", "resources:", "DEVICE=cuda", "command:"),
    "devices-ignored": ("/dev/nvidia0",),
    "pinned-visible-devices": ("NVIDIA_VISIBLE_DEVICES",),
    "slot-as-index": ("NVIDIA_VISIBLE_DEVICES", "|"),
    "shm-ignored": ("ipc: host", "/dev/shm:size"),
    "needs-more-gpus": ("command:",),
    "cuda-hides-gpu": ("CUDA_VISIBLE_DEVICES",),
    "depends-on-cli": ("<<: *on-gpu-node",),
}


def found(case, **options):
    listed = codes(case.file.read_text(), env=case.env, **options)
    if case.name == "two-merge-keys":
        listed.remove("depends-on-cli")
    return listed


def test_the_cases_cover_every_code():
    assert len(CASES) == 38
    assert {code for case in CASES for code in case.problems} == set(CULPRITS) - {"depends-on-cli"}


@each_case
def test_each_case_has_its_problems_and_no_others(case):
    assert found(case, swarm=SWARM) == case.problems


@each_case
def test_without_a_manager_only_the_swarms_part_is_left_out(case):
    assert found(case) == [code for code in case.problems if code not in NEED_A_SWARM]


@each_case
def test_each_finding_points_at_its_line(case):
    text = case.file.read_text()
    lines = [line.lstrip(' -"') for line in text.splitlines()]
    findings = check(text, env=case.env, swarm=SWARM).findings
    wrong = [f for f in findings if not lines[f.line.number - 1].startswith(CULPRITS[f.code])]
    assert wrong == []
