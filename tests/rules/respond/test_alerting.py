from hypothesis import given
from hypothesis import strategies as st

from agent.model.alerts import AlertState
from agent.model.seen import Gap
from agent.rules.respond.alerting import advance
from tests.scenes import BAD_TOOLKIT, config, container, judge, use

CALM = judge()
DRIFT = judge(container("t.1", [0], reach=[]))


def exposed(count):
    tasks = (container(f"s{n}.1", [n], reach=range(4)) for n in range(count))
    return judge(*tasks, toolkit=BAD_TOOLKIT)


def stream(timeline, until=200):
    """Ticks once a second. Returns each notice by its time, and the last state."""
    state, seen, notices = AlertState(), CALM, {}
    for now in range(until):
        seen = timeline.get(now, seen)
        state, notice = advance(state, seen, config().alerts, now)
        if notice.opened or notice.resolved:
            notices[now] = notice
    return notices, state


def counts(timeline):
    return {now: (len(n.opened), len(n.resolved)) for now, n in stream(timeline)[0].items()}


def test_opened_and_resolved_are_each_sent_once():
    assert counts({0: DRIFT, 60: CALM}) == {5: (1, 0), 75: (0, 1)}


def test_flapping_is_one_alert():
    flapping = {now: CALM if now % 20 else DRIFT for now in range(0, 100, 10)}
    assert counts(flapping) == {5: (1, 0), 105: (0, 1)}


def test_brief_drift_is_told_but_a_brief_gap_is_not():
    assert counts({0: DRIFT, 1: CALM}) == {5: (1, 0), 16: (0, 1)}
    assert counts({0: judge(gaps=(Gap("docker", "No.", "Fix."),)), 2: CALM}) == {}


def test_missing_evidence_resolves_nothing():
    assert counts({0: DRIFT, 10: judge(containers=None)}) == {5: (1, 0)}


def test_findings_that_open_close_together_share_a_message():
    assert counts({0: exposed(1), 3: exposed(2), 6: exposed(4)}) == {11: (4, 0)}


def test_a_trickle_does_not_put_the_message_off_for_ever():
    trickle = {n: judge(*(use(None, 0, f"p{i}") for i in range(n + 1))) for n in range(60)}
    assert min(counts(trickle)) == 30


def test_chat_hears_of_a_cause_once_and_of_its_end_once():
    timeline = {0: exposed(1), 30: exposed(2), 60: exposed(4), 90: exposed(1), 120: CALM}
    notices, _ = stream(timeline)
    assert [now for now, notice in notices.items() if notice.news] == [5]
    assert [now for now, notice in notices.items() if notice.all_clear] == [135]
    assert sum(len(notice.opened) for notice in notices.values()) == 4


def test_a_graver_finding_is_news_and_ends_the_milder_alert():
    mild, grave = judge(use(None, 0)), judge(use(None, 0), container("t.1", [0]))
    notices, state = stream({0: mild, 20: grave, 40: mild})
    assert [[f.severity for f in n.news] for n in notices.values()] == [["warning"], ["critical"]]
    assert [alert.finding.severity for alert in state.ended] == ["warning"]


@given(st.dictionaries(st.integers(0, 100), st.sampled_from([CALM, DRIFT, exposed(2), exposed(3)])))
def test_every_alert_alternates_and_ends_resolved(timeline):
    notices, state = stream(timeline | {101: CALM}, until=150)
    firing = set()
    for notice in notices.values():
        opened, resolved = ({f.key for f in group} for group in (notice.opened, notice.resolved))
        assert not opened & firing
        assert resolved <= firing
        firing = (firing | opened) - resolved
    assert (firing, state.open) == (set(), ())
