"""The status socket, with a stand-in for the loop."""

import contextlib
import queue
import socket
import time

import pytest

from agent.status import server, status_socket
from agent.status.status_socket import DeclinedError, Question, path_for
from rig.wait import wait_for


@pytest.fixture
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("s") / "s"  # a socket's path is short


@pytest.fixture
def orders(path):
    orders = queue.SimpleQueue()
    with server.StatusServer(orders.put).open_at(path):
        yield orders


def settle(orders, **reply):
    orders.get(timeout=10).set_result(reply)


def connect(path, stack):
    """Returns once the server has greeted it, or has hung up."""
    client = stack.enter_context(socket.socket(socket.AF_UNIX))
    client.settimeout(10)
    client.connect(str(path))
    return client, client.recv(4096)


def test_each_config_has_a_socket_of_its_own(tmp_path):
    default = status_socket.DEFAULT_PATH
    assert path_for(None) == path_for(default) != path_for(tmp_path / "a") != path_for(tmp_path)


def test_a_socket_that_a_crash_left_is_no_daemon_and_no_obstacle(path):
    assert Question(path).answer() is None
    with socket.socket(socket.AF_UNIX) as left:
        left.bind(str(path))
    assert Question(path).answer() is None
    with server.StatusServer(lambda order: order.set_result({"status": {"n": 1}})).open_at(path):
        assert path.stat().st_mode & 0o777 == 0o660
        assert Question(path).answer() == {"n": 1}
    assert not path.exists()


def test_latecomers_share_the_next_look_which_follows_a_rest(path, orders):
    first = Question(path)
    under_way = orders.get(timeout=10)
    late = [Question(path) for _ in range(5)]
    finished_at = time.monotonic()
    under_way.set_result({"status": {"n": 1}})
    settle(orders, status={"n": 2})
    assert time.monotonic() - finished_at >= 0.2
    assert [each.answer()["n"] for each in (first, *late)] == [1, 2, 2, 2, 2, 2]
    assert orders.empty()


def test_clients_beyond_the_limit_are_sent_away_and_none_keeps_its_seat(path, orders):
    with contextlib.ExitStack() as clients:
        assert all(connect(path, clients)[1] for _ in range(server.MAX_CLIENTS))
        with pytest.raises(DeclinedError, match="hung up"):
            Question(path).answer()
        for _ in range(2):  # too large for the socket's buffer, and nobody reads it
            settle(orders, status={"ballast": "x" * 2**21})
        wait_for(lambda: connect(path, clients)[1], "a seat")


def test_another_release_is_not_believed(path, orders, monkeypatch):
    monkeypatch.setattr(status_socket, "release", lambda: "a later one")
    with pytest.raises(DeclinedError, match="another release"):
        Question(path).answer()


def test_a_loop_that_hangs_keeps_no_client_waiting(path, orders, monkeypatch):
    monkeypatch.setattr(server, "SCAN_TIMEOUT", 0.05)
    with pytest.raises(DeclinedError, match="did not finish a scan"):
        Question(path).answer()
    settle(orders, status={"n": "too late"})
    monkeypatch.undo()
    question = Question(path)
    settle(orders, status={"n": 2})
    assert question.answer() == {"n": 2}
