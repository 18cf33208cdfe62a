from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.alerts.records import AlertState
from agent.alerts.rules.alerting import advance
from agent.model.assessment import Finding
from agent.model.snapshot import SourceFailure
from agent.model.stored import Cordon, Pause
from rig.scenes import BAD_TOOLKIT, PILE_UP, A, config, container, id_of, judge, use

CALM = judge()
DRIFT = judge(container("t.1", [0], reach=[]))


def exposed(count):
    tasks = (container(f"s{n}.1", [n], reach=range(4)) for n in range(count))
    return judge(*tasks, toolkit=BAD_TOOLKIT)


def life(number, name="t.1", **fields):
    """The same drift as DRIFT, in another container."""
    return judge(container(name, [0], reach=[], id=id_of(str(number))), **fields)


def without_docker(*sources, **fields):
    failures = tuple(SourceFailure(source, "No.", "Fix.") for source in ("docker", *sources))
    return judge(containers=None, engine=None, gaps=failures, **fields)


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


def test_a_cordon_resolves_the_alert_for_a_gpu_that_stays_lost():
    lost = {"lost": (0,), "gpus_complete": False, "use_known": ()}
    timeline = {0: judge(**lost), 60: judge(**lost, cordons=(Cordon(A, A),))}
    assert counts(timeline) == {5: (1, 0), 75: (0, 1)}


def test_opened_and_resolved_are_each_sent_once():
    assert counts({0: DRIFT, 60: CALM}) == {5: (1, 0), 75: (0, 1)}


def test_flapping_is_one_alert():
    flapping = {now: CALM if now % 20 else DRIFT for now in range(0, 100, 10)}
    assert counts(flapping) == {5: (1, 0), 105: (0, 1)}


def test_brief_drift_is_told_but_a_brief_gap_is_not():
    assert counts({0: DRIFT, 1: CALM}) == {5: (1, 0), 16: (0, 1)}
    assert counts({0: judge(gaps=(SourceFailure("docker", "No.", "Fix."),)), 2: CALM}) == {}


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


def test_an_incident_ends_with_what_it_opened_with():
    notices, _ = stream({0: judge(*PILE_UP), 20: judge(*PILE_UP[:2]), 60: CALM})
    assert [now for now, notice in notices.items() if notice.all_clear] == [75]
    assert [f.code for f in notices[75].all_clear] == ["wrong-gpu", "over-exposed", "over-exposed"]


def test_a_grave_finding_that_comes_and_goes_within_an_incident_is_news_once():
    timeline = {now: judge(*PILE_UP[: 2 if now % 60 else 4]) for now in range(0, 200, 30)}
    assert [now for now, notice in stream(timeline)[0].items() if notice.news] == [5]


def test_an_alert_stored_without_an_incident_is_not_news_again_and_gets_its_all_clear():
    state = replace(stream({0: exposed(1)})[1], incidents=())
    notices = []
    for now, seen in ((200, exposed(2)), (210, exposed(2)), (220, CALM), (240, CALM)):
        state, notice = advance(state, seen, config().alerts, now)
        notices.append((len(notice.news), len(notice.all_clear)))
    assert notices == [(0, 0), (0, 0), (0, 0), (0, 2)]


@pytest.mark.parametrize("name", ["t.1", "plain"])
@pytest.mark.parametrize("period", [2, 4, 14])
def test_a_crash_loop_is_one_alert(name, period):
    timeline = {now: life(now, name) for now in range(0, 140, period)}
    timeline |= {now + period // 2: CALM for now in timeline}
    notices, state = stream(timeline)
    first, last = notices.values()
    assert first.opened == first.news == last.resolved == last.all_clear == life(0, name).findings
    assert max(notices) == max(timeline) + 15
    assert len(state.ended) == 1


def test_a_successor_that_stays_gets_its_own_alert_in_the_same_incident():
    notices, _ = stream({0: life(0), 10: life(1)})
    assert (notices[45].opened, notices[45].news) == (life(1).findings, ())
    assert (notices[55].resolved, notices[55].all_clear) == (life(0).findings, ())


def test_missing_evidence_does_not_end_a_successors_drift():
    unchecked = judge(container("t.1", [0], reach=None, id=id_of("1")))
    assert counts({0: life(0), 10: life(1), 12: unchecked}) == {5: (1, 0)}


@pytest.mark.parametrize(
    "other",
    [
        life(1, "another.1"),
        life(1, toolkit=BAD_TOOLKIT),
        judge(container("t.1", [0], reach=[0, 1])),
        judge(container("t.1", [0], id=id_of("0")), container("t.2", [1], reach=[])),
    ],
    ids=["service", "cause", "code", "its forerunner lives"],
)
def test_other_drift_is_no_successor(other):
    assert stream({0: life(0), 10: other})[0][15].opened == other.findings


def test_a_pause_excuses_a_stopped_dockerd_until_it_ends():
    paused = without_docker("dockerd-config", pause=Pause(0))
    assert stream({0: paused}) == ({}, AlertState())
    assert counts({0: paused, 100: without_docker("dockerd-config")}) == {105: (2, 0)}


def test_a_pause_excuses_nothing_else_and_resolves_nothing():
    assert counts({0: without_docker("state", pause=Pause(0))}) == {5: (1, 0)}
    assert counts({0: judge(gaps=(SourceFailure("dockerd-config", "", ""),), pause=Pause(0))}) == {
        5: (1, 0)
    }
    assert counts({0: without_docker(), 20: without_docker(pause=Pause(0))}) == {5: (1, 0)}


MISMATCH = replace(
    CALM,
    findings=(Finding("evidence-missing", "critical", "nvml", "", "", cause="driver-mismatch"),),
)


def test_a_driver_mismatch_is_no_blip():
    assert counts({0: MISMATCH, 1: CALM}) == {5: (1, 0), 16: (0, 1)}


def test_a_gap_that_turns_into_a_mismatch_is_not_called_resolved():
    notices, _ = stream({0: judge(gaps=(SourceFailure("nvml", "No.", "Fix."),)), 20: MISMATCH})
    assert [(n.news[0].severity, n.all_clear) for n in notices.values()] == [
        ("warning", ()),
        ("critical", ()),
    ]


SCENES = [CALM, DRIFT, exposed(2), exposed(3), life(1), life(2), judge(*PILE_UP)]


@given(st.dictionaries(st.integers(0, 100), st.sampled_from(SCENES)))
def test_every_alert_alternates_and_ends_resolved(timeline):
    notices, state = stream(timeline | {101: CALM}, until=150)
    firing = set()
    for notice in notices.values():
        opened, resolved = ({f.key for f in group} for group in (notice.opened, notice.resolved))
        assert not opened & firing
        assert resolved <= firing
        firing = (firing | opened) - resolved
    assert (firing, state.open, state.incidents) == (set(), (), ())
    told = {f.key for notice in notices.values() for f in notice.news}
    assert told <= {f.key for notice in notices.values() for f in notice.all_clear}
