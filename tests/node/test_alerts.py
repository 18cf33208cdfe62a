"""The alert stream, from a real node to a real Alertmanager and to webhooks."""

import itertools
import json
import signal
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rig.agent import swarm_with_agent
from rig.prometheus import fetch, run_alertmanager, run_webhook
from rig.wait import wait_for

QUICK = {"group_wait": "100ms", "resolve_after": "300ms"}


@pytest.fixture
def alertmanager(node, tmp_path):
    with run_alertmanager(node, tmp_path) as server:
        yield server


@pytest.fixture
def webhook_on(tmp_path):
    ports = itertools.count(8000)
    with ExitStack() as webhooks:
        yield lambda node: webhooks.enter_context(run_webhook(node, tmp_path, next(ports)))


def over_exposed(node, service):
    """Toolkit 1.18.1 shows a task every GPU. Returns the finding's key."""
    node.create_service(service)
    return f"over-exposed:{node.tasks(service)[0]}"


def by_service(alertmanager):
    return {alert["labels"]["service"]: alert for alert in alertmanager.firing()}


def counted(node, counter, receiver):
    families = text_string_to_metric_families(fetch(node, "http://127.0.0.1:29835/metrics"))
    (family,) = (each for each in families if each.name == f"swarm_gpu_agent_{counter}")
    return {sample.labels["receiver"]: sample.value for sample in family.samples}[receiver]


def test_an_alert_fires_in_alertmanager_and_then_resolves(node, alertmanager):
    agent = swarm_with_agent(node)
    agent.start(alerts=QUICK | {"alertmanagers": [{"url": alertmanager.url}]})
    node.create_service("train")
    (alert,) = wait_for(alertmanager.firing, "the alert to fire")
    assert alert["labels"] == {
        "alertname": "SwarmGpuOverExposed",
        "code": "over-exposed",
        "severity": "warning",
        "node": node.name,
        "service": "train",
        "subject": node.tasks("train")[0],
    }
    assert "1.19.0" in alert["annotations"]["description"]

    node.docker("service", "rm", "train")
    wait_for(lambda: not alertmanager.firing(), "the alert to resolve")


def test_a_restart_keeps_what_is_open_and_resolves_what_ended(node, alertmanager, webhook_on):
    agent, webhook = swarm_with_agent(node), webhook_on(node)
    lasting, ending = over_exposed(node, "lasting"), over_exposed(node, "ending")
    receivers = {"webhooks": [{"url": webhook.url}], "alertmanagers": [{"url": alertmanager.url}]}
    agent.start(alerts=QUICK | receivers)
    wait_for(lambda: len(webhook.findings("finding_opened")) == 2, "both announcements")
    wait_for(lambda: len(alertmanager.firing()) == 2, "both alerts")
    agent.stop()
    before = by_service(alertmanager)["lasting"]
    node.docker("service", "rm", "ending")
    wait_for(lambda: not node.tasks("ending"), "the task to end")

    agent.start()
    wait_for(lambda: by_service(alertmanager).keys() == {"lasting"}, "one alert to resolve")
    after = by_service(alertmanager)["lasting"]
    assert (after["fingerprint"], after["startsAt"]) == (before["fingerprint"], before["startsAt"])
    assert after["endsAt"] > before["endsAt"]

    # Messages keep their order, so a repeat would have come before this one.
    later = over_exposed(node, "later")
    wait_for(lambda: later in webhook.findings("finding_opened"), "a later announcement")
    assert webhook.findings("finding_opened") == sorted([lasting, ending, later])
    assert webhook.findings("finding_resolved") == [ending]


def test_eight_tasks_with_one_cause_make_one_chat_message(boot, webhook_on):
    node = boot(gpus=8, toolkit="1.18.1")
    agent, chat, program = swarm_with_agent(node), webhook_on(node), webhook_on(node)
    webhooks = [{"url": chat.url, "format": "slack"}, {"url": program.url}]
    agent.start(alerts=QUICK | {"webhooks": webhooks})
    # One task comes late, so that more than group_wait has to hold the chat to one message.
    node.create_service("train", replicas=7)
    wait_for(program.bodies, "the first announcement")
    late = over_exposed(node, "late")
    keys = sorted([late, *(f"over-exposed:{task}" for task in node.tasks("train"))])
    wait_for(lambda: len(program.findings("finding_opened")) >= 8, "eight announcements")

    node.docker("service", "rm", "train", "late")
    wait_for(lambda: len(program.findings("finding_resolved")) >= 8, "eight resolves")
    wait_for(lambda: len(chat.bodies()) >= 2, "the all-clear")
    assert program.findings("finding_opened") == program.findings("finding_resolved") == keys
    news, all_clear = (body["text"] for body in chat.bodies())
    assert news.startswith(f"*WARNING* on `{node.name}`")
    assert "1.19.0" in news
    assert all_clear.startswith("*RESOLVED*")


def test_a_broken_receiver_delays_nothing_is_counted_and_stays_secret(node, webhook_on):
    agent = swarm_with_agent(node)
    dead, stalled, healthy = (webhook_on(node) for _ in range(3))
    dead.process.kill()
    dead.process.wait()
    stalled.process.send_signal(signal.SIGSTOP)  # The kernel still accepts its connections.
    webhooks = [
        {"name": "dead", "url": f"{dead.url}/s3cret", "retry_after": "50ms"},
        {"name": "slow", "url": f"{stalled.url}/s3cret", "retry_after": "50ms", "timeout": "100ms"},
        {"name": "stuck", "url": f"{stalled.url}/s3cret", "timeout": "1h"},
        {"name": "healthy", "url": healthy.url},
    ]
    agent.start(alerts=QUICK | {"webhooks": webhooks})
    over_exposed(node, "first")
    for name in ("dead", "slow"):
        wait_for(lambda name=name: counted(node, "delivery_drops", name), f"a drop for {name}")
        assert counted(node, "delivery_failures", name) == 5

    second = over_exposed(node, "second")
    wait_for(lambda: second in healthy.findings("finding_opened"), "the next finding")
    assert counted(node, "deliveries", "stuck") == counted(node, "delivery_failures", "stuck") == 0

    agent.stop()
    assert agent.wait_for("delivery_abandoned", receiver="stuck", messages=2)["kept"] == 2
    failures = [entry["receiver"] for entry in agent.logged("delivery_failed")]
    assert sorted(failures) == ["dead", "slow"]
    log = json.dumps(agent.logged())
    assert [part for part in ("s3cret", "127.0.0.1") if part in log] == []


def test_a_crash_loop_is_one_incident(node, alertmanager, webhook_on):
    agent, chat, program = swarm_with_agent(node), webhook_on(node), webhook_on(node)
    webhooks = [{"url": chat.url, "format": "slack"}, {"url": program.url}]
    receivers = {"webhooks": webhooks, "alertmanagers": [{"url": alertmanager.url}]}
    agent.start(alerts={"group_wait": "100ms"} | receivers)
    first = over_exposed(node, "loop")
    for _ in range(4):
        (task,) = node.tasks("loop")
        agent.wait_for("finding_opened", container=task)
        node.docker("kill", task)
        wait_for(lambda task=task: set(node.tasks("loop")) - {task}, "its replacement")
    later = over_exposed(node, "later")
    wait_for(lambda: "later" in by_service(alertmanager), "a later alert")
    wait_for(lambda: later in program.findings("finding_opened"), "a later announcement")
    assert program.findings("finding_opened") == sorted([first, later])
    assert len(alertmanager.firing()) == 2
    assert len(chat.bodies()) == 1


def test_what_chat_hears_over_a_kill_an_incidents_end_and_maintenance(node, webhook_on):
    agent = swarm_with_agent(node)
    node.create_service("train")
    (task,) = node.tasks("train")
    (other,) = node.reachable(task).difference(node.assigned(task))
    node.compute(task, other)
    hook = {"url": "http://127.0.0.1:8000", "format": "slack", "retry_after": "1h"}
    agent.start(alerts={"group_wait": "1s", "resolve_after": "300ms", "webhooks": [hook]})
    agent.wait_for("delivery_failed")
    agent.signal("KILL")
    agent.process.wait()
    chat = webhook_on(node)

    def message(number):
        wait_for(lambda: len(chat.bodies()) >= number, f"message {number}")
        return chat.bodies()[number - 1]["text"]

    agent.start()
    assert "wrong-gpu" in message(1)

    agent.wait_for("finding_opened", count=2, code="wrong-gpu")
    node.driver.clear_processes()
    alerts = node.path("/var/lib/swarm-gpu-agent/alerts.json")
    wait_for(lambda: len(json.loads(alerts.read_text())["open"]) == 1, "wrong-gpu to resolve")
    node.docker("service", "rm", "train")
    assert "all of this incident has ended\n```\nwrong-gpu" in message(2)

    agent.run("pause")
    node.run("systemctl", "stop", "docker.socket", "docker.service")
    agent.wait_for("finding_opened", key="evidence-missing:docker")
    # A fault that no pause excuses shows that the agent had its chance to speak of Docker.
    node.write("/var/lib/swarm-gpu-agent/restarts.json", "damaged")
    assert "restarts.json" in message(3)
    assert "Docker" not in message(3)
    agent.run("resume")
    assert "Docker is not running" in message(4)
