import pytest

from agent.alerts.records import Backlog
from agent.alerts.rules.backlogs import match


def webhooks(text):
    """Each word is name/format/URL."""
    return [Backlog(*word.split("/")) for word in text.split()]


@pytest.mark.parametrize(
    ("old", "new", "origins"),
    [
        pytest.param("a/json/x", "b/json/x", {0: 0}, id="renamed"),
        pytest.param("a/json/x", "a/json/y", {0: 0}, id="another URL"),
        pytest.param("a/json/x", "b/json/y", {}, id="another webhook"),
        pytest.param("a/json/x", "a/slack/x", {}, id="another format"),
        pytest.param("0/json/x 1/json/y", "0/json/y", {0: 1}, id="the first unnamed one removed"),
        pytest.param("0/json/x", "0/json/y 1/json/x", {1: 0}, id="an unnamed one put in front"),
        pytest.param("a/json/x b/json/x", "b/json/x a/json/x", {0: 1, 1: 0}, id="one URL twice"),
    ],
)
def test_messages_follow_their_webhook(old, new, origins):
    assert match(webhooks(old), webhooks(new)) == origins
