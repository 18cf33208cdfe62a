"""`install --watch-only` on configs as people have them, and snippets pasted into the starter."""

from dataclasses import replace

import pytest

from agent.config.reader import parse_config
from agent.config.watcher import as_watcher
from agent.host.installation import shipped
from agent.install.rules.plan import starter_config
from agent.util.errors import ConfigError

STARTER = starter_config(shipped("config.example.yaml"))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        STARTER,
        STARTER + "gate:\n    wait: 5m\n",
        "---\ngate:  # ours\r\n  wait: 5m\r\n".replace("---\n", "---\r\n"),
        '{"gate": {"wait": "5m"}, "cluster": {}}',
        "{}",
        "gate: {wait: 5m}\nverify:\n  interval: 2s",
    ],
)
def test_it_changes_three_keys_and_nothing_else(text):
    edited = as_watcher(text, "f")
    before, after = (parse_config(each, "f") for each in (text, edited))
    cluster = replace(before.cluster, withhold=False, listen=None)
    before = replace(before.with_gate(False), cluster=cluster)
    assert (after, edited.count("#"), as_watcher(edited, "f")) == (before, text.count("#"), edited)


@pytest.mark.parametrize(
    ("cluster", "withholds"), [("{token_file: /token}", False), ("{withhold: true}", True)]
)
def test_a_cluster_that_was_set_up_keeps_working(cluster, withholds):
    after = parse_config(as_watcher(f"cluster: {cluster}\n", "f"), "f").cluster
    assert (after.listen, after.withhold) == ("swarm", withholds)


@pytest.mark.parametrize("text", ["gate: {enabled: true}", "gpus: {replicas: 2}"])
def test_a_config_that_asks_for_the_gate_is_not_overruled(text):
    with pytest.raises(ConfigError, match="cannot turn the gate off"):
        as_watcher(text, "f")


def test_a_snippet_may_be_pasted_above_or_below_the_starters_empty_keys():
    snippet = "gate:\n  enabled: false\n"
    for text in (snippet + STARTER, STARTER + snippet):
        assert parse_config(text, "f").gate.enabled is False
    with pytest.raises(ConfigError, match="already set on line"):
        parse_config(snippet + STARTER + snippet, "f")


@pytest.mark.parametrize(
    ("word", "meaning"), [("Auto", "auto"), ("yes", True), ("off", False), ("false", False)]
)
def test_the_gates_switch(word, meaning):
    assert parse_config(f"gate: {{enabled: {word}}}", "f").gate.enabled == meaning
