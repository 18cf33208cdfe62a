"""What the board answers over HTTP, and what that costs the swarm."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest

from agent.board import hosts
from agent.board.documents import PAST_REST, STATUS_REST
from agent.demo.team import NODES
from agent.util.errors import NoAnswerError

STATUS = "/status"


@pytest.mark.parametrize(
    ("header", "is_own"),
    [
        *((own, True) for own in ("localhost", "LocalHost:8080", "localhost.:29837")),
        *((own, True) for own in ("127.0.0.1:29837", "[::1]:29837", "192.0.2.7")),
        *((other, False) for other in ("", "example.org", "localhost.example.org", ":80")),
        *((other, False) for other in ("127.0.0.1.example.org", "localhost@example.org")),
        *((other, False) for other in ("localhost,example.org", "localhost:x", "localhost\n")),
    ],
)
def test_a_host_is_the_boards_own_if_it_is_named_or_an_address(header, is_own):
    assert hosts.is_own(header, {"localhost"}) == is_own


def test_another_host_name_gets_nothing_and_starts_no_reading(board):
    for path in ("/", STATUS):
        refused = board.get(path, Host="example.org", X_Forwarded_Host="localhost")
        assert (refused.status, b"--allow-host" in refused.body) == (403, True)
    assert not board.reads
    assert board.get("/", Host="gpus.example.com", X_Forwarded_Host="example.org").status == 200


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "OPTIONS"])
def test_it_is_read_only(board, method):
    refused = board.get(STATUS, method)
    assert (refused.status, refused.headers["Allow"], board.reads) == (405, "GET, HEAD", {})


def test_only_the_pages_files_are_served_and_none_may_load_from_elsewhere(board):
    page, head = board.get("/?from=chat"), board.get("/", "HEAD")
    assert b"<title>GPU board" in page.body
    assert (head.body, int(head.headers["Content-Length"])) == (b"", len(page.body))
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    for path in (
        "/site.py",
        "/../site.py",
        "/%2e%2e/site.py",
        "/page/main.js",
        "/year/usage",
    ):
        assert board.get(path).status == 404
    assert not board.reads


def test_many_viewers_share_one_reading_and_none_waits_for_it(board):
    may_end = threading.Event()
    board.before_reading = may_end.wait
    with ThreadPoolExecutor(8) as viewers:
        assert {each.status for each in viewers.map(board.get, [STATUS] * 40)} == {204}
        may_end.set()
        first = board.settled(STATUS).body
        assert {each.body for each in viewers.map(board.get, [STATUS] * 40)} == {first}
    assert board.reads == {"status": 1}


def test_the_past_is_read_once_for_all_nodes_and_less_often(board):
    paths = (STATUS, "/day/usage", *(f"/day/history?node={node}" for node in NODES))
    for step, expected in ((0, (1, 1, 1)), (STATUS_REST, (2, 1, 1)), (PAST_REST, (3, 2, 2))):
        board.now += step
        assert {board.settled(path).status for path in paths} == {200}
        assert tuple(board.reads[name] for name in ("status", "usage", "history")) == expected


def test_a_slow_swarm_is_left_alone_for_as_long_as_it_took(board):
    board.before_reading = lambda: setattr(board, "now", board.now + 30)
    assert board.settled(STATUS).headers["Board-Age"] == "30.0"
    board.now += 29
    board.settled(STATUS)
    assert board.reads == {"status": 1}


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (
            NoAnswerError("No manager\r\nanswers.", "Start one."),
            "No manager\r\nanswers. Start one.",
        ),
        (KeyError("secret"), "The board itself failed (KeyError). Please report this."),
    ],
)
def test_a_failed_reading_keeps_the_last_good_one_with_its_age(board, error, said):
    def fail():
        raise error

    good = board.settled(STATUS)
    board.before_reading, board.now = fail, 60
    failed = board.settled(STATUS)
    assert (failed.body, failed.headers["Board-Age"]) == (good.body, "60.0")
    assert unquote(failed.headers["Board-Problem"]) == said
    board.before_reading, board.now = lambda: None, 120
    again = board.settled(STATUS)
    assert (again.headers["Board-Problem"], again.headers["Board-Age"]) == ("", "0.0")


def test_a_document_is_compressed_and_not_sent_twice(board):
    plain = board.settled(STATUS)
    assert gzip.decompress(board.get(STATUS, Accept_Encoding="gzip").body) == plain.body
    board.now += 1
    same = board.get(STATUS, If_None_Match=plain.headers["ETag"])
    assert (same.status, same.body, same.headers["Board-Age"]) == (304, b"", "1.0")


def test_each_nodes_history_is_its_own_and_a_silent_one_is_missing(board):
    first, silent = (json.loads(board.settled(f"/week/history?node=gpu-{n}").body) for n in (1, 5))
    assert ({hold["node"] for hold in first["holds"]}, first["missing"]) == ({"gpu-1"}, [])
    assert (silent["holds"], silent["missing"]) == ([], ["gpu-5"])
    assert board.get("/week/history?node=gpu-6").status == 204
