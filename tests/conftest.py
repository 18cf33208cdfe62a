import json
import os
import shutil

import pytest

from rig.driver import Driver, make_gpus
from rig.forked import run_agent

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


@pytest.fixture
def agent(tmp_path):
    """Runs the real command, with no Docker and with every path in a scratch folder."""

    def run(*arguments, **sections):
        settings = {
            "docker": {
                "socket": f"{tmp_path}/no.sock",
                "unit": "no-such-docker.service",
                "daemon_json": f"{tmp_path}/daemon.json",
            },
            "gate": {"path": f"{tmp_path}/gate"},
            "paths": {"state": f"{tmp_path}/state", "run": f"{tmp_path}/run"},
        }
        (tmp_path / "config.yaml").write_text(json.dumps(settings | sections))
        return run_agent("--config", tmp_path / "config.yaml", *arguments)

    return run


@pytest.fixture
def running(tmp_path):
    from tests.daemon.running import Running  # the real-GPU tests run without the agent's libraries

    running = Running(tmp_path)
    yield running
    running.stop()
