"""What can be checked of monitoring/ and its page without a node."""

import re
from collections import Counter
from typing import get_args

import pytest
import yaml

from agent.alerts.records import Notice
from agent.alerts.webhook import json_message
from agent.model.activity import Account, Activity, GpuLoad, GpuSeconds
from agent.model.assessment import GpuStatus
from agent.model.findings import Code
from agent.model.health import Signals
from agent.status.metrics import Metrics
from rig.process import run_on_host
from rig.product import REPOSITORY
from rig.prometheus import MONITORING, require
from rig.scenes import PILE_UP, A, judge

RULES, RULE_TESTS = MONITORING / "alerts.yml", MONITORING / "alerts.test.yml"
ALERTS_PAGE, SCRIPTING_PAGE = REPOSITORY / "docs/alerts.md", REPOSITORY / "docs/scripting.md"


def metrics_in(file):
    return set(re.findall(r"swarm_gpu_agent_\w+", file.read_text()))


def exported():
    deliveries = Counter(("chat", outcome) for outcome in ("sent", "failed", "dropped"))
    families = Metrics(
        judge(*PILE_UP, signals={A: Signals(celsius=40, watts=70)}),
        setup_faults=("stale-uuid",),
        deliveries=deliveries,
        jobs={("ada", "queued"): 1},
        gpu_statuses={A: GpuStatus("free")},
        activity=Activity({A: GpuLoad(0, 0)}, totals={Account("", "", ""): GpuSeconds()}),
    ).collect()
    return {sample.name for family in families for sample in family.samples}


@pytest.mark.parametrize(
    "arguments",
    [("check", "config", MONITORING / "prometheus.yml"), ("test", "rules", RULE_TESTS)],
    ids=["config", "rules"],
)
def test_promtool_passes(arguments):
    assert "SUCCESS" in run_on_host(require("promtool", "prometheus"), *arguments)


@pytest.mark.parametrize("file", [RULE_TESTS, ALERTS_PAGE], ids=lambda file: file.name)
def test_every_rule_is_tested_and_documented(file):
    groups = yaml.safe_load(RULES.read_text())["groups"]
    names = {rule["alert"] for group in groups for rule in group["rules"]}
    assert names <= set(re.findall(r"\w+", file.read_text()))


@pytest.mark.parametrize("file", [RULES, MONITORING / "dashboard.json"], ids=lambda file: file.name)
def test_every_metric_that_is_queried_is_exported(file):
    assert set() < metrics_in(file) <= exported()


def test_the_page_lists_exactly_the_exported_metrics():
    assert metrics_in(SCRIPTING_PAGE) == exported()


def test_every_code_in_the_rules_exists():
    selectors = re.findall(r'code[=!~]+"(.+?)"', RULES.read_text())
    assert set() < {code for each in selectors for code in each.split("|")} <= set(get_args(Code))


def test_the_page_names_the_keys_of_a_real_message():
    sentence = re.search(r"is one POST, with (.*?)\. ", SCRIPTING_PAGE.read_text(), re.DOTALL)[1]
    row = re.search(r"^\| `findings\[]` \| (.*)", SCRIPTING_PAGE.read_text(), re.MULTILINE)[1]
    named = [set(re.findall(r"`(\w+)", text)) for text in (sentence, f"`event` {row}")]
    real = json_message(Notice(opened=judge(*PILE_UP).findings), "node", 0)
    assert named == [set(real), set(real["events"][0])]
