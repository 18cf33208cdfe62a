"""`shm-ignored`. tests/node/test_stack.py measures the same forms on a real swarm."""

import pytest
import yaml

from tests.stack.readings import LARGE_SHM, SMALL_SHM, shm_mount
from tests.stack.stacks import app, check, codes, reserves

ONE = reserves(1)


@pytest.mark.parametrize(("keys", "size"), SMALL_SHM, ids=str)
def test_a_dropped_key_is_advised_a_mount_of_its_size(keys, size):
    (finding,) = check(app(ONE | keys)).findings
    assert (finding.code, yaml.safe_load(finding.lines)) == ("shm-ignored", shm_mount(size))
    assert codes(app(ONE | keys), app(shm_mount(size))) == []


@pytest.mark.parametrize(
    "keys",
    [*LARGE_SHM, {"shm_size": "64m"}, {"ipc": "private"}, {"tmpfs": ["/tmp", "/dev/shm2"]}],
    ids=str,
)
def test_nothing_is_raised_where_nothing_is_lost(keys):
    assert codes(app(ONE | keys)) == []


def test_only_a_service_that_computes_on_gpus_is_told():
    assert codes(app(shm_size="1g")) == []
    assert codes(app(image="dcgm-exporter", ipc="host")) == []
    assert codes(app(image="cuda", shm_size="1g")) == ["no-reservation", "shm-ignored"]
    assert codes(app(environment={"GPU_LEASE": 1}, shm_size="1g")) == ["shm-ignored"]


@pytest.mark.parametrize(("version", "is_old"), [("3.5", True), ("3.6", False)])
def test_the_advice_raises_a_version_that_cannot_size_a_mount(version, is_old):
    (finding,) = check(f"version: '{version}'\n" + app(ONE, ipc="host")).findings
    assert ('version: "3.8"' in finding.fix) == is_old
