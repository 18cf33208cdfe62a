"""`cluster board` and `demo --board`, as they are typed."""

import re
import signal
import socket
import subprocess
import sys

import pytest
import requests

from rig.wait import wait_for


def test_the_demo_serves_its_swarm_until_it_is_stopped():
    command = [sys.executable, "-m", "agent", "demo", "--board", "--listen", "127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as demo, requests.Session() as session:
        session.trust_env = False
        try:
            assert demo.stdout.readline().startswith("SIMULATED")
            url = re.search(r"http://\S+", demo.stdout.readline())[0] + "status"
            wait_for(lambda: session.get(url).content, "the first reading")
            status = session.get(url).json()
        finally:
            demo.send_signal(signal.SIGTERM)
        assert (demo.wait(), demo.stderr.read()) == (0, "")
    assert {"gpu-fault", "no-agent"} < {finding["code"] for finding in status["findings"]}
    assert {job["state"] for job in status["jobs"]} == {"queued", "running"}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("cluster board --listen 29837", "is not HOST:PORT"),
        ("cluster board --listen localhost:70000", "is not HOST:PORT"),
        ("cluster board --allow-host https://gpus.example.com/", "is not a host name"),
        ("demo --listen 127.0.0.1:0", "only with --board"),
    ],
)
def test_a_bad_option_is_explained(agent, words, said):
    result = agent(*words.split())
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr


def test_a_port_that_is_taken_is_explained(agent):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = agent("demo", "--board", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert result.returncode == 1
    assert re.search(r"Address already in use\.\n.*another --listen", result.stderr), result.stderr


def test_with_no_docker_it_fails_as_the_other_commands_do(agent, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    board, status = agent("cluster", "board", "--listen", "127.0.0.1:0"), agent("cluster", "status")
    assert (board.returncode, board.stderr) == (3, status.stderr)
