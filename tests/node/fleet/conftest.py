"""The playbooks are run by real Ansible over SSH, each scenario on a swarm of its own."""

import pytest

from rig.fleet import Fleet


@pytest.fixture(scope="session")
def wheel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("wheels")


@pytest.fixture
def boot_fleet(boot, tmp_path, wheel_cache):
    def boot_one(prepare, managers, workers=None):
        return Fleet(boot, tmp_path, wheel_cache, managers, workers or {}, prepare)

    return boot_one
