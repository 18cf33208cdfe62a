"""The notifier, with real files and a real receiver on loopback."""

import errno
import io
import json
import os
import shutil
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from agent.alerts import notifier as notifier_module
from agent.alerts.notifier import Notifier, open_stores
from agent.alerts.outbox import Outbox
from agent.model.assessment import Finding
from agent.util import log
from rig.receiver import receiving
from rig.scenes import config, container, id_of, judge, use
from rig.wait import wait_for

CALM = judge()


def intruders(count):
    return judge(*(use(None, 0, f"p{number}") for number in range(count)))


def settings(*webhooks, **more):
    """A failed message waits for as long as the test lasts."""
    hooks = [{"retry_after": "1h"} | webhook for webhook in webhooks]
    return config(alerts={"webhooks": hooks, "group_wait": 0, "resolve_after": 0} | more)


def bodies(receiver, count):
    wait_for(lambda: len(receiver.requests) >= count, f"{count} requests")
    return [body for *_, body in receiver.requests]


def keys(body):
    return [event["key"] for event in body["events"]]


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def logged():
    log.configure(lines := io.StringIO())

    def entries(event):
        return [e for e in map(json.loads, lines.getvalue().splitlines()) if e["event"] == event]

    return entries


@pytest.fixture
def tally():
    return Counter()


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def paths(folder):
    return config(paths={"state": folder}).paths


def outbox_in(folder):
    return open_stores(paths(folder))[1]


@pytest.fixture
def start(state, tally, logged, monkeypatch):
    monkeypatch.setattr(notifier_module, "_FLUSH_TIMEOUT", 0.0)
    with ExitStack() as notifiers:

        def start_one(alerts, folder=state):
            notifier = Notifier(paths(folder), tally)
            notifiers.callback(notifier.close)
            notifier.configure(alerts)
            return notifier

        yield start_one


@pytest.fixture
def clock(monkeypatch):
    """The notifier's own; the senders keep real time."""
    clock = SimpleNamespace(now=1000.0)
    clock.time = clock.monotonic = lambda: clock.now
    monkeypatch.setattr(notifier_module, "time", clock)
    return clock


@pytest.fixture
def held_up(start, receiver, tally):
    """A notifier with two messages for a webhook that has refused the first."""
    receiver.statuses = [503]
    hook = {"name": "ops", "url": f"{receiver.url}/hunter2", "headers": {"Token": "hunter2"}}
    notifier = start(settings(hook))
    notifier.follow(intruders(1), ())
    notifier.follow(intruders(2), ())
    wait_for(lambda: tally["ops", "failed"], "the refusal")
    return notifier


def test_a_kill_neither_loses_a_message_nor_says_it_twice(held_up, start, receiver, state):
    left = shutil.copytree(state, state.with_name("as a kill leaves it"))
    start(settings({"name": "ops", "url": receiver.url}), left).follow(intruders(3), ())
    refused, *delivered = bodies(receiver, 4)
    assert delivered[0] == refused
    assert [keys(body) for body in delivered] == [[f"unreserved-use:p{n}"] for n in range(3)]
    wait_for(lambda: not outbox_in(left).read().webhooks, "the outbox to empty")


def test_a_stop_says_what_it_keeps_and_keeps_no_secret(held_up, state, logged):
    held_up.close()
    (line,) = logged("delivery_abandoned")
    assert (line["receiver"], line["messages"], line["kept"]) == ("ops", 2, 2)
    text = (state / "outbox.json").read_text()
    assert [part for part in ("hunter2", "Token", "127.0.0.1") if part in text] == []


@pytest.mark.parametrize(("name", "path"), [("renamed", "/hunter2"), ("ops", "/corrected")])
def test_messages_follow_their_webhook_over_a_reload(held_up, receiver, tally, name, path):
    held_up.configure(settings({"name": name, "url": receiver.url + path}))
    wait_for(lambda: tally[name, "sent"] == 2, "both messages")
    assert [request[0] for request in receiver.requests] == ["/hunter2", path, path]


@pytest.mark.parametrize("by", ["reload", "restart"])
def test_a_removed_webhooks_messages_are_dropped_aloud(held_up, start, state, tally, logged, by):
    if by == "reload":
        held_up.configure(settings())
    else:
        start(settings())
    assert tally["ops", "dropped"] == logged("delivery_abandoned")[0]["messages"] == 2
    assert outbox_in(state).read().webhooks == ()


def test_a_full_disk_stops_no_delivery_and_the_write_is_made_up(
    start, receiver, state, logged, clock, monkeypatch
):
    def no_space(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    notifier = start(settings({"url": receiver.url}))
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", no_space)
        notifier.follow(intruders(1), ())
        notifier.follow(intruders(2), ())
        assert len(bodies(receiver, 2)) == 2
    assert ["No space" in line["message"] for line in logged("alert_state_failed")] == [True] * 2
    clock.now += 30
    notifier.follow(intruders(2), ())
    assert len(open_stores(paths(state))[0].read().open) == 2


def test_a_damaged_outbox_is_reported_and_left_and_stops_nothing(start, receiver, state, logged):
    state.mkdir()
    (state / "outbox.json").write_text("{")
    start(settings({"url": receiver.url})).follow(intruders(1), ())
    assert keys(bodies(receiver, 1)[0]) == ["unreserved-use:p0"]
    assert len(logged("alert_state_failed")) == 1
    assert (state / "outbox.json").read_text() == "{"


def test_the_outbox_keeps_the_newest_messages_that_fit(receiver, state, tally, logged):
    receiver.statuses = [503]
    outbox = Outbox(outbox_in(state), tally)
    outbox.configure(settings({"url": receiver.url}).alerts.webhooks)
    for number in range(4):
        outbox.post([[number, "x" * 700_000]], once_kept=lambda: None)
    outbox.senders[0].halt()
    (backlog,) = outbox_in(state).read().webhooks
    assert [number for number, _ in backlog.bodies] == [2, 3]


def run(notifier, clock, scenes, state):
    """Four looks a second. Returns how often alerts.json was written."""
    versions = set()
    for scene in scenes:
        notifier.follow(scene, ())
        clock.now += 0.25
        if (state / "alerts.json").exists():
            versions.add((state / "alerts.json").read_text())
    return len(versions)


@pytest.fixture
def posts(monkeypatch):
    """All that a sender is given; it would hide a flood by sending only the latest."""
    given = []
    monkeypatch.setattr(notifier_module.Sender, "send", lambda _, body: given.append(body))
    return given


def test_a_crash_loop_costs_one_message_and_the_usual_resends(start, receiver, state, clock, posts):
    scenes = []
    for number in range(45):
        task = container("t.1", [0], reach=[], id=id_of(str(number)))
        scenes += [judge(task)] * 8 + [CALM] * 4
    hooks = [{"url": receiver.url}, {"url": receiver.url, "format": "slack"}]
    alerts = config(alerts={"webhooks": hooks, "alertmanagers": hooks[:1]})
    assert run(start(alerts), clock, scenes, state) == 6
    to_alertmanager = [body for body in posts if isinstance(body, list)]
    assert (len(posts), [len(body) for body in to_alertmanager]) == (7, [1] * 5)
    (last,) = to_alertmanager[-1]
    assert last["labels"] == to_alertmanager[0][0]["labels"]
    assert id_of("40")[:12] in last["annotations"]["summary"]


def test_alertmanager_gets_a_post_every_two_seconds_at_most(start, receiver, state, clock, posts):
    notifier = start(settings(alertmanagers=[{"url": receiver.url}]))
    run(notifier, clock, map(intruders, range(21)), state)
    assert [len(body) for body in posts] == [1, 9, 17]
    notifier.close()
    assert len(posts[-1]) == 20


def test_a_newer_code_is_stored_where_the_first_release_does_not_look(start, receiver, state):
    failing = replace(CALM, findings=(Finding("start-failing", "warning", "train", "No.", "Fix."),))
    for scene in (failing, failing, CALM):
        notifier = start(settings({"url": receiver.url}))
        notifier.follow(scene, ())
        wait_for(lambda: not outbox_in(state).read().webhooks, "the outbox to empty")
        notifier.close()
        document = json.loads((state / "alerts.json").read_text())
        assert document["open"] == document["ended"] == []
    events = [event["event"] for body in bodies(receiver, 2) for event in body["events"]]
    assert events == ["finding_opened", "finding_resolved"]
