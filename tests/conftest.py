import os
import shutil

import pytest

from tests.rig.driver import Driver, make_gpus

try:
    from hypothesis import settings
except ImportError:  # the real-GPU tests run with only pynvml and pytest installed
    pass
else:
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.fixture
def install_driver(tmp_path, monkeypatch):
    """Makes the NVML stand-in the library of every process that the test starts."""
    if not shutil.which("gcc"):
        unmet = pytest.fail if os.environ.get("CI") else pytest.skip
        unmet("the NVML stand-in needs a C compiler: apt-get install gcc libc6-dev")

    def install(gpus, **options):
        driver = Driver(tmp_path / "driver", gpus, **options)
        for name, value in driver.env.items():
            monkeypatch.setenv(name, value)
        return driver

    return install


@pytest.fixture
def driver(install_driver):
    return install_driver(make_gpus(2))
