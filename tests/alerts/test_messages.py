"""What the messages to webhooks and Alertmanager say."""

from agent.alerts import alertmanager, webhook
from agent.alerts.records import Alert, AlertState, Notice
from rig.scenes import PILE_UP, judge, use


def test_the_json_body():
    findings = judge(*PILE_UP).findings
    body = webhook.json_message(Notice(findings[:1], findings[1:2]), "node-1", 0)
    assert (body["schema"], body["node"], body["time"]) == (1, "node-1", "1970-01-01T00:00:00.000Z")
    assert [(event["event"], event["code"], event["task"]) for event in body["events"]] == [
        ("finding_opened", "wrong-gpu", "train.2"),
        ("finding_resolved", "over-exposed", "train.1"),
    ]
    assert webhook.json_message(Notice(), "node-1", 0) is None


def test_a_name_cannot_ping_a_channel_or_leave_its_block():
    findings = judge(use(None, 0, "```<!here>\n")).findings
    text = webhook.slack_message(Notice(news=findings), "node-1", 0)["text"]
    assert "'''&lt;!here&gt;\\n" in text
    assert text.count("```") == 2


def test_an_all_clear_says_what_is_still_open():
    findings = judge(*PILE_UP).findings
    alone, beside = (
        webhook.slack_message(Notice(all_clear=findings, still_open=count), "node-1", 0)["text"]
        for count in (0, 2)
    )
    assert alone.startswith("*RESOLVED* on `node-1`: all of this incident has ended\n")
    assert beside == f"{alone}\nStill open on this node: 2 other findings."


def test_an_old_resolve_does_not_end_the_next_round():
    finding = judge(*PILE_UP).findings[0]
    ended = Alert(finding, "g", opened_at=0, cleared_at=10)
    (resolved,) = alertmanager.message(AlertState(ended=(ended,)), "node-1", 20)
    (firing,) = alertmanager.message(AlertState((Alert(finding, "g", 15),), (ended,)), "node-1", 20)
    assert firing["labels"] == resolved["labels"]
    assert (resolved["endsAt"][14:19], firing["endsAt"][14:19]) == ("00:10", "05:20")
