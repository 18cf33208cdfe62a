import json
import subprocess
import sys

import pytest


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
        argv = [sys.executable, "-m", "agent", "--config", tmp_path / "config.yaml", *arguments]
        return subprocess.run(argv, capture_output=True, text=True, timeout=60, check=False)

    return run
