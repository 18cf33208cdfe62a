"""The swarm's accounts, between real agents' ports on loopback."""

import json
from dataclasses import replace

import pytest

from agent.cluster import accounts, client, credentials, lessors
from agent.cluster.accounts_inquirer import AccountsInquirer
from agent.cluster.agents import ask_for, ask_manager
from agent.cluster.records import Amount, Swarm, SwarmNode
from agent.model.activity import Account, Activity, Holder, Seconds, Stretch
from agent.model.events import GpuAssigned
from agent.observe.scan import Scan
from agent.part import NodeState
from agent.usage.database import path_of
from agent.usage.records import Batch, HistoryEntry
from agent.usage.write import write
from agent.util.errors import NoAnswerError
from rig.agents import agent_at, free_port, server_at, write_token
from rig.certificates import authority, manager
from rig.scenes import ENGINE, A, config, container, id_of, judge
from rig.wait import wait_for
from tests.usage.metering import hold

HERE, THERE = (SwarmNode(f"id-127.0.0.{n}", f"gpu-{n}", f"127.0.0.{n}") for n in (1, 2))
SWARM = Swarm((HERE, THERE), manager=manager())


@pytest.fixture
def settings(tmp_path):
    return config(cluster={"port": free_port()}, paths={"state": tmp_path})


@pytest.fixture
def here(settings):
    with agent_at(HERE.address, settings, judge()):
        yield


@pytest.fixture
def worker():
    """The second node, which has the first as its manager."""
    return replace(authority().node(THERE.id), managers=((HERE.id, HERE.address),))


def answering(status, **document):
    body = json.dumps({"schema": 1, "node": "other"} | document)
    reply = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    return lambda connection: connection.sendall(reply.encode())


def state_of(settings, own, *containers, resources=ENGINE.resources):
    seen = judge(*containers, engine=replace(ENGINE, membership=own, resources=resources))
    holders = {each.id: Holder(Account("", "", "")) for each in containers}
    return NodeState(Scan(settings, seen.snapshot), seen, activity=Activity(holders=holders))


def test_more_names_than_fit_one_answer_all_arrive(here, settings):
    names = ["", *(f"{n:04}{'長' * 190}" for n in range(4000))]
    hours = (Stretch(1, A, Account("", name, ""), 0, 3600, Seconds(3600)) for name in names)
    write(path_of(settings.paths), Batch(stretches=tuple(hours)))
    usage = accounts.gather_usage(SWARM, settings, "service")
    assert len(json.dumps(usage)) > client.MAX_BYTES
    assert [(row["name"], row["held_hours"]) for row in usage["rows"]] == [(n, 1) for n in names]
    # To someone who asks only once, the sum is right too.
    page = ask_for("usage", SWARM, settings, {})[HERE.id].document["rows"]
    assert (page[-1]["name"], sum(row["held_hours"] for row in page)) == ("(other)", len(names))


def test_a_history_that_would_not_fit_is_cut_and_says_so(here, settings):
    entries = (HistoryEntry(n, "start_failed", "長" * 1000) for n in range(900))
    write(path_of(settings.paths), Batch(entries=tuple(entries)))
    history = accounts.gather_history(SWARM, settings, since=0)
    assert (history["truncated"], history["events"][-1]["time"]) == (
        True,
        "1970-01-01T00:14:59.000Z",
    )


def test_until_reaches_each_node(here, settings):
    stretch = Stretch(1, A, Account("", "job", ""), 0, 7200, Seconds(7200))
    entries = HistoryEntry(1, "paused"), HistoryEntry(1800, "resumed")
    write(path_of(settings.paths), Batch(entries, stretches=(stretch,)))
    (row,) = accounts.gather_usage(SWARM, settings, "service", until=1800)["rows"]
    (event,) = accounts.gather_history(SWARM, settings, until=1800)["events"]
    assert (row["held_hours"], event["event"]) == (0.5, "paused")


OLD_ROW = {"name": "job", "held_hours": 1, "busy_hours": 1, "unknown_hours": 0}


@pytest.mark.parametrize(
    "older",
    [answering(200, rows=[OLD_ROW]), answering(400, error="The parameters of /usage are: since.")],
    ids=["ignores it", "refuses it"],
)
def test_an_agent_that_does_not_know_until_is_missed_and_not_summed(here, settings, older):
    with server_at(THERE.address, settings.cluster.port, older):
        usage = accounts.gather_usage(SWARM, settings, "service", until=1800)
    assert (usage["rows"], usage["missing"]) == ([], [THERE.hostname])
    assert "Upgrade it" in usage["nodes"][1]["problem"]


def test_an_agent_that_counts_no_unreserved_use_is_summed(here, settings):
    with server_at(THERE.address, settings.cluster.port, answering(200, rows=[OLD_ROW])):
        usage = accounts.gather_usage(SWARM, settings, "service")
    assert usage["rows"] == [OLD_ROW | {"unreserved_hours": 0}]


def test_a_silent_node_is_missed_whatever_its_kind_is_called(here, settings):
    swarm = replace(SWARM, nodes=(HERE, replace(THERE, resources={"cards": Amount(8)})))
    assert accounts.gather_usage(swarm, settings, "owner")["missing"] == [THERE.hostname]


def test_a_node_that_only_leases_is_missed_once_it_has_told_a_manager(here, settings, worker):
    def missing():
        usage = accounts.gather_usage(SWARM, settings, "owner")
        return usage["missing"] + accounts.gather_history(SWARM, settings)["missing"]

    inquirer = AccountsInquirer(print)
    inquirer.update(state_of(settings, worker), ())
    assert missing() == []
    leasing = state_of(settings, worker, resources=())
    wait_for(lambda: (inquirer.update(leasing, ()), lessors.known(settings.paths))[1], "its word")
    assert missing() == [THERE.hostname] * 2


@pytest.mark.parametrize(("path", "method"), [("/lessor", "POST"), ("/owners", "GET")])
def test_a_worker_speaks_only_of_itself(here, settings, worker, path, method):
    with pytest.raises(NoAnswerError, match="only about its own"):
        ask_manager(HERE, worker, settings, f"{path}?node=another", method)


def test_a_task_that_ended_while_no_manager_answered_gets_its_owner_later(settings, worker):
    told = []
    inquirer = AccountsInquirer(told.extend)
    labelled = container("own.1", [0], task_id="labelled", labels={"owner": "bo"})
    state = state_of(settings, worker, labelled, container("long.1", [1], task_id="long"))
    began = GpuAssigned(hold(1, 0, 0, name="brief.1", account=("", "brief", "")), "brief")
    inquirer.update(state, [began])
    assert told == []
    answer = answering(200, owners={"brief": " ana ", "long": "", "unasked": "eve"})
    with server_at(HERE.address, settings.cluster.port, answer) as requests:
        wait_for(lambda: (inquirer.update(state, ()), told)[1], "the answer")
    assert [each[:2] for each in told] == [(id_of("brief.1"), "ana"), (id_of("long.1"), "")]
    assert b"ids=brief+long&label=owner " in requests[-1]


def test_the_token_reads_no_label_of_a_service_but_its_owner(tmp_path, worker):
    cluster = {"port": free_port(), "token_file": write_token(tmp_path / "token")}
    settings = config(cluster=cluster, paths={"state": tmp_path})

    def status_for(label, proof):
        # It names no task, so a question that is let in is then found to be bad.
        request = client.Request(f"/owners?node={THERE.id}&label={label}", 30)
        replies = client.send_all({HERE.id: HERE.address}, cluster["port"], request, proof)
        return replies[HERE.id].status

    token, key = credentials.with_token(manager(), settings), credentials.with_key(worker, settings)
    with agent_at(HERE.address, settings, judge()):
        assert (status_for("owner", token), status_for("password", token)) == (400, 403)
        assert status_for("team", key) == 400  # a node may have another `usage.owner_label`
