"""The metrics port, on loopback. tests/node/test_port.py floods that of a real daemon."""

import io
import json
import os
import re
import socket
import threading
from contextlib import ExitStack, suppress

import pytest
import requests

from agent.daemon import connections
from agent.daemon.routes import Routes
from agent.daemon.server import _covers, serving
from agent.status.metrics import Metrics
from agent.util import log
from agent.util.errors import AgentError
from rig.wait import wait_for


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def served(port):
    with serving(f"127.0.0.1:{port}", Routes(), Metrics()):
        yield port


def connect(port, host="127.0.0.1"):
    return socket.create_connection((host, port), timeout=5)


def ask(port, request=b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n", host="127.0.0.1"):
    """All that the server says before it hangs up."""
    answer = b""
    with connect(port, host) as client, suppress(ConnectionResetError):
        client.sendall(request)
        while data := client.recv(2**16):
            answer += data
    return answer


@pytest.mark.parametrize("path", ["/metrics", "/", "/any/other?x=1", "/status"])
def test_every_path_serves_the_metrics(served, path):
    text = requests.get(f"http://127.0.0.1:{served}{path}", timeout=5).text
    assert "swarm_gpu_agent_findings{" in text
    assert "process_open_fds" in text


def test_the_ipv6_wildcard_serves_both_families(port):
    if not socket.has_dualstack_ipv6():
        pytest.skip("this kernel has no IPv6")
    with serving(f"[::]:{port}", Routes(), Metrics()):
        for host in ("::1", "127.0.0.1"):
            assert ask(port, host=host).startswith(b"HTTP/1.1 200")


def test_a_reload_binds_the_same_port_at_once_and_leaves_nothing_behind(port):
    files, threads = set(os.listdir("/proc/self/fd")), set(threading.enumerate())
    for _ in range(5):
        with ExitStack() as clients, serving(f"127.0.0.1:{port}", Routes(), Metrics()):
            clients.enter_context(connect(port))
            assert ask(port).startswith(b"HTTP/1.1 200")
    assert len(os.listdir("/proc/self/fd")) <= len(files)
    wait_for(lambda: set(threading.enumerate()) <= threads, "its threads to end")


@pytest.mark.parametrize("listen", ["a..b:1", "x" * 70 + ":1", "\udc80:1", "192.0.2.1:1", "none"])
def test_a_bad_address_is_an_error_with_a_fix(listen):
    with (
        pytest.raises(AgentError, match=r"Change metrics\.listen"),
        serving(listen, Routes(), Metrics()),
    ):
        pass


def test_a_port_that_is_taken_is_an_error(served):
    listen = f"127.0.0.1:{served}"
    with pytest.raises(AgentError, match="already in use"), serving(listen, Routes(), Metrics()):
        pass


def test_the_oldest_idle_connections_make_way_for_a_scrape(served):
    with ExitStack() as clients:
        idlers = [clients.enter_context(connect(served)) for _ in range(300)]
        assert ask(served).startswith(b"HTTP/1.1 200")
        assert {idler.recv(1) for idler in idlers[:-64]} == {b""}


def test_a_request_that_trickles_in_is_cut_off(served, monkeypatch):
    monkeypatch.setattr(connections, "_MAX_SECONDS", 0.2)
    with connect(served) as client, pytest.raises(ConnectionError):
        wait_for(lambda: client.sendall(b"G"), "the server to hang up", timeout=5)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\xff\0\r\n\r\n", [b"400"]),
        (b"\x16\x03\x01\xff\r\n\r\n", []),
        (b"GET /" + b"a" * 2**14 + b" HTTP/1.0\r\n\r\n", []),
        (b"GET / HTTP/1.0\r\nContent-Length: 1000000\r\n\r\n", [b"400"]),
        (b"POST / HTTP/1.0\r\n\r\n", [b"405"]),
        (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n" * 50, [b"200"]),
    ],
    ids=["junk", "tls", "long", "body", "post", "pipelined"],
)
def test_a_connection_gets_one_answer_at_most_and_no_log_line(served, caplog, sent, status):
    assert re.findall(rb"HTTP/1.1 (\d+)", ask(served, sent)) == status
    assert caplog.records == []


@pytest.mark.parametrize(
    ("listen", "address", "expected"),
    [
        ("0.0.0.0:1", "10.0.0.1", True),
        ("[::]:1", "10.0.0.1", True),
        ("10.0.0.1:1", "10.0.0.1", True),
        ("0.0.0.0:1", "fd00::1", False),
        ("0.0.0.0:2", "10.0.0.1", False),
        ("127.0.0.1:1", "10.0.0.1", False),
        (None, "10.0.0.1", False),
    ],
)
def test_which_metrics_address_shares_its_port_with_tls(listen, address, expected):
    assert _covers(listen, address, 1) is expected


def test_a_fault_of_the_agents_own_is_logged_once(port, caplog):
    log.configure(lines := io.StringIO())
    with serving(f"127.0.0.1:{port}", Routes(), metrics := Metrics()):
        metrics.open_findings = None
        assert [ask(port).split()[1] for _ in range(3)] == [b"500"] * 3
    assert json.loads(lines.getvalue())["event"] == "metrics_failed"
    assert caplog.records == []
