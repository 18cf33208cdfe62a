"""The variables for TLS, held against the real docker CLI."""

import os
import shutil
import subprocess

import pytest

from agent.config.schema import Docker
from agent.host.docker.manager import manager
from agent.util.errors import NoAnswerError
from rig.agents import free_port, server_at
from rig.certificates import authority


@pytest.mark.parametrize(
    "variables",
    [
        {"DOCKER_CERT_PATH": "HERE"},
        {"DOCKER_CERT_PATH": "HERE", "DOCKER_TLS_VERIFY": ""},
        {"DOCKER_CERT_PATH": "HERE", "DOCKER_TLS_VERIFY": "0"},
        {"DOCKER_CERT_PATH": "HERE", "DOCKER_TLS": "1"},
        {"DOCKER_CONFIG": "HERE", "DOCKER_TLS_VERIFY": "1"},
    ],
)
def test_tls_is_spoken_exactly_where_the_cli_speaks_it(tmp_path, monkeypatch, variables):
    if not shutil.which("docker"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs the docker CLI")
    (tmp_path / "ca.pem").write_text(authority().root)
    port = free_port()
    for name, value in (variables | {"DOCKER_HOST": f"tcp://127.0.0.1:{port}"}).items():
        monkeypatch.setenv(name, value.replace("HERE", str(tmp_path)))
    with server_at("127.0.0.1", port, lambda _: None, context=None) as requests:
        subprocess.run(["docker", "version"], capture_output=True, timeout=60)
        by_the_cli = requests[0].startswith(b"\x16")
        requests.clear()
        with pytest.raises(NoAnswerError), manager(Docker()):
            pass
    assert requests[0].startswith(b"\x16") == by_the_cli
