"""Asking agents, and whatever else may be on their port. All are the test's own, on loopback."""

import functools
import json
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from agent.cluster import agents, client, relay
from agent.cluster.agents import ask_agents
from agent.cluster.records import GpuHolder, Swarm, SwarmNode
from agent.daemon import connections
from agent.gpus import topology
from agent.host import token_file
from agent.host.docker import swarm_tls
from agent.model.activity import Account, Activity, GpuLoad, Holder
from agent.model.snapshot import Link
from agent.status import status_socket
from agent.util.errors import ConfigError
from rig.agents import TOKEN, agent_at, context_for, free_port, server_at, write_token
from rig.certificates import Authority, authority, manager
from rig.scenes import GPUS, A, config, container, id_of, judge, use

NODE = SwarmNode("id-127.0.0.1", "node-1", "127.0.0.1")
OTHER = SwarmNode("id-127.0.0.2", "node-1", "127.0.0.2")
LABELS = {"com.docker.stack.namespace": "ml", "owner": "ada"}
SEEN = judge(
    container("train.1", [0], labels=LABELS),
    container("stray", reach=[1]),
    use("stray", 1, "py\udc80"),
)


def ask(nodes, settings, own=None):
    """By default from afar, with no key."""
    own = own or replace(manager(), certificates="/no")
    return ask_agents(Swarm(tuple(nodes), manager=own), settings)


@pytest.fixture
def settings(tmp_path):
    return config(cluster={"token_file": write_token(tmp_path / "token"), "port": free_port()})


@pytest.fixture
def good(settings):
    """The document of a real agent, which stays up."""
    with agent_at(NODE.address, settings, SEEN):
        yield ask([NODE], settings)[NODE.id].status


def sends(body, head="200 OK"):
    return lambda client: client.sendall(f"HTTP/1.0 {head}\r\n\r\n".encode() + body)


def is_silent(client):
    client.recv(1)


def trickles(client):
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    while True:
        client.sendall(b" ")
        time.sleep(0.01)


def floods(client):
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    while True:
        client.sendall(b" " * 2**20)


def beside_a_good_one(settings, behave):
    with server_at(OTHER.address, settings.cluster.port, behave):
        answers = ask([OTHER, NODE], settings)
    assert answers[NODE.id].state == "ok"
    assert TOKEN not in repr(answers)
    return answers[OTHER.id]


def test_an_answer_has_each_gpu_with_its_holders(settings):
    holder = Holder(Account("ml", "train", "ada"), 5, 1700000000.0, 60.0)
    activity = Activity({A: GpuLoad(utilization=97)}, {id_of("train.1"): holder})
    with agent_at(NODE.address, settings, SEEN, activity):
        answer = ask([NODE], settings)[NODE.id]
    first, second, *_ = answer.gpus
    assert [gpu.state for gpu in answer.gpus] == ["held", "held", "free", "free"]
    expected = GpuHolder(id_of("train.1"), "train.1", "train", "ml", "ada", 5, 1700000000.0, 60.0)
    assert (first.utilization, first.holders) == (97, (expected,))
    assert [each.name for each in second.holders] == ["stray"]
    assert (answer.by_topology, answer.status["gate"]) == (False, False)


def test_an_answer_has_the_links_that_the_gate_goes_by(settings):
    gpus = (replace(GPUS[0], links=(Link(GPUS[2].uuid, "PIX", 4),)), *GPUS[1:])
    with agent_at(NODE.address, settings, judge(gpus=gpus)):
        scores = ask([NODE], settings)[NODE.id].scores
    assert scores == topology.scores(gpus)
    assert scores[2][0] > scores[2][1]


@pytest.mark.parametrize(
    ("behave", "problem"),
    [
        (is_silent, "did not answer over TLS within 1s"),
        (trickles, "did not answer over TLS within 1s"),
        (floods, "more than 4 MiB"),
        (sends(b"", f"200 OK\r\nContent-Length: {2**30}"), "more than 4 MiB"),
        (sends(b"{}", f"200 OK\r\nX: {'x' * 2**15}"), "no complete HTTP answer"),
        (lambda client: None, "no complete HTTP answer"),
        (lambda client: client.sendall(b"SSH-2.0\r\n"), "no complete HTTP answer"),
        (sends(b"{}", "200 OK\r\nContent-Length: 9"), "no complete HTTP answer"),
        (sends(TOKEN.encode(), f"500 {TOKEN}"), "HTTP 500"),
        *((sends(body), "no document") for body in (b"<html>", b"\xff", b"[]", b"{}", b"null")),
        (sends(b"1\r\nabc\r\n", "200 OK\r\nTransfer-Encoding: chunked"), "no complete HTTP"),
        (sends(b"[" * 10**6), "no document"),
    ],
)
def test_what_is_no_agent_is_unknown(settings, good, monkeypatch, behave, problem):
    monkeypatch.setattr(agents, "STATUS_PATIENCE", 1.0)
    answer = beside_a_good_one(settings, behave)
    assert (answer.state, answer.gpus, answer.status) == ("unreachable", (), None)
    assert problem in answer.problem


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda d: d.update(age_seconds=120), "stalled: its last scan was 2m ago"),
        (lambda d: d.update(age_seconds=120, interval_seconds=86400), "stalled"),
        (lambda d: d.pop("age_seconds"), "no document"),
        (lambda d: d.update(age_seconds=float("nan")), "no document"),
        (lambda d: d.update(schema=2), "no document"),
        (lambda d: d["gpus"][0].update(link_scores=[0]), "no document"),
        (lambda d: d["gpus"][1].update(uuid=A), "no document"),
        (lambda d: d["gpus"][0].update(state="fine"), "no document"),
        (lambda d: d["gpus"][0].update(memory_bytes="80G"), "no document"),
        (lambda d: d["containers"][0].update(held_since="2026-02-31T00:00:00.000Z"), "no document"),
        (lambda d: d.update(findings=["none"]), "no document"),
    ],
)
def test_a_document_that_is_wrong_or_stale_is_unknown(settings, good, change, problem):
    change(good)
    answer = beside_a_good_one(settings, sends(json.dumps(good).encode()))
    assert (answer.state, answer.gpus, problem in answer.problem) == ("unreachable", (), True)


def test_a_later_release_may_add_keys(settings, good):
    assert beside_a_good_one(settings, sends(json.dumps(good | {"new": 1}).encode())).state == "ok"


def test_an_agent_with_another_token_or_none_refuses_all_but_a_managers_key(settings, tmp_path):
    port = settings.cluster.port
    for file in (write_token(tmp_path / "other", "x"), None):
        with agent_at(NODE.address, config(cluster={"token_file": file, "port": port}), SEEN):
            askers = None, authority().node("id-worker"), manager()
            states = [ask([NODE], settings, own)[NODE.id].state for own in askers]
        assert states == ["refused", "refused", "ok"]


def test_a_managers_key_goes_without_the_token(settings):
    with server_at(OTHER.address, settings.cluster.port, sends(b"{}")) as received:
        for own in (manager(), authority().node("id-worker")):
            ask([OTHER], settings, own)
    assert [TOKEN.encode() in request for request in received] == [False, True]


def test_the_key_of_another_swarm_is_not_shown(settings, good):
    elsewhere = replace(manager(), certificates=Authority().node("x", "manager").certificates)
    assert ask([NODE], settings, elsewhere)[NODE.id].state == "ok"  # by the token


@pytest.mark.parametrize(
    ("context", "problem"),
    [
        (lambda: context_for("127.0.0.9"), "did not prove to be that node"),
        (
            lambda: swarm_tls.server_context(Authority().node(OTHER.id), config().docker),
            "not prove",
        ),
        (lambda: None, "failed at TLS"),
    ],
    ids=["another node", "another swarm", "plain HTTP"],
)
def test_the_token_goes_only_to_a_peer_that_has_proved_to_be_that_node(settings, context, problem):
    with server_at(OTHER.address, settings.cluster.port, sends(b"{}"), context()) as received:
        answer = ask([OTHER], settings)[OTHER.id]
    assert (answer.state, problem in answer.problem) == ("unreachable", True)
    assert TOKEN.encode() not in b"".join(received)


def test_a_user_with_no_key_token_or_config_asks_through_that_managers_daemon(
    settings, good, tmp_path, monkeypatch
):
    monkeypatch.setattr(relay, "SOCKET", tmp_path / "relay")
    daemon = functools.partial(relay.answer, manager(), settings)
    with (
        status_socket.listening(relay.SOCKET, "") as listener,
        connections.serving(listener, daemon, threads=1),
    ):
        answers = ask([NODE, OTHER], config())
        of_another = replace(manager(), node_id="another", certificates="/no")
        assert ask([NODE], config(), of_another)[NODE.id].state == "none"
    assert answers[NODE.id].status["gpus"] == good["gpus"]
    assert answers[OTHER.id].problem.endswith("of 127.0.0.2 has nothing listening.")


def test_an_agent_that_has_stopped_is_unreachable(settings, good):
    with server_at(OTHER.address, settings.cluster.port, is_silent):
        pass
    assert "has nothing listening" in ask([OTHER], settings)[OTHER.id].problem


def test_the_token_follows_no_redirect_and_takes_no_proxy(settings, good, monkeypatch):
    elsewhere = f"http://127.0.0.3:{settings.cluster.port}"
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, elsewhere)
    with server_at("127.0.0.3", settings.cluster.port, is_silent) as received:
        answer = beside_a_good_one(settings, sends(b"", f"307 Go\r\nLocation: {elsewhere}/status"))
    assert ("HTTP 307" in answer.problem, received) == (True, [])


@pytest.mark.parametrize(
    "fields", [{"address": ""}, {"address": "0.0.0.0"}, {"address": "localhost"}, {"state": "down"}]
)
def test_the_token_goes_only_to_the_ip_address_of_a_live_node(settings, fields):
    with server_at(NODE.address, settings.cluster.port, is_silent) as received:
        answer = ask([replace(NODE, **fields)], settings)[NODE.id]
    assert (answer.state, answer.problem.startswith("Swarm"), received) == ("unreachable", True, [])


def test_nobody_is_asked_without_a_good_token(settings, monkeypatch):
    def denied(*_):
        raise PermissionError

    with server_at(NODE.address, settings.cluster.port, is_silent) as received:
        keyless = config(cluster={"port": settings.cluster.port})
        assert ask([NODE], keyless)[NODE.id].state == "none"
        with monkeypatch.context() as patch:
            patch.setattr(token_file, "read_limited", denied)  # the tests may run as root
            assert "may not read" in ask([NODE], settings)[NODE.id].problem
        settings.cluster.token_file.chmod(0o644)
        with pytest.raises(ConfigError, match="Others can read"):
            ask([NODE], settings)
    assert received == []


def test_connections_are_bounded_and_one_deadline_ends_them_all(settings, monkeypatch):
    monkeypatch.setattr(client, "_MAX_AT_ONCE", 2)
    monkeypatch.setattr(agents, "STATUS_PATIENCE", 0.3)
    nodes = [SwarmNode(f"id-127.0.0.{n}", str(n), f"127.0.0.{n}") for n in range(1, 13)]
    with ExitStack() as stack:
        servers = [server_at(node.address, settings.cluster.port, is_silent) for node in nodes]
        received = [stack.enter_context(server) for server in servers]
        answers = ask(nodes, settings)
    assert [answer.state for answer in answers.values()] == ["unreachable"] * 12
    assert sum(map(len, received)) <= 6
