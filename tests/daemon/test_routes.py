"""The node's documents, from the real server on loopback, and at the end from the real loop."""

import io
import json
import sqlite3
import threading
import time
from concurrent import futures
from contextlib import closing
from dataclasses import asdict

import pytest
import requests

from agent.daemon.routes import MAX_QUERIES
from agent.daemon.wakeups import Wake
from agent.demo.node import GPUS
from agent.usage.database import path_of, writing
from agent.util import log
from agent.util.durations import parse_timestamp
from rig.agents import TOKEN, agent_at, free_port, write_token
from rig.scenes import config, container, judge
from rig.wait import wait_for

ROUTES = ["/status", "/usage", "/history"]
NODE = judge(container("train.1", [0]))


@pytest.fixture
def lines():
    log.configure(stream := io.StringIO())
    return stream


@pytest.fixture
def settings(tmp_path):
    cluster = {"token_file": write_token(tmp_path / "token"), "port": free_port()}
    return config(cluster=cluster, paths={"state": tmp_path})


@pytest.fixture
def routes(settings, lines):
    with agent_at("127.0.0.1", settings, NODE) as routes:
        yield routes


@pytest.fixture
def ask(settings):
    def ask(path, authorization=f"Bearer {TOKEN}", method="GET"):
        url = f"http://127.0.0.1:{settings.cluster.port}{path}"
        return requests.request(method, url, headers={"Authorization": authorization}, timeout=30)

    return ask


@pytest.mark.parametrize(("path", "key"), list(zip(ROUTES, ["gpus", "rows", "holds"], strict=True)))
def test_the_token_gets_each_document_by_get_alone(routes, ask, path, key):
    document = ask(path).json()
    assert (document["schema"], document["node"], key in document) == (1, "node-1", True)
    assert {ask(path, method=m).status_code for m in ("POST", "PUT", "DELETE", "HEAD")} == {405}


@pytest.mark.parametrize("path", ROUTES)
def test_anything_but_the_token_gets_401_and_no_log_line(routes, ask, lines, path):
    wrong = (TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "é", "")
    for authorization in (None, TOKEN, f"Basic {TOKEN}", *(f"Bearer {each}" for each in wrong)):
        answer = ask(path, authorization)
        assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert list(answer.json()) == ["error"]
    assert ask(f"{path}?token={TOKEN}", None).status_code == 401
    assert lines.getvalue() == ""


def test_metrics_need_no_token(routes, ask):
    for path in ("/metrics", "/", "/status/x"):
        assert ask(path, None).text.startswith("# HELP swarm_gpu_agent_")


def test_without_the_key_every_path_serves_the_metrics(routes, ask):
    routes.configure(config())
    for path in ROUTES:
        assert ask(path).text.startswith("# HELP swarm_gpu_agent_")


def test_a_new_token_counts_at_once(routes, ask, settings):
    write_token(settings.cluster.token_file, "\ufeffthe-next-one\r\n")
    assert [ask("/status", f"bearer {t}").status_code for t in (TOKEN, "the-next-one")] == [
        401,
        200,
    ]


@pytest.mark.parametrize(("content", "mode"), [(TOKEN, 0o644), ("\n", 0o600)])
def test_a_bad_file_admits_nobody_and_is_logged_once(routes, ask, settings, lines, content, mode):
    write_token(settings.cluster.token_file, content, mode)
    routes.configure(settings)
    assert json.loads(lines.getvalue())["event"] == "token_refused"
    assert [ask("/status", f"Bearer {t}").status_code for t in (TOKEN, "")] == [401, 401]
    assert ask("/metrics").status_code == 200
    assert lines.getvalue().count("\n") == 1
    assert TOKEN not in lines.getvalue()
    write_token(settings.cluster.token_file)
    assert ask("/status").status_code == 200


def test_the_status_tells_how_old_it_is(routes, ask):
    routes._published = routes._published._replace(at=time.monotonic() - 100)
    status = ask("/status").json()
    assert 100 <= status["age_seconds"] < 160
    assert 100 <= time.time() - parse_timestamp(status["time"]) < 160


def test_there_is_no_document_before_the_first_scan(settings, ask):
    with agent_at("127.0.0.1", settings, None):
        assert [ask(path).status_code for path in ROUTES] == [503] * 3


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/usage?by=colour", "one of service"),
        ("/usage?since=soon", "not a time"),
        ("/usage?since=@99999999999999", "not a time"),
        ("/usage?snice=7d", "are: since, until, by"),
        ("/history?since=1h&at=1h", "not both"),
        ("/history?until=1h&at=1h", "not both"),
        ("/usage?since=1h&until=2h", "must be later"),
    ],
)
def test_a_bad_query_gets_its_cause(routes, ask, path, cause):
    answer = ask(path)
    assert (answer.status_code, cause in answer.json()["error"]) == (400, True)


def test_a_damaged_database_is_an_error_and_not_empty(routes, ask, settings):
    path_of(settings.paths).write_text("no database" * 100)
    answer = ask("/usage")
    assert (answer.status_code, "damaged" in answer.json()["error"]) == (500, True)


def test_slow_queries_keep_out_neither_scrapes_nor_the_status(routes, ask, settings):
    with writing(path_of(settings.paths)):
        pass
    with closing(sqlite3.connect(path_of(settings.paths))) as usage_db:
        usage_db.execute("BEGIN EXCLUSIVE")
        with futures.ThreadPoolExecutor(8) as pool:
            queries = [pool.submit(ask, "/usage") for _ in range(8)]
            done = futures.as_completed(queries)
            assert {next(done).result().status_code for _ in range(8 - MAX_QUERIES)} == {503}
            assert [ask(path).status_code for path in ("/metrics", "/status")] == [200, 200]
            usage_db.rollback()
            assert [query.result().status_code for query in done] == [200] * MAX_QUERIES


@pytest.fixture
def start(running, settings):
    listen = {"listen": f"127.0.0.1:{settings.cluster.port}"}
    return lambda **sections: running.start(metrics=listen, **sections)


def test_the_daemon_serves_its_node_from_the_reload_that_brings_the_key(
    running, start, settings, ask
):
    start()
    assert ask("/status").text.startswith("# HELP")
    running.sections["cluster"] = {"token_file": settings.cluster.token_file}
    running.daemon.inbox.post(Wake.RELOAD)
    running.wait_for("config_reloaded")
    running.node.start_task("train.1", GPUS[0].uuid)
    wait_for(lambda: ask("/status").json()["gpus"][0]["state"] == "held", "the GPU to be held")
    assert TOKEN not in running._lines.getvalue() + repr(asdict(running.config()))


def test_the_daemon_goes_on_with_a_bad_token_file(running, start, settings, ask):
    settings.cluster.token_file.chmod(0o644)
    start(cluster={"token_file": settings.cluster.token_file})
    assert "chmod 600" in running.wait_for("token_refused")["fix"]
    running.pile_up()
    running.wait_for("finding_opened", code="wrong-gpu")
    assert [ask(path).status_code for path in ("/status", "/metrics")] == [401, 200]


def test_a_stalled_loop_still_answers_and_its_document_ages(running, start, settings, ask):
    start(cluster={"token_file": settings.cluster.token_file})
    wait_for(lambda: ask("/status").ok, "the first document")
    cured, snapshot = threading.Event(), running.daemon.scanner._observer.snapshot
    running.daemon.scanner._observer.snapshot = lambda: cured.wait(60) and snapshot()
    try:
        wait_for(lambda: ask("/status").json()["age_seconds"] > 0.5, "the document to age")
    finally:
        cured.set()
    wait_for(lambda: ask("/status").json()["age_seconds"] < 0.5, "a fresh document")
