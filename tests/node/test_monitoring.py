"""The files in monitoring/, with a real Prometheus that scrapes the agent on a real swarm."""

import json
import re

from rig.agent import Agent, swarm_with_agent
from rig.prometheus import MONITORING, run_alertmanager, run_prometheus, run_webhook
from rig.swarm import MANAGER_ADDRESS, WORKER_ADDRESS, form_swarm
from rig.wait import wait_for


def test_discovery_finds_the_agent_and_no_rule_minds_a_node_without_one(boot, tmp_path):
    manager, worker = boot(gpus=0), boot(gpus=2)
    worker.advertise()
    form_swarm(manager, worker)
    Agent(manager).start(metrics={"listen": "off"}, cluster={"listen": "off"})  # it lists the nodes
    with (
        run_prometheus(manager, tmp_path) as prometheus,
        run_alertmanager(worker, tmp_path) as alertmanager,
    ):
        agent = Agent(worker)
        agent.start(
            metrics={"listen": f"{WORKER_ADDRESS}:29835"},
            alerts={"alertmanagers": [{"url": alertmanager.url}]},
        )
        manager.create_service("train")

        def alerts():  # Pending ones too, since the rules wait for minutes.
            return {(each["alertname"], each.get("node")) for each in prometheus.query("ALERTS")}

        wait_for(lambda: prometheus.query("up == 0"), "the manager to be scraped")
        expected = {("SwarmGpuDrift", worker.name), ("SwarmGpuSetupFault", worker.name)}
        wait_for(lambda: alerts() == expected, "only the alerts for the drift and its cause")
        assert {target["node"]: target["instance"] for target in prometheus.query("up")} == {
            manager.name: f"{MANAGER_ADDRESS}:29835",
            worker.name: f"{WORKER_ADDRESS}:29835",
        }
        (from_rule,) = prometheus.query('ALERTS{alertname="SwarmGpuDrift"}')
        (from_agent,) = wait_for(alertmanager.firing, "the agent's own alert")
        for label in ("node", "code", "severity"):
            assert from_rule[label] == from_agent["labels"][label]

        agent.stop()
        wait_for(lambda: ("SwarmGpuAgentDown", worker.name) in alerts(), "the agent to be missed")
        assert ("SwarmGpuAgentDown", manager.name) not in alerts()


def test_every_dashboard_query_has_an_answer_on_a_drifting_node(node, tmp_path):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    (variable,) = (each for each in dashboard["templating"]["list"] if each["name"] == "node")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()

    agent = swarm_with_agent(node)
    with run_prometheus(node, tmp_path) as prometheus, run_webhook(node, tmp_path, 8000) as webhook:
        node.create_service("train", replicas=2)
        for task in node.tasks("train"):
            node.compute(task)
            node.driver.set_work(node.inspect(task)["State"]["Pid"], 90)
        node.driver.set_health(1, recovery_action="reset")
        agent.start(alerts={"webhooks": [{"url": webhook.url}]})
        two_scrapes = "count_over_time(swarm_gpu_agent_gpu_used[1m]) >= 2"  # for increase()
        wait_for(lambda: prometheus.query(two_scrapes), "two scrapes that show the drift")
        busy = 'increase(swarm_gpu_agent_gpu_busy_seconds_total{service="train"}[1m]) > 0'
        wait_for(lambda: prometheus.query(busy), "work to be counted")

        def answer(query, nodes):
            return prometheus.query(re.sub(r"\$__\w+", "1m", query.replace("$node", nodes)))

        assert prometheus.get(f"label/{label}/values", **{"match[]": metric}) == [node.name]
        for nodes in (variable["allValue"], node.name):
            assert [query for query in queries if not answer(query, nodes)] == []
        assert [query for query in queries if answer(query, "another-node")] == []
