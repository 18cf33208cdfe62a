import pytest

from agent.host.linux.bundles import allows

DENY_ALL = {"allow": False, "access": "rwm"}
GPU_1 = {"allow": True, "type": "c", "major": 195, "minor": 1, "access": "rwm"}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        pytest.param([], False, id="no rules"),
        pytest.param([DENY_ALL, GPU_1], True, id="CDI or --device"),
        pytest.param([DENY_ALL, GPU_1 | {"minor": 0}], False, id="another GPU"),
        pytest.param([DENY_ALL, GPU_1 | {"type": "b"}], False, id="a block device"),
        pytest.param([DENY_ALL, GPU_1 | {"minor": -1}], True, id="--device-cgroup-rule"),
        pytest.param([{"allow": True, "access": "rwm"}], True, id="privileged"),
        pytest.param([{"allow": True, "type": "c", "access": "m"}], False, id="mknod alone"),
        pytest.param([GPU_1 | {"access": "r"}, GPU_1 | {"access": "w"}], True, id="in two parts"),
        pytest.param([GPU_1, DENY_ALL], False, id="taken back"),
    ],
)
def test_which_rules_open_a_gpu(rules, expected):
    assert allows(rules, 195, 1, "rw") is expected
